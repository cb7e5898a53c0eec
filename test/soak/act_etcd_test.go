package soak_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/harness"
)

const etcdRestore = "restore etcd"

// etcdLoss is what a restore of etcd must lose: the record of whatever was done outside it since
// the snapshot. The model overlooks that until the next rest, when an administrator mends it.
type etcdLoss struct {
	buckets map[string]bucket.Bucket // at the snapshot; a later one may be left
	schemas map[string]schema        // at the snapshot; one that has been migrated since may differ
}

// restoreEtcd takes a snapshot of a world at rest, goes on under faults, and restores the
// snapshot while the operator runs.
func (s *soak) restoreEtcd(faults, dice *rand.Rand) {
	app := s.ensureApp(pick(dice, s.names...), dice)
	s.makeReady(app, "claim", "a", "token", "a")
	snapshot, err := s.c.SnapshotEtcd(s.t.Context())
	harness.Must(s.t, err)
	s.note("", "etcd is saved")
	facts, seen, lost := s.cloneFacts(), s.witness.sightings(), &etcdLoss{s.buckets.All(), s.schemas.all()}

	s.faults.begin(faults)
	for range 12 {
		s.inStep(func() { s.change(pick(dice, s.names...), dice) })
	}
	for _, name := range []string{pick(dice, s.names...), pick(dice, s.names...)} {
		if other := s.apps[name]; other != nil && other != app {
			s.deleteApp(other, background)
		}
	}
	s.makeReady(app, "claim", "", "token", "")
	s.awaitPass(app.Name)

	// The watch of Apps may come back last, so that the restored objects meet the lost specs.
	s.gate.while(pick(dice, 0, time.Second), func() {
		s.witness.stop()
		s.stopAtHarm()
		harness.Must(s.t, s.c.RestoreEtcd(s.t.Context(), snapshot))
		s.note("", "etcd is restored")
		s.goBackTo(facts)
		s.lost = lost
		s.startWitness(seen)
	})
	s.acts[etcdRestore]++
	s.awaitRelist(s.apps[app.Name])
	s.awaitRest("the restore of etcd")
	s.schemas.restore(lost.schemas)
	s.lost = nil
}

// awaitRelist waits until the operator's watch of Apps has shown it the restore. If a state is wiped
// before that, the operator sees no version go backwards, and puts back the state that was lost.
func (s *soak) awaitRelist(app *App) {
	ready, err := strconv.Atoi(s.makeReady(app).ResourceVersion) // a live read may be enough for that
	harness.Must(s.t, err)
	s.await("the operator to list Apps again", func() error {
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Second) // a killed operator's cache never fills
		defer cancel()
		cached := &App{}
		err := s.operator.manager.GetCache().Get(ctx, client.ObjectKeyFromObject(app), cached)
		if version, _ := strconv.Atoi(cached.ResourceVersion); err == nil && version < ready {
			return fmt.Errorf("it has %s at version %d, not %d", app.Name, version, ready)
		}
		return err
	})
}

func (s *soak) goBackTo(saved facts) {
	for _, name := range s.names {
		app, wished := saved.apps[name], wish{cascade: orphan} // with no App, nothing may go
		if app != nil {
			wished = wishOf(app)
			s.runs.resume(app, true)
		}
		s.deletes.change(name, func() wish { return wished })
		if lost := s.apps[name]; lost != nil && lost.UID != wished.uid {
			saved.former[lost.UID] = true // a pass that was under way may yet make something for it
			s.runs.end(lost)
		}
	}
	s.facts = saved
}

// gate holds the requests of the operator's informers while the API server is down. Refused, they would
// back off for up to half a minute. Those of a pass are refused, as they are by a server that is
// down: no real connection carries one from before a restore to after it.
type gate struct {
	mu         sync.RWMutex
	appsBackAt time.Time
}

func (g *gate) while(appsLater time.Duration, down func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	down()
	g.appsBackAt = time.Now().Add(appsLater)
}

func (g *gate) intercept(r proxy.Request, forward func() int) error {
	if !g.mu.TryRLock() {
		if r.IsWrite() {
			return proxy.ErrDisconnect
		} else if r.Class == proxy.Counted { // client-go repeats a read that is broken off, but not one that cannot connect
			return apierrors.NewServiceUnavailable("the server is down")
		}
		g.mu.RLock()
	}
	defer g.mu.RUnlock()
	if r.Class == proxy.Informer && r.Resource == "apps" {
		time.Sleep(time.Until(g.appsBackAt))
	}
	forward()
	return nil
}
