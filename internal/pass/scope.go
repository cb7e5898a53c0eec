package pass

import (
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/primary"
	"github.com/espalier/espalier/internal/report"
)

// Scope is one call of a dependent's method, with the pass that it is part of.
type Scope struct {
	*engine.Run
	Pass *Pass
	// State is the dependent's entry on the primary.
	State primary.Entry

	node   *Node
	handle Handle
	sawAt  primary.Moment
	users  []user // of its state and its parts

	retain                 sync.Once
	retained, retainStated bool
	retainErr              error

	// These are guarded by the run's lock.
	current     []client.Object
	currentOf   any // the dependent
	readCurrent bool
	written     bool
	reading     bool // Read has been called
}

// Handle is a scope with no exported field, for dependent.Scope to be defined as.
type Handle struct {
	scope  *Scope
	chosen engine.Choice
}

// Scope returns the scope behind the handle.
func (h *Handle) Scope() *Scope { return h.scope }

// Handle returns the scope's handle.
func (s *Scope) Handle() *Handle { return &s.handle }

func scopeOf(r *engine.Run) *Scope {
	p := (*Pass)(r.World().(*world))
	s := &Scope{Run: r, Pass: p, node: p.node(r.Node()), State: primary.Entry{Session: &p.Primary, Name: r.Name}}
	s.handle.scope = s
	return s
}

// IsMember reports whether the dependent is in an Each.
func (s *Scope) IsMember() bool { return s.node.Member }

// Mode says how the pass reaches the cluster.
func (s *Scope) Mode() cluster.Mode { return s.Pass.Primary.Cluster.Mode() }

// Retained is the run's, asked at most once.
func (s *Scope) Retained() (retained, stated bool, err error) {
	s.retain.Do(func() { s.retained, s.retainStated, s.retainErr = s.Run.Retained() })
	return s.retained, s.retainStated, s.retainErr
}

// Saw notes that the dependent has just seen something that it may act on.
func (s *Scope) Saw() { s.sawAt = s.Pass.Primary.Now() }

// Confirm checks that the primary, read live since then, is still what the pass ran for.
func (s *Scope) Confirm() error {
	return s.Pass.Primary.Confirm(max(s.sawAt, s.Pass.Objects.SeenAt(s.Node())))
}

// Change calls a function of the author's that changes the world, and may take its time over that.
func (s *Scope) Change(name string, fn func() error) error {
	if err := s.Pass.Primary.Stopped(); err != nil {
		return err
	}
	defer s.Pass.Primary.TimePassed()
	return engine.Do(s.Run, name, fn)
}

// user is the dependent, inside the node's, that has used a part in this scope.
type user struct {
	part      int
	dependent any
}

// theState takes the place of a part for the user of the state.
const theState = objects.AllKinds - 1

// UseState ends the function being called if another dependent has used the state.
func (s *Scope) UseState(dependent any) {
	if s.use(theState, dependent); !s.node.Stateful {
		s.Interrupt(report.Terminal("it uses a State, so its Traits must set Stateful"))
	}
}

// MayChange says why the method that is running must change nothing, if it must not.
func (s *Scope) MayChange() error {
	s.Lock()() // an abandoned function must not act for a pass that has moved on
	if s.node.ReadOnly || s.Peeking() || s.Held() {
		return report.Terminal("it makes a change in Inspect, or although it is ReadOnly")
	}
	return nil
}

// Finalize puts the workflow's finalizer on the primary.
func (s *Scope) Finalize() error {
	if !s.node.Finalizes {
		return report.Terminal("it calls Finalize, so its Traits must set Finalizes")
	}
	if err := s.MayChange(); err != nil {
		return err
	}
	return s.Pass.Primary.Finalize()
}

func (s *Scope) use(part int, dependent any) {
	s.Lock()() // an abandoned function must not use a pass that has moved on
	for _, u := range s.users {
		if u.part == part && u.dependent != dependent {
			s.NoLeftovers()
			s.Interrupt(report.Terminal("it %v", errTwoInOne))
		} else if u.part == part {
			return
		}
	}
	s.users = append(s.users, user{part, dependent})
}

// Read returns the name of another dependent, and its value if it has one.
func (h *Handle) Read(dependent any) (name string, value any, found bool) {
	s := h.scope
	name, value, found = s.Read(dependent, h.chosen)
	if part, is := value.(wantedObjects); is {
		node, _ := s.Pass.Engine.Named(name)
		value = s.Pass.wanted(node, part)
	}
	if found {
		value = engine.Share(s.Run, "the value of "+name, value)
	}
	return name, value, found
}
