package pass

import (
	"errors"
	"reflect"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// errTwoInOne is for a kind of the author's with two built-in ones inside. They would
// share one name, and each would take the other's objects for its own leftovers.
var errTwoInOne = errors.New("has two dependents inside it that write; add each to the workflow, in a Group")

// Err says what is wrong with the built-in kinds that have been declared at the site.
func (s *Site) Err() error { return s.err }

// Declare sets the traits of the built-in kind that is, or is inside, the dependent.
func (s *Site) Declare(traits Traits) {
	if traits.ReadOnly && s.writer != nil {
		if traits.Prototype != nil && reflect.TypeOf(traits.Prototype) != reflect.TypeOf(s.traits.Prototype) {
			s.err = errors.New("has a reference and another dependent inside it; add each to the workflow, in a Group")
		}
		return
	}
	if !traits.ReadOnly {
		if s.writer != nil && s.writer != traits.Self {
			s.err = errTwoInOne
		}
		s.writer = traits.Self
	}
	s.traits = traits
}

// Enter begins a method of a built-in kind. If a method of the author's has called it, that
// one's deadline stands still until leave, since the built-in kind bounds its own calls.
// writer is the built-in dependent, if the method may change anything.
func (s *Step) Enter(writer any) (leave func()) {
	if !s.node.Custom {
		return func() {}
	}
	if writer != nil && s.writer != nil && s.writer != writer {
		s.memo.leftovers = false
		s.Interrupt(reconcile.TerminalError(errors.New("it " + errTwoInOne.Error())))
	}
	defer s.lock()()
	s.Saw() // the author's method may have taken its time
	if writer != nil {
		s.writer = writer
	}
	outer, began := s.deadline, time.Now()
	if outer == nil {
		return func() {}
	}
	s.deadline, outer.paused = nil, true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		outer.at, outer.paused, outer.ctx, outer.passedOn = outer.at.Add(time.Since(began)), false, nil, s.broken
		if !s.abandoned {
			s.deadline = outer
		}
	}
}
