package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"
)

const manyPrimaries = 1000

var workerCounts = []int{4, 16, 64}

// createBudget is the time after which no further round begins, for each round that was asked for.
const createBudget = 3 * time.Minute

// create measures making new primaries Ready, each time on a new cluster. Everyone gets one
// sample. The further rounds are for Espalier and the peer that it should be level with.
func (b *bench) create(ctx context.Context) error {
	deadline, n := time.Now().Add(time.Duration(b.rounds)*createBudget), manyPrimaries/b.shrink
	var workers map[contender]int
	var small growth
	if err := onStage(ctx, func(s *stage) (err error) {
		if small, err = s.smallRuns(ctx, job{Contender: espalier, Primaries: 1}, job{Contender: espalier, Primaries: n / 10}, b.rounds); err != nil {
			return err
		}
		workers, err = b.chooseWorkers(ctx, s, n/10)
		return err
	}); err != nil {
		return err
	}

	var errs []error
	racers := b.among(espalier, lean, careful, stripped, common, apply, stockApply, flux)
	for round := 1; round <= b.rounds && (round == 1 || time.Now().Before(deadline)) && ctx.Err() == nil; round++ {
		for _, c := range racers {
			errs = append(errs, onStage(ctx, func(s *stage) error {
				f, err := s.converge(ctx, &job{Contender: c, Workers: workers[c], Primaries: n})
				if err != nil {
					return err
				}
				log.Printf("create: %s took %.1f s, with %.2f requests each", c, f["create/time"], f["create/requests"])
				if b.results.add(c, f); c == espalier {
					b.results.add(c, small.ratios("primaries", f, 10))
				}
				return b.results.save(b.out)
			}))
		}
		racers = b.among(espalier, apply)
	}
	return errors.Join(append(errs, b.shards(ctx, n))...)
}

// chooseWorkers gives each peer the count with which it is fastest in a trial.
func (b *bench) chooseWorkers(ctx context.Context, s *stage, primaries int) (map[contender]int, error) {
	workers := map[contender]int{stockApply: 4}
	note := fmt.Sprintf("Workers, and the times for %d primaries with each of %v:", primaries, workerCounts)
	for _, c := range b.among(careful, common, apply, flux) {
		var took []float64
		var texts []string
		for _, count := range workerCounts {
			f, err := s.converge(ctx, &job{Contender: c, Workers: count, Primaries: primaries})
			if err != nil {
				return nil, err
			}
			took, texts = append(took, f["create/time"]), append(texts, seconds.format(f["create/time"]))
		}
		workers[c] = workerCounts[slices.Index(took, slices.Min(took))]
		log.Printf("create: %s gets %d workers", c, workers[c])
		note += fmt.Sprintf("\n  - %s: %d (%s)", titles[c], workers[c], strings.Join(texts, ", "))
		b.results.Notes["workers"] = note
	}
	workers[stripped] = cmp.Or(workers[careful], 16)
	return workers, nil
}
