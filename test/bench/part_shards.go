package main

import (
	"context"

	"golang.org/x/sync/errgroup"
)

var shardNames = []string{"a", "b", "c"}

// shards has three shards create as many primaries as one process has, and sets the heap of each against that one's.
func (b *bench) shards(ctx context.Context, primaries int) error {
	one := b.results.Samples["create/heap"][espalier]
	if len(one) == 0 {
		return nil // that run's error has been reported
	}
	return onStage(ctx, func(s *stage) error {
		namespace, err := s.populate(ctx, primaries, shardNames...)
		if err != nil {
			return err
		}
		// They run together, so that each would see the others' objects if its cache let them in.
		measured := make([]figures, len(shardNames))
		var group errgroup.Group
		for i, name := range shardNames {
			j := job{Contender: espalier, Namespace: namespace, Shard: name, Primaries: (primaries - i + len(shardNames) - 1) / len(shardNames)}
			group.Go(func() (err error) {
				if measured[i], err = s.run(ctx, j); err != nil {
					return err
				}
				return s.verify(ctx, j, i)
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		for _, f := range measured {
			b.results.add(espalier, figures{
				"shards/heap": f["create/heap"], "shards/share": f["create/heap"] / one.median(), "shards/requests": f["create/requests"],
			})
		}
		return nil
	})
}
