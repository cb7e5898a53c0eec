package walk_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/espalier/espalier/internal/walk"
)

// sleeper ends a node in Try if it takes no time, and otherwise sleeps in Run. It has no
// lock, so the race detector checks the ordering that a Visitor is promised.
type sleeper struct {
	start        time.Time
	takes, ended []time.Duration
	tries, runs  []int
}

func newSleeper(takes []time.Duration) *sleeper {
	n := len(takes)
	return &sleeper{start: time.Now(), takes: takes, ended: make([]time.Duration, n), tries: make([]int, n), runs: make([]int, n)}
}

func (s *sleeper) Try(node int) bool {
	s.tries[node]++
	s.ended[node] = time.Since(s.start)
	return s.takes[node] == 0
}

func (s *sleeper) Run(node int) {
	s.runs[node]++
	time.Sleep(s.takes[node])
	s.ended[node] = time.Since(s.start)
}

// drawOrder returns an order with repeated edges, the nodes that each waits for, and
// the nodes in a sequence that it allows.
func drawOrder(t *rapid.T) (_ *walk.Order, waitsFor [][]int, sequence []int) {
	n := rapid.IntRange(0, 20).Draw(t, "nodes")
	for i := range n {
		sequence = append(sequence, i)
	}
	sequence = rapid.Permutation(sequence).Draw(t, "sequence")
	order, waitsFor := walk.NewOrder(n), make([][]int, n)
	for i := 1; i < n; i++ {
		then := sequence[i]
		waitsFor[then] = rapid.SliceOfN(rapid.SampledFrom(sequence[:i]), 0, 3).Draw(t, "waits for")
		for _, first := range waitsFor[then] {
			order.Add(first, then)
		}
	}
	return order, waitsFor, sequence
}

func TestEachNodeRunsOnceAndAsEarlyAsItCan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		order, waitsFor, sequence := drawOrder(t)
		takes, want := make([]time.Duration, len(sequence)), make([]time.Duration, len(sequence))
		for _, node := range sequence {
			for _, first := range waitsFor[node] {
				want[node] = max(want[node], want[first])
			}
			takes[node] = time.Duration(rapid.IntRange(0, 4).Draw(t, "seconds")) * time.Second
			want[node] += takes[node]
		}
		rapid.SyncTest(t, func(t *rapid.T) {
			for range 2 { // a walk leaves the order as it was
				s := newSleeper(takes)
				order.Walk(s)
				if !slices.Equal(s.ended, want) {
					t.Fatalf("the nodes ended at %v; want %v", s.ended, want)
				}
				for node := range takes {
					if s.tries[node] != 1 || s.runs[node] != min(int(takes[node]), 1) {
						t.Fatalf("node %d takes %s, and had %d tries and %d runs", node, takes[node], s.tries[node], s.runs[node])
					}
				}
			}
		})
	})
}

func TestBehindMarksAllThatWait(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		order, waitsFor, sequence := drawOrder(t)
		for _, start := range sequence {
			want := make([]bool, len(sequence))
			for _, node := range sequence {
				want[node] = slices.ContainsFunc(waitsFor[node], func(first int) bool { return first == start || want[first] })
			}
			if got := order.Behind(start); !slices.Equal(got, want) {
				t.Fatalf("behind %d are %v; want %v", start, got, want)
			}
		}
	})
}

func TestWorkDoesNotGrowWithThePaths(t *testing.T) {
	const n = 300_001 // stacked diamonds
	order := walk.NewOrder(n)
	for top := 0; top < n-1; top += 3 {
		for side := top + 1; side <= top+2; side++ {
			order.Add(top, side)
			order.Add(side, top+3)
		}
	}
	s := newSleeper(make([]time.Duration, n))
	order.Walk(s)
	if slices.Min(s.tries) != 1 || slices.Max(s.tries) != 1 || slices.Contains(order.Behind(0)[1:], false) {
		t.Error("some node was missed, or visited twice")
	}
}

func TestNoMoreThanMostAtOnceAreRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order, s := walk.NewOrder(7), newSleeper([]time.Duration{1, 1, 1, 1, 1, 0, 1})
		order.Add(0, 6)
		order.MostAtOnce = 2
		order.Walk(s)
		if want := []time.Duration{1, 1, 2, 2, 3, 2, 3}; !slices.Equal(s.ended, want) {
			t.Errorf("the nodes ended at %v, want %v", s.ended, want)
		}
	})
}
