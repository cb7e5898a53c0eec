package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"
)

// passPrimaries is enough that the passes do not find their objects in the processor's nearer caches.
const passPrimaries = 300

// passes measures passes over primaries that are Ready. Each sample is a new process, and the
// contenders take turns, so that a slow spell of the machine falls on all.
func (b *bench) passes(ctx context.Context) error {
	// These write the same objects under the same field manager, so one creation serves both.
	creators := map[contender]contender{espalier: espalier, lean: espalier, careful: careful, stripped: careful, common: careful, apply: apply, flux: apply}
	return onStage(ctx, func(s *stage) error {
		var jobs []job
		namespaces := map[contender]string{}
		for _, c := range b.contenders {
			creator, takesPart := creators[c]
			if !takesPart {
				continue
			}
			j := job{Contender: creator, Workers: 16, Primaries: passPrimaries / b.shrink, Namespace: namespaces[creator]}
			if j.Namespace == "" {
				if _, err := s.converge(ctx, &j); err != nil {
					return err
				}
				namespaces[creator] = j.Namespace
			}
			j.Contender, j.Work, j.Window = c, passes, 500*time.Millisecond
			jobs = append(jobs, j)
		}
		var errs []error
		for round := 1; round <= b.shortRounds() && ctx.Err() == nil; round++ {
			log.Printf("passes: round %d of %d", round, b.shortRounds())
			for _, j := range jobs {
				f, err := s.run(ctx, j)
				if (j.Contender == careful || j.Contender == stripped) && f["restart/requests"]+f["unchanged/requests"]+f["interval/requests"] > 0 {
					err = fmt.Errorf("%s made a needless write: %v", j.Contender, f)
				}
				b.results.add(j.Contender, f)
				errs = append(errs, err)
			}
		}
		return errors.Join(errs...)
	})
}
