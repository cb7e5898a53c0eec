package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// A contender is one way to do the work.
type contender string

const (
	espalier   contender = "espalier"
	lean       contender = "lean" // Espalier with workflow.Lean
	careful    contender = "careful"
	stripped   contender = "stripped"   // careful, with a cache that strips managedFields
	concurrent contender = "concurrent" // careful, with up to 16 writes at once
	common     contender = "common"
	apply      contender = "apply"
	stockApply contender = "apply4" // four workers, and a pass for each object that it creates
	flux       contender = "flux"
)

var contenders = []contender{espalier, lean, careful, stripped, concurrent, common, apply, stockApply, flux}

var titles = map[contender]string{
	espalier: "Espalier", lean: "Espalier, lean cache",
	careful: "Careful CreateOrUpdate", stripped: "Careful, stripped cache", concurrent: "Careful, concurrent", common: "Common CreateOrUpdate",
	apply: "Plain apply, tuned", stockApply: "Plain apply, 4 workers", flux: "Flux ssa",
}

func (c contender) isEspalier() bool { return c == espalier || c == lean }

// A measure names a quantity as "work/what". Times are in seconds and sizes in bytes.
type measure string

// figures is what one trial measured.
type figures map[measure]float64

// samples holds the values of one measure for one contender.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// results is all that the table and the chart are made from.
type results struct {
	Shrink  int
	Samples map[measure]map[contender]samples
	Notes   map[string]string // by topic

	fresh map[measure]bool // measured in this run, and not merely loaded
}

const samplesFile = "samples.json"

func newResults(shrink int) *results {
	return &results{Shrink: shrink, Samples: map[measure]map[contender]samples{}, Notes: map[string]string{}, fresh: map[measure]bool{}}
}

func (r *results) add(c contender, f figures) {
	for m, value := range f {
		if !r.fresh[m] {
			r.fresh[m], r.Samples[m] = true, map[contender]samples{}
		}
		r.Samples[m][c] = append(r.Samples[m][c], value)
	}
}

func (r *results) load(dir string) error {
	data, err := os.ReadFile(filepath.Join(dir, samplesFile))
	if err != nil {
		return err
	}
	shrink := r.Shrink
	if err := json.Unmarshal(data, r); err != nil {
		return fmt.Errorf("%s: %w", samplesFile, err)
	}
	if r.Shrink != shrink {
		return fmt.Errorf("the kept samples are for -shrink %d, and not %d", r.Shrink, shrink)
	}
	return nil
}

func (r *results) save(dir string) error {
	write := func(name, content string) error {
		return os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644)
	}
	data, err := json.MarshalIndent(r, "", " ")
	return errors.Join(err, write(samplesFile, string(data)), write("performance.md", r.markdown()), write("performance.svg", r.chart()))
}
