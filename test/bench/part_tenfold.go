package main

import (
	"context"
	"log"
	"time"
)

const (
	manyObjects      = 1000 // for each primary
	tenfoldPrimaries = 3
)

// tenfold measures what ten times the dependents, or a set's items, cost Espalier.
func (b *bench) tenfold(ctx context.Context) error { return b.grow(ctx, layered, oneSet) }

// each does that for the items of an Each.
func (b *bench) each(ctx context.Context) error { return b.grow(ctx, pools) }

func (b *bench) grow(ctx context.Context, shapes ...shape) error {
	return onStage(ctx, func(s *stage) error {
		for _, shape := range shapes {
			log.Printf("tenfold: %s", shape)
			sized := func(size int) job {
				return job{Contender: espalier, Primaries: tenfoldPrimaries, Shape: shape, Size: size}
			}
			size := manyObjects / b.shrink / 10
			small, err := s.smallRuns(ctx, sized(1), sized(size), b.rounds)
			if err != nil {
				return err
			}
			for range b.rounds {
				f, err := s.trial(ctx, sized(10*size))
				if err != nil {
					return err
				}
				b.results.add(espalier, small.ratios(measure(shape), f, 1))
			}
		}
		return nil
	})
}

// trial converges new primaries. For the shapes that grow, it then measures their passes too.
func (s *stage) trial(ctx context.Context, j job) (figures, error) {
	f, err := s.converge(ctx, &j)
	if err != nil || j.Shape == seven {
		return f, err
	}
	j.Work, j.Window = passes, 250*time.Millisecond
	later, err := s.run(ctx, j)
	f["interval/cpu"] = later["interval/cpu"]
	return f, err
}

// growth is the small side of a tenfold comparison.
type growth struct {
	fixedHeap float64 // at size 1; left in, it would hide the growth
	small     map[measure]samples
}

func (s *stage) smallRuns(ctx context.Context, one, small job, rounds int) (growth, error) {
	f, err := s.converge(ctx, &one) // It also warms the server up.
	g := growth{fixedHeap: f["create/heap"], small: map[measure]samples{}}
	for i := 0; i < rounds && err == nil; i++ {
		f, err = s.trial(ctx, small)
		for m, value := range f {
			g.small[m] = append(g.small[m], value)
		}
	}
	return g, err
}

// ratios sets one large run against the medians of the small ones. CPU comes as that for each
// primary, so it needs the factor by which those have grown.
func (g growth) ratios(what measure, large figures, primaries float64) figures {
	f := figures{
		what + "/time": large["create/time"] / g.small["create/time"].median(),
		what + "/cpu":  large["create/cpu"] / g.small["create/cpu"].median() * primaries,
	}
	if grown := g.small["create/heap"].median() - g.fixedHeap; grown > 0 { // A shrunken trial may be lost in the noise.
		f[what+"/heap"] = (large["create/heap"] - g.fixedHeap) / grown
	}
	if small := g.small["interval/cpu"]; len(small) > 0 {
		f[what+"/interval"] = large["interval/cpu"] / small.median()
	}
	return f
}
