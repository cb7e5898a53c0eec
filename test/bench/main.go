// Command bench measures Espalier beside other ways to write an operator, on API servers that it
// starts itself. docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
)

// bench is one run of the command.
type bench struct {
	contenders []contender
	shrink     int
	rounds     int
	out        string
	results    *results
}

type part struct {
	name string
	run  func(*bench, context.Context) error
}

// The longest comes last, so that a run that is cut short has the rest.
var parts = []part{
	{"executor", (*bench).executor},
	{"slow", (*bench).slowGraph},
	{"passes", (*bench).passes},
	{"latency", (*bench).latency},
	{"matching", (*bench).matching},
	{"tenfold", (*bench).tenfold},
	{"each", (*bench).each},
	{"create", (*bench).create},
}

// largePart takes as long as all the others, and so runs only if it is asked for by name.
var largePart = part{"large", (*bench).large}

func main() {
	ctrl.SetLogger(logr.Discard())
	log.SetFlags(log.Ltime)
	run := runBench
	if _, isOperator := os.LookupEnv(jobVariable); isOperator {
		run = runOperator
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func runBench() error {
	b := &bench{}
	partPattern := flag.String("part", ".", `a regular expression for the parts to run, or "large", or "profile"`)
	peerPattern := flag.String("peers", ".", "a regular expression for the peers: lean, careful, stripped, concurrent, common, apply, apply4, flux")
	keep := flag.Bool("keep", false, "keep the last run's samples for the rows that this run does not measure")
	flag.IntVar(&b.shrink, "shrink", 1, "divide the sizes by this, from 1 to 50")
	flag.IntVar(&b.rounds, "rounds", 3, "samples of the long measures; the short ones get two more")
	flag.StringVar(&b.out, "out", "bin/bench", "the folder for the table, the chart, the samples and the profiles")
	flag.Parse()
	if b.shrink < 1 || b.shrink > 50 || b.rounds < 1 {
		return fmt.Errorf("-shrink is %d and -rounds %d; they must be from 1 to 50, and at least 1", b.shrink, b.rounds)
	}
	partWanted, partErr := regexp.Compile(*partPattern)
	peerWanted, peerErr := regexp.Compile(*peerPattern)
	if err := errors.Join(partErr, peerErr, os.MkdirAll(b.out, 0o755)); err != nil {
		return err
	}
	b.contenders = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool {
		return c != espalier && !peerWanted.MatchString(string(c))
	})

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if *partPattern == "profile" {
		return b.profile(ctx)
	}
	chosen := slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return !partWanted.MatchString(p.name) })
	if *partPattern == largePart.name {
		chosen = []part{largePart}
	} else if len(chosen) == 0 {
		return fmt.Errorf("no part matches %q; see docs/performance.md", *partPattern)
	}
	b.results = newResults(b.shrink)
	if *keep {
		if err := b.results.load(b.out); err != nil {
			return err
		}
	}
	return b.runParts(ctx, chosen)
}

// runParts goes on after a part's failure, and prints what there is.
func (b *bench) runParts(ctx context.Context, chosen []part) error {
	var errs []error
	for _, p := range chosen {
		began := time.Now()
		err := p.try(ctx, b)
		log.Printf("%s took %s", p.name, time.Since(began).Round(time.Second))
		if err != nil {
			err = fmt.Errorf("%s failed: %w", p.name, err)
			log.Print(err)
		}
		if errs = append(errs, err, b.results.save(b.out)); ctx.Err() != nil {
			break
		}
	}
	fmt.Print(b.results.markdown())
	log.Printf("the table, the chart and the samples are in %s", b.out)
	return errors.Join(errs...)
}

func (p part) try(ctx context.Context, b *bench) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return p.run(b, ctx)
}

// among returns those of the run's contenders that take part in a measure.
func (b *bench) among(takePart ...contender) []contender {
	return slices.DeleteFunc(slices.Clone(b.contenders), func(c contender) bool { return !slices.Contains(takePart, c) })
}

// shortRounds is the number of samples of a measure that takes a second or so.
func (b *bench) shortRounds() int { return b.rounds + 2 }
