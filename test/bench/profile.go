package main

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"
)

// profile writes Espalier's profiles. They have a run of their own, since profiling costs CPU.
func (b *bench) profile(ctx context.Context) error {
	return onStage(ctx, func(s *stage) error {
		j := job{Contender: espalier, Primaries: manyPrimaries / b.shrink, Profiles: b.out}
		if _, err := s.converge(ctx, &j); err != nil {
			return err
		}
		j.Work, j.Window = passes, 5*time.Second
		_, err := s.run(ctx, j)
		return err
	})
}

// profileCPU does the work, under the profiler if the job asks for profiles.
func (o *operator) profileCPU(name measure, work func() error) error {
	if o.Profiles == "" {
		return work()
	}
	return o.writeProfile(name+".cpu", func(file *os.File) error {
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
		return work()
	})
}

func (o *operator) profileHeap(name measure) error {
	if o.Profiles == "" {
		return nil
	}
	return o.writeProfile(name+".heap", func(file *os.File) error { return pprof.WriteHeapProfile(file) })
}

func (o *operator) writeProfile(name measure, write func(*os.File) error) error {
	file, err := os.Create(filepath.Join(o.Profiles, string(name)+".prof"))
	if err != nil {
		return err
	}
	log.Printf("writing %s", file.Name())
	return errors.Join(write(file), file.Close())
}
