package pass

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/internal/kinds"
)

// Provide gives descendants the node's value, and lets those that only use it
// start. They run again only if it differs from the last one.
func (s *Step) Provide(value any) {
	defer s.lock()()
	m, last := s.memo, s.before
	m.value, m.version, m.written, m.providesOwn = value, last.version, true, false
	if !last.written || !reflect.DeepEqual(value, last.value) {
		m.version = rand.Uint64() //nolint:gosec // it need only differ from earlier ones
	}
}

// ProvideObjects is [Step.Provide] for objects that the node does not own.
func (s *Step) ProvideObjects(objects []client.Object) {
	s.memo.value, s.memo.version, s.memo.written, s.memo.providesOwn = objects, HashVersions(0, objects...), true, false
}

// ProvideOwn is [Step.Provide] for the node's own objects that it wants. The
// memo keeps no copy of them.
func (s *Step) ProvideOwn() { s.memo.providesOwn, s.memo.written = true, true }

// Provided reports whether the step has provided a value.
func (s *Step) Provided() bool { return s.memo.written }

// Withhold takes back what the step has provided.
func (s *Step) Withhold() { s.memo.providesOwn, s.memo.written = false, false }

// Wanted returns those of the node's objects that are under its keys.
func (s *Step) Wanted() []client.Object {
	return slices.DeleteFunc(slices.Clone(s.own), func(obj client.Object) bool {
		return !hasKey(s.memo.keys, client.ObjectKeyFromObject(obj))
	})
}

func hasKey(keys []client.ObjectKey, key client.ObjectKey) bool {
	_, found := slices.BinarySearchFunc(keys, key, kinds.CompareKeys)
	return found
}

// visibleVersion changes whenever a descendant would read something else.
func (s *Step) visibleVersion() uint64 {
	switch {
	case s.off || s.State == Absent:
		return 0
	case !s.written:
		return HashText(s.Reason)
	}
	return s.memo.version + 2
}

// Read returns the value of another dependent, or nil if it has none. Objects
// come as a []client.Object. It interrupts the function that is being called if
// the dependent is not one that this step may read.
func (s *Step) Read(dependent any) (name string, value any) {
	s.lock()() // an abandoned function must not read a pass that has moved on
	p := s.pass
	i, known := p.byIdentity[dependent]
	switch {
	case !known:
		s.Interrupt(reconcile.TerminalError(fmt.Errorf(
			"it reads a %T that is not part of workflow %q; was it copied after it was added?", dependent, p.Managers[0])))
	case i == s.index:
		s.Interrupt(reconcile.TerminalError(errors.New("it reads itself; use Current for its own object")))
	case s.mode != hooking && !s.node.Ancestors.Has(i):
		s.Interrupt(reconcile.TerminalError(fmt.Errorf(
			"it reads %[1]s, which is not its ancestor; add dependsOn:%[1]q to %[2]s", p.nodes[i].Name, s.node.Name)))
	}

	from := &p.steps[i]
	forward := s.mode == converging || s.mode == holding
	if forward {
		s.noteRead(i)
	}
	switch {
	case (forward || s.mode == hooking) && (from.off || from.State == Absent):
	case (forward || s.mode == hooking) && from.written:
		value = from.value()
	case forward:
		// Only a path through an absent dependent, or a rendering, leads to one that is not written.
		s.Interrupt(&Wait{Reason: "waiting to read " + from.node.Name + ": " + from.Reason, Watched: true})
	default:
		value = s.readByPeeking(i)
	}

	if objects, are := value.([]client.Object); are {
		p.noteSecrets(objects...)
	}
	defer s.lock()()
	if p.audit != nil && value != nil {
		value = share(s, "the value of "+from.node.Name, value)
	}
	return from.node.Name, value
}

func (s *Step) noteRead(node int) {
	defer s.lock()()
	if i := int32(node); !slices.Contains(s.memo.reads, i) { //nolint:gosec // a graph has far fewer nodes
		s.memo.reads = append(s.memo.reads, i)
	}
}

func (s *Step) value() any {
	if s.memo.providesOwn {
		return s.Wanted()
	}
	return s.memo.value
}

// readByPeeking looks at a dependent that this pass has not converged.
func (s *Step) readByPeeking(node int) any {
	from := s.pass.peek(node)
	unlock := s.lock()
	s.unsettled = true
	switchedOff := s.pass.steps[node].switchedOff
	s.missing = s.missing || from.missing && !from.written && !switchedOff
	objects, are := from.value().([]client.Object)
	s.sawEmpty = s.sawEmpty || are && len(objects) == 0 && !switchedOff
	unlock()
	switch {
	case from.written:
		return from.value()
	case switchedOff && from.node.ReadOnly:
		// Its functions may rely on a part of the spec that is gone.
	case s.mode != hooking && from.State == Failed:
		s.Interrupt(fmt.Errorf("reading %s: %s", from.node.Name, from.Reason))
	case s.mode != hooking && from.State == Waiting && !from.missing:
		s.Interrupt(&Wait{Reason: "waiting to read " + from.node.Name + ": " + from.Reason})
	}
	return nil
}

// peek inspects a node at most once in a pass, apart from its own step.
func (p *Pass) peek(node int) *Step { return p.lookAside(node, false) }

type peek struct {
	node    int
	surplus bool
}

func (p *Pass) lookAside(node int, surplus bool) *Step {
	key := peek{node, surplus}
	p.mu.Lock()
	if p.peeks[key] == nil {
		if p.peeks == nil {
			p.peeks = map[peek]func() *Step{}
		}
		last, method := p.memory.memos[node], p.nodes[node].Inspect
		if p.walked {
			last = p.steps[node].memo
		}
		if surplus {
			method = p.nodes[node].FindSurplus
		}
		p.peeks[key] = sync.OnceValue(func() *Step {
			s := &Step{mode: peeking}
			s.init(p, node, last)
			s.look()
			s.run(method)
			return s
		})
	}
	once := p.peeks[key]
	p.mu.Unlock()
	return once()
}

// Missing notes that something which the step needs does not exist.
func (s *Step) Missing() {
	defer s.lock()()
	s.missing = true
}

// ShowCurrent sets what the node's Current returns.
func (s *Step) ShowCurrent(objects []client.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = objects
}

// SawCurrent reports whether the last call read the node's Current.
func (s *Step) SawCurrent() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sawOwn
}

// Current returns the node's own objects. dependent must be the node's.
func (s *Step) Current(dependent any) []client.Object {
	if i, known := s.pass.byIdentity[dependent]; !known || i != s.index {
		s.Interrupt(reconcile.TerminalError(errors.New("it calls Current on another dependent; use Get or Lookup")))
	}
	defer s.lock()()
	s.sawOwn = true
	if s.pass.audit != nil {
		return share(s, "its own object", s.current)
	}
	return s.current
}
