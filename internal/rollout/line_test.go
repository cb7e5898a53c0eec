package rollout

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// stored is one version of a primary.
type stored struct {
	name       string
	version    int
	slot, gone bool
}

// fleet is an API server, and an operator whose watch lags. A pass runs only if something has asked for it.
type fleet struct {
	t      *testing.T
	atOnce int
	log    []stored // every version so far
	live   map[string]stored
	wants  map[string]bool
	given  []string

	line   *Line
	cursor int               // into log: what the watch has delivered
	known  map[string]stored // from the watch and from responses
	mu     sync.Mutex
	queue  map[string]bool
}

func placeOf(name string) Place { return Place{Key: client.ObjectKey{Name: name}, Rank: len(name)} }

func (f *fleet) store(s stored) stored {
	s.version = len(f.log) + 1
	if f.log, f.live[s.name] = append(f.log, s), s; s.gone {
		delete(f.live, s.name)
	}
	if holders := f.holders(); len(holders) > f.atOnce {
		f.t.Fatalf("these have slots: %v", holders)
	}
	return s
}

func (f *fleet) holders() map[client.ObjectKey]string {
	holders := map[client.ObjectKey]string{}
	for name, s := range f.live {
		if s.slot {
			holders[placeOf(name).Key] = strconv.Itoa(s.version)
		}
	}
	return holders
}

func (f *fleet) wake(name string) { f.line.Wake(placeOf(name).Key) }

// lead starts a new leader, whose cache is where the last one's was.
func (f *fleet) lead() {
	queue, heard := map[string]bool{}, f.cursor
	f.cursor, f.known, f.queue = 0, map[string]stored{}, queue
	f.line = &Line{
		AtOnce:  f.atOnce,
		Holders: func(context.Context, client.ObjectKey) (map[client.ObjectKey]string, error) { return f.holders(), nil },
		Wake: func(key client.ObjectKey) {
			f.mu.Lock()
			defer f.mu.Unlock()
			queue[key.Name] = true
		},
	}
	f.deliver(heard)
}

func (f *fleet) deliver(events int) {
	for ; events > 0 && f.cursor < len(f.log); events, f.cursor = events-1, f.cursor+1 {
		s := f.log[f.cursor]
		before, old := f.known[s.name]
		if s.gone {
			delete(f.known, s.name)
			f.line.Forget(placeOf(s.name).Key)
			continue
		}
		if s.version > before.version {
			f.known[s.name] = s
		}
		f.line.Seen(placeOf(s.name), strconv.Itoa(s.version), s.slot, !old)
		f.wake(s.name)
	}
}

// pass does what one of a runner's does. With lost set, the answer to its write does not arrive.
func (f *fleet) pass(name string, lost bool) {
	at := placeOf(name)
	s, cached := f.known[name]
	if !cached {
		f.line.Forget(at.Key)
		return
	}
	write := func(slot bool) {
		live, exists := f.live[name]
		if exists && live.version == s.version {
			if live = f.store(stored{name: name, slot: slot}); lost {
				f.wake(name)
				return
			}
		}
		if exists {
			s = live
		}
	}
	if s.slot {
		f.wants[name] = false
		write(false)
	} else if f.wants[name] {
		if given, _ := f.line.Ask(f.t.Context(), at); given {
			f.given = append(f.given, name)
			write(true)
		}
	}
	if live, exists := f.live[name]; exists && !s.slot && f.line.Doubts(at.Key, strconv.Itoa(s.version)) {
		s = live
	}
	f.known[name] = s
	f.line.Passed(at, strconv.Itoa(s.version), s.slot, f.wants[name])
}

func (f *fleet) passAny(dice *rand.Rand, lost bool) {
	synctest.Wait()
	f.mu.Lock()
	names := slices.Sorted(maps.Keys(f.queue))
	if len(names) == 0 {
		f.mu.Unlock()
		return
	}
	name := names[dice.IntN(len(names))]
	delete(f.queue, name)
	f.mu.Unlock()
	f.pass(name, lost)
}

func (f *fleet) settle(dice *rand.Rand) {
	for range 1000 {
		f.deliver(len(f.log))
		time.Sleep(gathering / 3)
		f.passAny(dice, false)
	}
}

func newFleet(t *testing.T, atOnce int, names ...string) *fleet {
	f := &fleet{t: t, atOnce: atOnce, live: map[string]stored{}, wants: map[string]bool{}}
	for _, name := range names {
		f.store(stored{name: name})
		f.wants[name] = true
	}
	f.cursor = len(f.log)
	f.lead()
	return f
}

func TestNoHistoryExceedsTheSlotsOrStopsTheLine(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			t.Log("seed", seed)
			dice, f := rand.New(rand.NewPCG(seed, 0)), newFleet(t, 1+int(seed%3), "a", "b", "c", "d", "e", "f")
			for step := range 300 {
				names := slices.Sorted(maps.Keys(f.live))
				switch name := names[dice.IntN(len(names))]; dice.IntN(20) {
				case 0:
					synctest.Wait()
					f.lead()
				case 1:
					f.store(stored{name: name, gone: true})
					f.store(stored{name: fmt.Sprint("new", step)})
				case 2, 3, 4:
					f.wants[name] = dice.IntN(4) > 0
					f.wake(name)
				case 5, 6, 7:
					f.deliver(dice.IntN(4))
				case 8, 9, 10:
					time.Sleep(gathering)
					synctest.Wait()
				default:
					f.passAny(dice, dice.IntN(5) == 0)
				}
			}
			f.settle(dice)
			for name := range f.live {
				if f.wants[name] {
					t.Errorf("%s is still waiting", name)
				}
			}
			if l := f.line; len(f.holders())+len(l.holders)+len(l.line)+len(l.entries)+l.waiting > 0 {
				t.Errorf("at rest, slots are stored on %v and counted for %v, and %v are in line", f.holders(), l.holders, l.line)
			}
		})
	}
}

func TestSlotsGoByRankWhateverTheOrderOfPasses(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, 1, "a", "b", "canary", "cc")
			if f.settle(rand.New(rand.NewPCG(seed, 0))); !slices.Equal(f.given, []string{"canary", "cc", "a", "b"}) {
				t.Errorf("seed %d: the slot went to %v", seed, f.given)
			}
		})
	}
}
