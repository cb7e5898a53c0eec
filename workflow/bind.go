package workflow

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/internal/pass"
)

// bind makes a dependent's methods those of its node.
func bind[P client.Object](n *pass.Node, d dependent.Dependent[P], finalize bool) {
	setMethods(n, d)
	n.Custom, n.FinalizesFirst = n.Self != any(d), finalize
	if builtIn, wraps := n.Self.(dependent.Dependent[P]); !wraps {
		guard(n)
	} else if n.Custom {
		var inner pass.Node
		setMethods(&inner, builtIn)
		guardWrapper(n, &inner)
	}
	if converge := n.Converge; finalize {
		n.Converge = func(s *pass.Step) error {
			if err := s.Finalize(); err != nil {
				return err
			}
			return converge(s)
		}
	}
}

func setMethods[P client.Object](n *pass.Node, d dependent.Dependent[P]) {
	method := func(fn func(*dependent.Scope, P) error) func(*pass.Step) error {
		return func(s *pass.Step) error { return fn((*dependent.Scope)(s.Handle()), s.Primary().(P)) }
	}
	n.Converge, n.Inspect, n.Remove = method(d.Converge), method(d.Inspect), method(d.Remove)
}

func bounded(name string, method func(*pass.Step) error) func(*pass.Step) error {
	return func(s *pass.Step) error { return pass.Do(s, name, func() error { return method(s) }) }
}

func act(s *pass.Step, name string, method func(*pass.Step) error) error {
	return pass.Act(s, name, func() error { return method(s) })
}

// guard gives a kind of the author's what the built-in ones see to themselves:
// deadlines, Retain, and previews that change nothing.
func guard(n *pass.Node) {
	converge, inspect, remove := n.Converge, bounded("Inspect", n.Inspect), n.Remove
	n.Inspect = func(s *pass.Step) error {
		if s.Preview() == pass.Render {
			return s.Unknowable("only a pass can inspect it")
		}
		return inspect(s)
	}
	guardedInspect := n.Inspect
	n.Exists = func(s *pass.Step) (bool, error) {
		err := guardedInspect(s)
		if pass.AsWait(err) != nil {
			return s.Provided(), nil
		}
		return err == nil, err
	}
	n.Converge = func(s *pass.Step) error {
		if s.Preview() == pass.Real {
			return act(s, "Converge", converge)
		}
		err := guardedInspect(s)
		s.Unknown = err != nil
		return err
	}
	n.Remove = func(s *pass.Step) error {
		if retained, _, err := s.Retained(); retained || err != nil {
			return err
		}
		if s.Preview() != pass.Real {
			return s.Unknowable("only its Remove can tell whether it has gone")
		}
		if err := s.ConfirmRemoval(); err != nil {
			return err
		}
		return act(s, "Remove", remove)
	}
}

// guardWrapper is guard for a kind of the author's that has a built-in one inside. Any method may
// be overridden, so wherever nothing may change, the built-in kind's runs in its place.
func guardWrapper(n, inner *pass.Node) {
	converge, inspect, remove := bounded("Converge", n.Converge), bounded("Inspect", n.Inspect), n.Remove
	n.Inspect = inspect
	n.Converge = func(s *pass.Step) error {
		switch {
		case n.ReadOnly && (s.Preview() != pass.Real || s.Held()):
			return inspect(s)
		case s.Preview() == pass.Real:
			return converge(s)
		}
		err := inner.Converge(s)
		if err == nil {
			err = inspect(s) // for a value of the author's own
		}
		return err
	}
	n.Remove = func(s *pass.Step) error {
		retained, _, err := s.Retained()
		if err != nil {
			return err
		}
		if retained || s.Preview() != pass.Real || s.Held() {
			return inner.Remove(s)
		}
		if err := s.ConfirmRemoval(); err != nil {
			return err
		}
		return act(s, "Remove", remove)
	}
}
