package soak_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/harness"
)

var (
	seedFlag   = flag.Uint64("seed", 1, "seed of the soak; 0 picks one")
	faultsFlag = flag.Int("faults", 300, "how many faults the soak injects at least")
	leanFlag   = flag.Bool("lean", false, "give every operator a lean cache, and not half of them")
	actsFlag   = flag.Int("acts", 0, "how many acts it does at least, if that is more than one of each in each round")
)

const (
	primaries = 12
	// A later change repairs most harm by chance, so the model is checked after each round.
	faultsPerRound = 500
	// A round that is not over by then has an operator that has stopped working.
	roundLimit = 3 * time.Minute
)

var shared = harness.Share(harness.AppCluster())

func TestMain(m *testing.M) { os.Exit(harness.Main(m, shared)) }

// soak is one run. Only the test's goroutine uses the fields from operators on.
type soak struct {
	t             *testing.T
	c             *cluster.Cluster
	namespace     string
	names         []string
	faults        faults
	gate          gate
	buckets       bucket.Service
	bucketChanged chan client.ObjectKey
	schemas       schemas
	deletes       deletes
	runs          runs
	slots         slots
	drained       sync.Map // the UIDs of the objects whose BeforeRemove has done its work
	harm          harm

	operators
	facts
	witness *witness
	lives   int       // how many there have been
	lost    *etcdLoss // nil unless etcd has just been restored
	changes tally
	acts    tally
	journal []string // the changes of this round, each behind its time
	wrong   error    // what the last check found
}

// TestSoak makes random changes while requests fail, watches lag, the operator is killed,
// and users and administrators do their worst.
//
// The seed fixes the sequence of changes and acts in each round, and that of the faults. Which
// request meets which fault also depends on timing, so a rerun is alike but not identical.
func TestSoak(t *testing.T) {
	c := shared.Take(t)
	seed := *seedFlag
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Logf("seed %d", seed)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("failed with seed %d; to run it again: make soak SEED=%[1]d FAULTS=%d ACTS=%d", seed, *faultsFlag, *actsFlag)
		}
	})
	s, began := newSoak(t, c), time.Now()
	t.Cleanup(s.explain)
	s.populate(rand.New(rand.NewPCG(seed, 0)))

	rounds := (*faultsFlag + faultsPerRound - 1) / faultsPerRound
	for round := 1; round <= rounds; round++ {
		dice := func(use int) *rand.Rand { return rand.New(rand.NewPCG(seed, uint64(6*round+use))) }
		s.faults.begin(dice(0))
		s.storm(dice(1), min(*faultsFlag, round*faultsPerRound), deal(dice(2), (*actsFlag+rounds-1)/rounds))
		s.awaitRest(fmt.Sprint("round ", round))
		// Not in the storm, since they would take the evidence of that with them.
		s.rotate(dice(5))
		s.restoreEtcd(dice(3), dice(4))
		t.Logf("round %d: %d faults and %d acts after %v", round, s.faults.tally().total(), s.acts.total(), time.Since(began).Round(time.Second))
	}

	s.cache, s.lean = cmp.Or(s.operator.shard, "whole"), *leanFlag // a move would not be silent
	s.operator.Restart()
	s.operator.AssertSilent("after a restart")
	for _, app := range s.apps {
		s.deleteApp(app, background)
	}
	s.awaitRest("the deletion of every App")
	s.report(rounds, time.Since(began))
}

// report prints what was done, and checks that it was enough.
func (s *soak) report(rounds int, took time.Duration) {
	injected := s.faults.tally()
	s.t.Logf("%d faults (%v)", injected.total(), injected)
	s.t.Logf("%d acts (%v)", s.acts.total(), s.acts)
	s.t.Logf("%d changes (%v)", s.changes.total(), s.changes)
	s.t.Logf("%d deletes and %d slots were judged; %v", s.deletes.judged.Load(), s.slots.tally().total(), s.runs.tally())
	s.t.Logf("%d requests and %d passes in %v; %d foreign and %d retained objects are intact",
		s.faults.requests.Load(), s.passes(), took.Round(time.Second), len(s.foreign), len(s.witness.archives()))

	if injected.total() < *faultsFlag || s.acts.total() < *actsFlag {
		s.t.Errorf("want at least %d faults and %d acts", *faultsFlag, *actsFlag)
	}
	names := []string{etcdRestore}
	for _, a := range acts {
		names = append(names, a.name)
	}
	for _, name := range names {
		if s.acts[name] < rounds {
			s.t.Errorf("%q was done %d times, want at least %d", name, s.acts[name], rounds)
		}
	}
}

func newSoak(t *testing.T, c *cluster.Cluster) *soak {
	s := &soak{
		t: t, c: c, namespace: c.Namespace(t), bucketChanged: make(chan client.ObjectKey, 1024),
		facts: newFacts(), changes: tally{}, acts: tally{},
	}
	for i := range primaries {
		s.names = append(s.names, fmt.Sprintf("%s-%02d", s.namespace, i)) // ClusterRoles are named after them
	}
	s.slots.given = tally{}
	s.schemas.byLife = map[string]schema{}
	s.deletes.wishes = map[string][]wish{}
	s.runs.byTask, s.runs.counts, s.runs.harm = map[task]*run{}, tally{}, &s.harm
	s.faults.injected, s.faults.spared = tally{}, map[string]func() bool{}
	s.buckets.Intercept = func(verb, id string, do func()) error {
		return s.faults.outside(func() {
			if do(); verb == "delete" {
				s.judgeDelete("bucket "+id, "")
			}
		})
	}
	s.startWitness(newSightings())
	s.operator = s.newReplica()
	s.faults.moveTo(s.operator.Proxy)
	return s
}

// storm makes changes until the acts are done, the faults have reached a total, and there has been a kill.
func (s *soak) storm(dice *rand.Rand, total int, acts []act) {
	deadline := time.Now().Add(roundLimit)
	for len(acts) > 0 || s.faults.tally().total() < total || s.faults.tally()["kill"] == 0 {
		if time.Now().After(deadline) {
			s.t.Fatalf("after %v there are only %d of %d faults, and %d acts to go", roundLimit, s.faults.tally().total(), total, len(acts))
		}
		acts = s.episode(dice, acts)
	}
}

// episode makes a few changes, half of them to one App, which may be having an outage.
// It does some of the acts among them, and returns the rest.
func (s *soak) episode(dice *rand.Rand, acts []act) []act {
	focus := pick(dice, s.names...)
	s.cache = pick(dice, "whole", "whole", "narrowed", "stripped", "blue", "green")
	s.lean = pick(dice, true, *leanFlag)
	s.faults.setOutage(outage{focus, pick(dice, "", "", "apps", "apps", "configmaps", "clusterroles")})
	wasOlder := s.older
	for range 25 {
		name, own := pick(dice, focus, pick(dice, s.names...)), rand.New(rand.NewPCG(dice.Uint64(), 0))
		s.inStep(func() {
			if dice.IntN(5) < 2 && len(acts) > 0 {
				s.perform(acts[0], name, own)
				acts = acts[1:]
			} else {
				s.change(name, own)
			}
			s.faults.disturb(dice)
		})
	}
	if wasOlder {
		s.rollForward()
	}
	s.reviveOperator() // only now, so that it has missed something
	return acts
}

// inStep keeps in step with the operator, whatever the machine's speed, and a little ahead of it.
func (s *soak) inStep(change func()) {
	before := s.faults.requests.Load()
	change()
	_ = wait.PollUntilContextTimeout(s.t.Context(), time.Millisecond, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		return s.faults.requests.Load() >= before+4 || s.faults.killed.Load(), nil
	})
	s.stopAtHarm()
}

// await waits for something that the operator has to do. Requests go on failing, but
// lags and outages end, and an operator that is killed is started again.
func (s *soak) await(what string, check func() error) {
	s.t.Helper()
	cluster.Eventually(s.t, what, func(context.Context) error {
		s.stopAtHarm()
		if s.wrong = check(); s.wrong != nil {
			s.faults.ease()
			s.reviveOperator()
		}
		return s.wrong
	})
}

// awaitRest ends the faults, and waits until the world is as the model says and the operator is silent.
func (s *soak) awaitRest(after string) {
	s.t.Helper()
	s.faults.calm()
	s.rollForward()
	s.release()
	for _, app := range s.apps {
		s.clearObstacles(app)
	}
	converged := func() error {
		s.reviveOperator()
		err := s.matchesModel()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // leave the server to the operator
		}
		return err
	}
	s.await("the model to hold after "+after, converged)
	s.operator.Settle()
	// A lagging cache may have made the operator take one more step, so look again.
	s.await("the model to hold in silence after "+after, converged)
	s.sweep()
	s.runs.allRecorded()
	for _, r := range s.replicas {
		r.Proxy.Reset()
	}
	s.journal = nil
}

// harm is what the judge has seen that no later state of the world makes good.
type harm struct {
	mu    sync.Mutex
	first error
}

func (h *harm) add(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.first == nil {
		h.first = fmt.Errorf(time.Now().Format(timeOfDay)+format, args...)
	}
}

func (s *soak) stopAtHarm() {
	s.t.Helper()
	for _, id := range s.buckets.Doubled() {
		s.harm.add("doubled: bucket %s", id)
	}
	s.harm.mu.Lock()
	defer s.harm.mu.Unlock()
	if s.harm.first != nil {
		s.wrong = s.harm.first
		s.t.Fatal(s.wrong)
	}
}

const timeOfDay = "15:04:05.000 "

// note adds to the journal what happened to one App, or to all if name is empty.
func (s *soak) note(name, what string) {
	if name == "" {
		name = everyApp
	}
	s.journal = append(s.journal, time.Now().Format(timeOfDay)+name+": "+what)
}

const everyApp = "every App"

// appOf returns the name of the first App that a text mentions, as every name of its things does.
func (s *soak) appOf(text string) string {
	if i := slices.IndexFunc(s.names, func(name string) bool { return strings.Contains(text, name) }); i >= 0 {
		return s.names[i]
	}
	return ""
}

// explain prints what happened in the last round to the first App that something is wrong with.
func (s *soak) explain() {
	name := s.appOf(fmt.Sprint(s.wrong))
	if name == "" {
		return
	}
	lines := s.journal
	for _, replica := range s.replicas {
		for _, r := range replica.Proxy.Requests().Counted() {
			lines = append(lines, fmt.Sprintf("%s  %v (the server said %d)", r.Time.Format(timeOfDay), r, r.ServerCode))
		}
	}
	lines = slices.DeleteFunc(lines, func(line string) bool {
		return !strings.Contains(line, everyApp) && !strings.Contains(line, name)
	})
	slices.Sort(lines)
	s.t.Logf("the last round of %s:\n%s", name, strings.ReplaceAll(strings.Join(lines, "\n"), s.namespace+"/", ""))
}
