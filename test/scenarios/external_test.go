package scenarios_test

import (
	"cmp"
	"maps"
	"sync"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
)

// cloud holds buckets, which enter their writes in the scene's journal.
type cloud struct {
	*dependent.External[*App, string]
	mu      sync.Mutex
	buckets map[string]dependent.Observed[string]
}

// external makes X the bucket that the App names with "X.name", holding its rev.
func (s *scene) external() *cloud {
	c := &cloud{buckets: map[string]dependent.Observed[string]{}}
	write := func(thing dependent.Thing, desired string) {
		s.record(thing.ID, false, func() bool { c.put(thing.ID, desired, thing.Mark); return true })
	}
	c.External = &dependent.External[*App, string]{
		When: switchOf("X"), Retain: retainOf("X"), Poll: -1,
		ID:      func(_ *Scope, app *App) (string, error) { return cmp.Or(app.Spec.Values["X.name"], "x"), nil },
		Desired: func(_ *Scope, app *App) (string, error) { return app.Spec.Values["rev"], nil },
		Observe: func(_ *Scope, _ *App, thing dependent.Thing) (*dependent.Observed[string], error) {
			if bucket, exists := c.all()[thing.ID]; exists {
				return &bucket, nil
			}
			return nil, nil
		},
		Create: func(_ *Scope, _ *App, thing dependent.Thing, desired string) error {
			if len(s.finalizers()) != 1 {
				s.T.Error("a bucket is created before the App has a finalizer")
			}
			write(thing, desired)
			return nil
		},
		Update: func(_ *Scope, _ *App, thing dependent.Thing, desired, _ string) error {
			write(thing, desired)
			return nil
		},
		Delete: func(_ *Scope, _ *App, thing dependent.Thing) error {
			c.mu.Lock()
			defer c.mu.Unlock()
			s.record(thing.ID, true, func() bool { delete(c.buckets, thing.ID); return true })
			return nil
		},
	}
	s.nodes["X"] = c.External
	return c
}

func (c *cloud) put(id, value, mark string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.buckets[id] = dependent.Observed[string]{Value: value, Mark: mark}
}

func (c *cloud) all() map[string]dependent.Observed[string] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.buckets)
}

func TestExternal(t *testing.T) {
	t.Parallel()
	bothWays(t, "it is created, updated and deleted in its place", "A>X>B", func(s *scene) {
		c := s.external()
		s.object("A").Retain, s.object("B").Retain = retainOf("A"), retainOf("B") // so that the finalizer removes them
		s.start()
		s.give("rev=1")
		s.then(outcome{Applied: "a b x", Exist: "a b", Order: "a<x<b"})
		s.start()
		s.then(outcome{Exist: "a b"})
		s.give("rev=2")
		s.then(outcome{Applied: "a b x", Exist: "a b"})
		equal(s, "the bucket", c.all()["x"].Value, "2")
		s.Delete(s.app)
		s.then(outcome{Deleted: "a b x", Released: true, Order: "b<x<a"})
	})

	underManager(t, "a poll repairs drift, and runs nothing else", "X; A", func(s *scene) {
		c := s.external()
		c.Poll = time.Second
		s.converge("rev=1")
		c.put("x", "edited", c.all()["x"].Mark)
		s.then(outcome{Applied: "x", Exist: "a"})
		s.wantCalls("A.Desired", 1)
		s.AwaitEvent(s.app, "DriftRepaired", `X: "x"`)
	})

	underManager(t, "a channel wakes it, and runs nothing else", "X; A", func(s *scene) {
		c, wake := s.external(), make(chan client.ObjectKey)
		c.Wake = wake
		s.converge("rev=1")
		s.then(outcome{Exist: "a"})
		c.put("x", "edited", c.all()["x"].Mark)
		s.then(outcome{Exist: "a"})
		wake <- client.ObjectKey{Namespace: s.Namespace, Name: "nobody"}
		wake <- client.ObjectKeyFromObject(s.app)
		s.then(outcome{Applied: "x", Exist: "a"})
		s.wantCalls("A.Desired", 1)
	})

	for mark, whose := range map[string]string{"": "it has no mark", "terraform": `it is marked "terraform"`} {
		bothWays(t, "someone else's is left alone/"+whose, "X", func(s *scene) {
			s.external().put("x", "theirs", mark)
			s.start()
			s.give("")
			s.then(outcome{States: "X=Failed", Message: `X: "x": it exists and is not ours: ` + whose})
			s.give("X=off")
			s.then(outcome{States: "X=Absent"})
		})
	}

	bothWays(t, "one that was replaced behind our back is not deleted", "X", func(s *scene) {
		c := s.external()
		s.converge("")
		c.put("x", "theirs", "terraform")
		s.Delete(s.app)
		s.then(outcome{Released: true})
	})

	bothWays(t, "a new ID prunes the old, after descendants and across a restart", "X>B", func(s *scene) {
		s.external()
		s.converge("")
		s.give("X.name=y B=fails")
		s.then(outcome{Applied: "y", Exist: "b", States: "B=Failed", Message: "B: broken"})
		s.start()
		s.give("B=")
		s.then(outcome{Deleted: "x", Exist: "b"})
		s.give("X=off X.name=z")
		s.then(outcome{Deleted: "b y", States: "X=Absent B=Absent", Order: "b<y"})
	})

	bothWays(t, "Retain keeps it from every removal, for the next primary", "X", func(s *scene) {
		s.external()
		s.converge("X=retained")
		s.give("X.name=y")
		s.then(outcome{Applied: "y"})
		s.give("X=retained,off")
		s.then(outcome{States: "X=Absent"})
		s.Delete(s.app)
		s.then(outcome{Released: true})
		s.forgetApp()
		s.give("")
		s.then(outcome{})
		s.Delete(s.app)
		s.then(outcome{Deleted: "x", Released: true})
	})

	bothWays(t, "it is kept above a retained dependent", "X>B", func(s *scene) {
		s.external()
		s.object("B").Retain = retainOf("B")
		s.converge("B=retained")
		s.Delete(s.app)
		s.then(outcome{Exist: "b", Released: true})
	})

	bothWays(t, "Delete reads its ancestors, also after a restart", "Login>X", func(s *scene) {
		c, login := s.external(), refTo("login")
		s.nodes["Login"] = login
		deleteBucket := c.Delete
		c.Delete = func(scope *Scope, app *App, thing dependent.Thing) error {
			equal(s, "the user", login.Get(scope).Data["user"], "admin")
			return deleteBucket(scope, app, thing)
		}
		s.Create(configMap(s.Namespace, "login", "user", "admin"))
		s.converge("")
		s.stop()
		s.Delete(s.app)
		s.start()
		s.then(outcome{Deleted: "x", Exist: "login", Released: true})
	})
}
