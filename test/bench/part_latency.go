package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/espalier/espalier/test/workload"
)

const (
	roundTrip = 20 * time.Millisecond
	setSize   = 500
)

// inTurn are the peers that write one object after another.
var inTurn = []contender{careful, stripped, apply}

// latency measures new primaries with the API server far away. A peer that writes a set in turn
// mostly waits, for some ten seconds, and so gets one sample of that.
func (b *bench) latency(ctx context.Context) error {
	return onStage(ctx, func(s *stage) error {
		var errs []error
		for round := 1; round <= b.rounds && ctx.Err() == nil; round++ {
			for _, c := range b.among(slices.Concat([]contender{espalier, concurrent}, inTurn)...) {
				errs = append(errs, b.arrive(ctx, s, "far/one", job{Contender: c, Primaries: 5}))
				if round == 1 || !slices.Contains(inTurn, c) {
					errs = append(errs, b.arrive(ctx, s, "far/set", job{Contender: c, Primaries: 1, Shape: oneSet, Size: setSize / b.shrink}))
				}
			}
		}
		return errors.Join(errs...)
	})
}

func (b *bench) arrive(ctx context.Context, s *stage, m measure, j job) (err error) {
	j.Work, j.Delay, j.Workers = arrivals, roundTrip, 4
	if j.Namespace, err = s.populate(ctx, 0); err != nil {
		return err
	}
	f, err := s.run(ctx, j)
	if err != nil {
		return err
	}
	b.results.add(j.Contender, figures{m: f["arrival/time"]})
	return s.verify(ctx, j, 0)
}

// warmUp names a primary that is not measured. Its set has one object.
const warmUp = "warm-up"

// arrivals creates primaries for a running operator, each once the last is Ready, and returns their median time.
func (o *operator) arrivals(ctx context.Context) (figures, error) {
	if err := o.setUp(); err != nil {
		return nil, err
	}
	ready, err := o.watchReadiness(ctx, 1)
	if err != nil {
		return nil, err
	}
	o.start(ctx)
	var took samples
	for i := -1; i < o.Primaries; i++ {
		a := workload.NewApp(o.Namespace, appName(i))
		if i < 0 {
			a.Name = warmUp
		}
		if err := o.mgr.GetClient().Create(ctx, a); err != nil {
			return nil, err
		}
		created := time.Now()
		took = append(took, (<-ready).Sub(created).Seconds())
	}
	return figures{"arrival/time": took[1:].median()}, nil
}
