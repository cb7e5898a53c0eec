package pass

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/stamp"
)

// retriesWithoutInput takes 7 s with the default backoff.
const retriesWithoutInput = 2

// remove is the one way in which a node goes, whether it was switched off, has
// left the code or has lost its primary.
func remove(s *Step) error {
	if _, err := s.Store(); errors.Is(err, eventsource.ErrNotServed) {
		return nil
	} else if err == nil && s.pass.unsure != nil {
		return s.pass.unsure
	}
	err := s.node.Remove(s)
	if lacksInput := s.missing || s.sawEmpty && AsWait(err) == nil; err == nil || !s.pass.terminating || !lacksInput {
		return err
	}
	// Only a Get shows that the input was needed. Otherwise the trouble may pass.
	if s.broken == nil && !IsTerminal(err) && s.before.attempts < retriesWithoutInput {
		return err
	}

	// Nothing can bring an input back into a terminating namespace, and waiting
	// for it would keep that namespace for ever.
	name := s.pass.owner.Primary.Namespace
	if name == "" {
		return err
	}
	namespace := &metav1.PartialObjectMetadata{}
	namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	if readErr := s.pass.Hub.Live().Get(s.pass.ctx, client.ObjectKey{Name: name}, namespace); client.IgnoreNotFound(readErr) != nil {
		return fmt.Errorf("%s; reading the namespace: %w", reasonOf(err), readErr)
	}
	if namespace.DeletionTimestamp == nil {
		return err
	}
	s.Warn(LeftBehind, fmt.Sprintf("%s is left behind, because its namespace is terminating: %s", s.node.Name, reasonOf(err)))
	return nil
}

// holdRemoval leaves a node that is switched off but held as it is.
func holdRemoval(s *Step) error {
	if retained, _, err := s.Retained(); retained || err != nil {
		return err
	}
	if s.node.Exists != nil {
		if exists, err := s.node.Exists(s); !exists {
			return err
		}
	}
	return &Wait{Reason: "to be removed", Watched: true}
}

// cleanUp removes everything of a deleted primary, in reverse order, and then
// releases it. Without our finalizer there is nothing for us to do.
func (p *Pass) cleanUp() error {
	m := p.memory
	if m.noteOrphaning(p.first.object); p.hasFinalizer() && !m.orphaned.Load() {
		p.loadObjects()
	}
	if !p.hasFinalizer() || m.orphaned.Load() {
		for i := range p.steps {
			p.steps[i].State = Absent
		}
		return p.release()
	}

	p.decide() // only so that a removal knows which of its inputs are absent by choice
	for i := range p.steps {
		if s := &p.steps[i]; s.node.Role == Dependent || s.node.Role == Strays && p.storeOf[i] >= 0 {
			s.mode, s.off, s.held = removing, true, false
		}
	}
	p.reverse.Walk(visitor{p})
	for i := range p.steps {
		if s := &p.steps[i]; s.mode == removing && s.State != Absent {
			return nil
		}
	}
	err := p.release()
	if p.released {
		p.warnOfUnknownThings()
	}
	return err
}

// loadObjects lists a deleted primary's objects: a cache miss is no ground to release a finalizer on.
func (p *Pass) loadObjects() {
	m := p.memory
	p.syncStores()
	first := !m.loaded.Load()
	for i, store := range p.stores {
		if first && p.Hub.Watches() && (p.storeErrs == nil || p.storeErrs[i] == nil) {
			p.failStore(i, store.Load(p.ctx, p.owner.Primary))
		}
	}
	m.loaded.Store(!p.mayLackObjects())
	for i := range p.steps {
		p.steps[i].look()
	}
	switch {
	case !first || p.ownsByReference():
	case p.looksOrphaned():
		m.orphaned.Store(true)
		p.warn("Orphaned", LeftBehind, "every dependent is left behind, because the objects have lost "+
			"their owner references, as in a deletion with --cascade=orphan")
	case p.mayLackObjects():
		cause := p.storeErrs[slices.IndexFunc(p.storeErrs, hidesObjects)]
		p.unsure = fmt.Errorf("it stays until the primary's objects show whether they are orphaned: %w", cause)
	}
}

// looksOrphaned recognises a deletion with --cascade=orphan that no operator saw, by its one trace: no
// object has the owner reference that this build gives it. But an earlier build may have given none,
// which a digest can tell. If none can, it is safer to leave things behind than to delete them.
func (p *Pass) looksOrphaned() bool {
	var bare, bareFromTheStart bool
	for i := range p.steps {
		s, gvk := &p.steps[i], p.kindOf(i).WithVersion("")
		for _, obj := range s.own {
			record, recorded := stamp.Read(obj, gvk.Kind)
			if s.Stray() || !s.Collected(obj.GetNamespace()) || !recorded || record.Retain || record.Primary.UID != p.owner.Primary.UID {
				continue
			}
			store := p.stores[p.storeOf[i]]
			if bare = true; len(obj.GetManagedFields()) == 0 {
				if obj, _ = store.Read(p.ctx, client.ObjectKeyFromObject(obj)); obj == nil {
					continue
				}
			}
			if apply.WasAppliedWith(obj, store.GVK(), record.Workflow, p.owner.Reference()) {
				return true
			}
			bareFromTheStart = bareFromTheStart || apply.WasAppliedWith(obj, store.GVK(), record.Workflow)
		}
	}
	return bare && !bareFromTheStart
}

// ownsByReference reports whether some object has our owner reference, and so is not orphaned.
func (p *Pass) ownsByReference() bool {
	for i := range p.steps {
		if slices.ContainsFunc(p.steps[i].own, p.collectable) {
			return true
		}
	}
	return false
}

func (p *Pass) collectable(obj client.Object) bool { return p.owner.Primary.Collectable(obj) }
