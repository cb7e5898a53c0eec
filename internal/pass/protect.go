package pass

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/objects"
)

// Protection does not wait for its turn. The primary has its finalizer while anything needs it, and the
// objects of a dependent that cannot run still lose an owner reference that they must not have.

// needsFinalizer reports whether the finalizer is missing, although something exists that needs it.
func (p *Pass) needsFinalizer() bool {
	if due := p.Primary.FinalizerDue(); due || p.Primary.Finalized() {
		return due
	}
	for i, n := range p.nodes() {
		if n.FinalizesFirst && p.memory.hadFinalizer && p.Engine.MayExist(i) {
			return true
		}
		p.Objects.Look(i)
	}
	return len(p.Primary.Things())+len(p.Primary.Patched()) > 0 || p.Objects.NeedFinalizer()
}

// idleKindNeedsFinalizer is for a kind of the author's that did not get to run after a restart,
// and so has not put the finalizer back itself. Only its Inspect can tell whether it exists.
func (p *Pass) idleKindNeedsFinalizer() bool {
	for i, n := range p.nodes() {
		if n.FinalizesFirst && !p.Primary.Finalized() && p.Engine.Untended(i) {
			if handled, _ := p.reported(); handled && p.Engine.SeemsToExist(i) {
				return true
			}
		}
	}
	return false
}

// reported says whether the primary's status shows an earlier pass, and a ready one for this generation.
func (p *Pass) reported() (handled, ready bool) {
	first := p.Primary.First()
	condition := p.runner.Announcer.Ready(p.Primary.Status(first))
	return condition != nil, condition["status"] == string(metav1.ConditionTrue) && condition["observedGeneration"] == first.GetGeneration()
}

func (p *Pass) showedUnsettled(dependent string) bool {
	return p.runner.Announcer.ShowsUnsettled(p.Primary.Status(p.Primary.First()), dependent)
}

// protectEarly comes before the walk, in which a slow ancestor could keep a node waiting.
func (p *Pass) protectEarly() {
	for i, n := range p.nodes() {
		if len(n.Edges) == 0 || p.Engine.Off(i) {
			continue
		}
		if _, urgently := p.Objects.Exposed(i); urgently && p.Primary.Stopped() == nil {
			p.Engine.Aside(i, protect, false)
		}
	}
}

// protectRest comes after it, for the objects that it has neither written nor removed.
func (p *Pass) protectRest() {
	for i := range p.nodes() {
		if !p.Engine.Untended(i) {
			continue
		}
		if _, count, _ := p.Objects.Sum(i); count == 0 && !p.Engine.AllFrozen() {
			continue // pruning has looked at the retired ones
		}
		if maybe, _ := p.Objects.Exposed(i); maybe && p.Primary.Stopped() == nil {
			p.Engine.Aside(i, protect, true)
		}
	}
}

func protect(r *engine.Run) error { return scopeOf(r).doAll(objects.Protect) }
