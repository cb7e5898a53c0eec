package main

import (
	"context"
	"log"
	"time"

	"github.com/prometheus/procfs"
)

const largeFleet = 10_000

// large has Espalier create a large fleet, and then restarts over it.
func (b *bench) large(ctx context.Context) error {
	return onStage(ctx, func(s *stage) error {
		j := job{Contender: espalier, Primaries: largeFleet / b.shrink, Patience: 2 * time.Hour}
		f, err := s.converge(ctx, &j)
		if err != nil {
			return err
		}
		log.Printf("large: creation took %.0f s, with %.2f requests each", f["create/time"], f["create/requests"])
		j.Work, j.Patience = restart, 0
		for range b.rounds {
			for _, j.Contender = range b.among(espalier, lean) {
				if f, err = s.run(ctx, j); err != nil {
					return err
				}
				b.results.add(j.Contender, f)
			}
		}
		return nil
	})
}

// restart runs Espalier's controller over primaries that are Ready, until each has had its pass. Its figures are totals.
func (o *operator) restart(ctx context.Context) (figures, error) {
	if err := o.setUp(); err != nil {
		return nil, err
	}
	emptyHeap := liveHeap()
	before, began := o.read(), time.Now()
	o.start(ctx)
	for o.desired.Load() < int64(o.Primaries*o.Shape.dependents(o.Size)) {
		time.Sleep(10 * time.Millisecond)
	}
	took := time.Since(began)
	o.awaitSilence()
	f := o.read().minus(before).each("large", 1)
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	status, err := self.NewStatus()
	f["large/requests"] += f["large/events"]
	f["large/time"], f["large/listing"] = took.Seconds(), o.firstPass.Load().Sub(began).Seconds()
	f["large/heap"], f["large/peak"] = liveHeap()-emptyHeap, float64(status.VmHWM)
	return f, err
}
