package pass

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/report"
)

// Functions are the author's, for the objects of one part. All but Desired may be nil.
type Functions struct {
	objects.Policy
	Self                any // the dependent that they belong to
	Desired             func(*Scope) ([]client.Object, error)
	Ready, BeforeRemove func(*Scope, client.Object) error
	Optional            func(primary client.Object) bool
	InitialOnly         func(primary client.Object) []string
	// PerObject takes the place of Optional and InitialOnly in a mixed node.
	PerObject *PerObject
}

// wantedObjects is the value of a dependent whose objects are in the view of its part of that number. A memo keeps no copy of them.
type wantedObjects int

// Part finds the node's part for which is says yes.
func (s *Scope) Part(is func(*Part) bool) (part int, found bool) {
	first, _ := s.Pass.Objects.PartsOf(s.Node())
	for i := range s.node.Parts {
		if is(&s.node.Parts[i]) {
			return first + i, true
		}
	}
	return 0, false
}

// isInner reports whether a part's objects are not the dependent's value.
func (s *Scope) isInner(part int) bool {
	if part == objects.AllKinds {
		return s.node.Mixed.Inner
	}
	first, _ := s.Pass.Objects.PartsOf(s.Node())
	return s.node.Parts[part-first].Inner
}

// wanted returns what a node's value of that type stands for.
func (p *Pass) wanted(node int, part wantedObjects) []client.Object {
	if part == objects.AllKinds {
		return p.Objects.AllWanted(node)
	}
	first, _ := p.Objects.PartsOf(node)
	return p.Objects.Wanted(first + int(part))
}

// HasObjects reports whether the node owns any object.
func (s *Scope) HasObjects() bool {
	_, count, _ := s.Pass.Objects.Sum(s.Node())
	return count > 0
}

// Do hands an operation on one part to package objects, and its result to the engine.
// writer is the dependent that asks, if the operation may change anything.
func (s *Scope) Do(op objects.Operation, part int, writer any, fns *Functions) error {
	s.Lock()() // an abandoned function must not use a pass that has moved on
	if writer != nil {
		s.use(part, writer)
	}
	req := &objects.Request{
		Context: s.BaseContext(),
		Part:    part, Node: s.Node(), Policy: fns.Policy, State: &s.State, Peek: s.Peeking(), Earlier: s.Preparing(), Held: s.Held(), SeesRemovals: fns.BeforeRemove != nil, Retries: s.Past().Retries,
		Rivals: s.Rivals(), Gate: s.Run, Retained: s.Retained, Optional: s.Ask("Optional", fns.Optional),
		Desired:      func(current []client.Object) (objects.Desire, error) { return s.desire(fns, current) },
		BeforeRemove: func(obj client.Object) error { return s.beforeRemove(fns, obj) },
	}
	if s.node.Opaque {
		req.Since = s.Pass.Primary.Now() // the author's method may have taken its time
	}
	if fns.PerObject != nil {
		req.Deciders = s.deciders(fns.PerObject)
	}
	if fns.Ready != nil {
		req.Ready = func(obj client.Object) error { return s.Judge(obj, fns.Ready) }
	}
	req.Repeats, req.Unstable = s.Repeats()
	result := &objects.Result{}
	defer s.take(part, fns.Self, result)
	return s.Unbounded(func() error { return s.Pass.Objects.Do(op, req, result) })
}

// doAll is Do for every part that owns objects, with none of the author's functions but Retain.
func (s *Scope) doAll(op objects.Operation) error {
	var errs []error
	first, _ := s.Pass.Objects.PartsOf(s.Node())
	for i, part := range s.node.Parts {
		if part.Owns {
			errs = append(errs, s.Do(op, first+i, nil, &Functions{Policy: part.Policy}))
		}
	}
	if mixed := s.node.Mixed; mixed != nil {
		errs = append(errs, s.Do(op, objects.AllKinds, nil, &Functions{Policy: mixed.Policy, PerObject: &PerObject{Retain: mixed.Retain}}))
	}
	return report.Summarize(errs)
}

// unwatch ends the watches of a dependent that is being removed.
func (s *Scope) unwatch() {
	s.Pass.Objects.Unread(s.Name)
	first, _ := s.Pass.Objects.PartsOf(s.Node())
	for i, part := range s.node.Parts {
		if !part.Owns {
			s.Pass.Objects.Unwatch(first + i)
		}
	}
}

// Ask guards a question about the primary, which may be nil.
func (s *Scope) Ask(name string, question func(client.Object) bool) func() (bool, error) {
	if question == nil {
		return nil
	}
	return func() (bool, error) {
		return engine.Call(s.Run, name, func() (bool, error) { return question(s.Primary()), nil })
	}
}

// Judge calls the author's Ready for a watched object.
func (s *Scope) Judge(obj client.Object, ready func(*Scope, client.Object) error) error {
	return s.Watched(engine.Do(s.Run, "Ready", func() error { return ready(s, engine.Share(s.Run, "its object", obj)) }))
}

func (s *Scope) desire(fns *Functions, current []client.Object) (d objects.Desire, err error) {
	unlock := s.Lock()
	s.current, s.currentOf, s.readCurrent, s.written = current, fns.Self, false, false
	unlock()
	if d.Objects, err = engine.Call(s.Run, "Desired", func() ([]client.Object, error) { return fns.Desired(s) }); err != nil {
		return d, err
	}
	d.ReadCurrent = s.readCurrent
	d.SameKnownCause, d.SameCause = s.SameCause()
	if fns.InitialOnly != nil {
		d.InitialOnly, err = engine.Call(s.Run, "InitialOnly", func() ([]string, error) { return fns.InitialOnly(s.Primary()), nil })
	}
	return d, err
}

// Current returns the objects that Desired may build on, or that the last operation on a part has
// left. dependent must be the one whose Desired or part that is.
func (s *Scope) Current(dependent any) []client.Object {
	unlock := s.Lock()
	current, of := s.current, s.currentOf
	s.readCurrent = true
	unlock()
	if !s.Is(dependent) && of != dependent {
		if !slices.ContainsFunc(s.users, func(u user) bool { return u.dependent == dependent }) {
			s.Interrupt(report.Terminal("it calls Current on another dependent; use Get or Lookup"))
		}
		return nil
	}
	return engine.Share(s.Run, "its own object", current)
}

// Written reports whether the last operation on a part has written all its objects.
func (s *Scope) Written() bool {
	defer s.Lock()()
	return s.written
}

func (s *Scope) beforeRemove(fns *Functions, obj client.Object) error {
	if err := s.AwaitDescendants(); err != nil || fns.BeforeRemove == nil {
		return err
	}
	if !s.Mode().Writes() {
		return s.Unknowable("it would be deleted once its BeforeRemove allows")
	}
	return s.Change("BeforeRemove", func() error { return fns.BeforeRemove(s, engine.Share(s.Run, "its object", obj)) })
}

// take tells the engine what has been done for a part.
func (s *Scope) take(part int, dependent any, result *objects.Result) {
	s.Changes, s.MatchHits = append(s.Changes, result.Changes...), s.MatchHits+result.MatchHits
	if len(result.Rendered) > 0 { // in place of what an earlier operation on the part has rendered
		again := func(obj *unstructured.Unstructured) bool {
			return part == objects.AllKinds || obj.GroupVersionKind() == result.Rendered[0].GroupVersionKind()
		}
		s.Desired = append(slices.DeleteFunc(s.Desired, again), result.Rendered...)
	}
	for _, warning := range result.Warnings {
		s.Pass.Engine.Warn(warning)
	}
	if result.Listed {
		s.Leftovers(result.Leftovers)
	}
	if result.Retained {
		s.Explain("retained")
	}
	if result.Left != "" {
		s.LeaveBehind(result.Left)
	}
	if result.Unwatched {
		s.Unwatched()
	}
	if result.Unsettled {
		s.Unsettled()
	}
	if s.Unknown = s.Unknown || result.Unknown; result.NewKinds {
		s.Void()
	}
	if !result.ReapplyAt.IsZero() {
		s.RecheckRoutinely(result.ReapplyAt)
	}
	if s.Abandoned() {
		return
	}
	if result.Missing {
		s.Missing()
	}
	if result.RecheckAfter > 0 {
		s.RecheckAfter(result.RecheckAfter)
	}
	value := wantedObjects(part)
	if first, _ := s.Pass.Objects.PartsOf(s.Node()); part != objects.AllKinds {
		value = wantedObjects(part - first)
	}
	switch {
	case !result.Written:
	case s.isInner(part):
		left := result.Objects
		if left == nil {
			left = s.Pass.wanted(s.Node(), value)
		}
		defer s.Lock()()
		s.current, s.currentOf, s.written = left, dependent, true
	case result.Objects != nil:
		s.ProvideVersion(result.Objects, result.Version)
	default:
		s.ProvideVersion(value, result.Version)
	}
}
