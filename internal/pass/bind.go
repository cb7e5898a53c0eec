package pass

import (
	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/report"
)

// Methods are those of one dependent.
type Methods struct{ Converge, Inspect, Remove Method }

// Bind gives a node its methods. A kind that has declared traits sees to its own deadlines and dry
// runs; inner are its methods. outer are those of any other kind, be it built around that one or not.
func (n *Node) Bind(traits Traits, inner, outer *Methods) {
	n.Self, n.Stateful, n.Finalizes = traits.Self, traits.Stateful, traits.Finalizes || n.FinalizesFirst
	n.ReadOnly, n.Container, n.Pruning, n.Opaque = traits.ReadOnly, traits.Container, traits.Pruning, outer != nil
	n.TakeOver, n.Mixed, n.RetainsSome = traits.TakeOver, traits.Mixed, traits.Mixed != nil && traits.Mixed.Retain != nil
	methods, exists := Methods{}, traits.Exists
	if inner != nil {
		methods = Methods{inner.Converge, inner.Inspect, unlessRetained(inner.Remove, exists)}
	}
	if outer != nil && inner != nil {
		methods = guardWrapper(*outer, methods, traits.ReadOnly)
	} else if outer != nil {
		methods, exists = guard(*outer)
	}

	n.Converge, n.Inspect, n.Remove = methods.Converge.bound(), methods.Inspect.bound(), onceSure(methods.Remove).bound()
	n.Prune, n.FindSurplus, n.Judge = traits.Prune.bound(), traits.FindSurplus.bound(), traits.Judge.bound()
	if exists != nil {
		n.Exists = func(r *engine.Run) (bool, error) { return exists(scopeOf(r)) }
	}
	if n.FinalizesFirst {
		n.Converge = Method(func(s *Scope) error {
			if err := s.Pass.Primary.Finalize(); err != nil {
				return err
			}
			return methods.Converge(s)
		}).bound()
	}
}

// BindRetired gives its method to a node for the objects whose dependent has left the code.
func (n *Node) BindRetired() {
	n.Remove = onceSure(func(s *Scope) error { return s.doAll(objects.Remove) }).bound()
}

func (m Method) bound() engine.Method {
	if m == nil {
		return nil
	}
	return func(r *engine.Run) error { return m(scopeOf(r)) }
}

// onceSure keeps Remove from what may have been orphaned. Objects that cannot be read are safe, and have more to say.
func onceSure(remove Method) Method {
	if remove == nil {
		return nil
	}
	return func(s *Scope) error {
		if _, _, unreadable := s.Pass.Objects.Sum(s.Node()); s.Pass.unsure != nil && (!unreadable || s.node.Opaque || s.node.Stateful) {
			return s.Pass.unsure
		}
		return remove(s)
	}
}

// unlessRetained keeps Remove from what is retained. The objects of its parts have that recorded on them.
func unlessRetained(remove Method, exists func(*Scope) (bool, error)) Method {
	return func(s *Scope) error {
		s.unwatch()
		retained, _, err := s.Retained()
		if !retained && err == nil {
			return remove(s)
		}
		if mayExist(s, exists) {
			if err != nil {
				return err
			}
			s.Explain("retained")
		}
		return s.doAll(objects.Remove)
	}
}

func mayExist(s *Scope, exists func(*Scope) (bool, error)) bool {
	if exists == nil {
		return true
	}
	some, err := exists(s)
	return some || err != nil
}

func bounded(name string, method Method) Method {
	return func(s *Scope) error { return engine.Do(s.Run, name, func() error { return method(s) }) }
}

// guardedRemove comes last in the Remove of a kind that has declared no traits of its own. That is called even if there
// is nothing to remove. If all signs say so the primary is not read first, which keeps creation cheap and a restart silent.
func guardedRemove(s *Scope, remove Method) error {
	past := s.Past()
	nothing := past.Removed
	if !past.Ran && !s.Pass.Primary.Deleting {
		handled, ready := s.Pass.reported()
		nothing = ready || !handled
	}
	if !nothing || s.HasObjects() {
		if err := s.Confirm(); err != nil {
			return err
		}
	}
	return s.Change("Remove", func() error { return remove(s) })
}

// guard gives a plain kind what the others see to themselves: deadlines, Retain, and dry runs that change nothing.
func guard(kind Methods) (guarded Methods, exists func(*Scope) (bool, error)) {
	inspect := bounded("Inspect", kind.Inspect)
	guarded.Inspect = func(s *Scope) error {
		if s.Mode() == cluster.Offline {
			return s.Unknowable("only a pass can inspect it")
		}
		return inspect(s)
	}
	guarded.Converge = func(s *Scope) error {
		if err := awaitTurn(s, guarded.Inspect); err != nil {
			return err
		}
		if s.Mode().Writes() {
			return s.Change("Converge", func() error { return kind.Converge(s) })
		}
		err := guarded.Inspect(s)
		s.Unknown = err != nil
		return err
	}
	exists = func(s *Scope) (bool, error) {
		err := guarded.Inspect(s)
		if report.AsWait(err) != nil {
			return s.Provided(), nil
		}
		return err == nil, err
	}
	guarded.Remove = func(s *Scope) error {
		s.unwatch()
		if retained, _, err := s.Retained(); retained || err != nil {
			return err
		}
		if s.Gated() && !s.Past().Removed && mayExist(s, exists) {
			if admitted, err := s.Admit(nil); !admitted {
				return err
			}
		}
		if !s.Mode().Writes() {
			return s.Unknowable("only its Remove can tell whether it has gone")
		}
		return guardedRemove(s, kind.Remove)
	}
	return guarded, exists
}

// awaitTurn comes before the Converge of a plain kind, which does not say what it would change. As in a plan, that is
// taken to be nothing if Inspect finds it ready. A run for the same inputs as the last is a repair, or goes on with a change.
func awaitTurn(s *Scope, inspect Method) error {
	if !s.Gated() || s.Unchanged() {
		return nil
	}
	found := inspect(s)
	var err error
	switch {
	case found == nil:
	case report.AsWait(found) != nil && !s.Provided():
		err = s.AdmitAtOnce()
	default:
		// Inspect cannot tell an outdated thing from a broken one, but the last word on it can.
		_, err = s.Admit(func() error {
			if past := s.Past(); past.Settled || !past.Ran && !s.Pass.showedUnsettled(s.Name) {
				return nil
			}
			return found
		})
	}
	if err == nil {
		s.Retract()
	}
	return err
}

// guardWrapper is guard for a kind that has another inside. Any method may be
// overridden, so wherever nothing may change, the inner kind's runs in its place.
func guardWrapper(outer, inner Methods, readOnly bool) Methods {
	converge, inspect := bounded("Converge", outer.Converge), bounded("Inspect", outer.Inspect)
	return Methods{
		Inspect: inspect,
		Converge: func(s *Scope) error {
			switch {
			case readOnly && (!s.Mode().Writes() || s.Held()):
				return inspect(s)
			case s.Mode().Writes():
				return converge(s)
			}
			if err := inner.Converge(s); err != nil {
				return err
			}
			return inspect(s) // for a value of the author's own
		},
		Remove: func(s *Scope) error {
			if !s.node.Stateful && s.Pass.Objects.NotServed(s.Node()) {
				return nil
			}
			if retained, _, err := s.Retained(); retained || err != nil || !s.Mode().Writes() || s.Held() {
				return inner.Remove(s)
			}
			s.unwatch()
			return guardedRemove(s, outer.Remove)
		},
	}
}
