package pass

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/espalier/espalier/internal/report"
)

// cleanUp removes everything of a deleted primary, and then releases it.
// Without our finalizer there is nothing for us to do.
func (p *Pass) cleanUp() (err error) {
	if !p.Primary.Finalized() || p.Primary.Orphaned() || p.loadAndLookOrphaned() {
		p.Engine.RemoveNothing()
		p.Released, err = p.Primary.Release()
		return err
	}
	p.takeOver()
	p.Engine.Decide() // only so that a removal knows which of its inputs are absent by choice
	if !p.Engine.Prepared() {
		p.Engine.Converge() // everything is held, so this only says why
	} else if p.Engine.RemoveAll() {
		if p.Released, err = p.Primary.Release(); p.Released {
			p.warnOfUnknownThings()
			p.warnOfLateTakeover()
		}
	}
	return err
}

// loadAndLookOrphaned lists the objects live, once: a cache miss is no ground to release a finalizer on.
func (p *Pass) loadAndLookOrphaned() (orphaned bool) {
	first := !p.memory.loaded
	p.Objects.Sync(first)
	p.expand()
	for node := range p.nodes() {
		p.Objects.Look(node)
	}
	if first {
		orphaned, p.unsure = p.Objects.LookOrphaned()
	}
	if orphaned {
		p.Primary.NoteOrphaned()
		p.Engine.Warn(report.Warning{Dependent: "Orphaned", Reason: report.LeftBehind, Message: "every dependent is left behind, " +
			"because the objects have lost their owner references, as in a deletion with --cascade=orphan"})
	}
	p.memory.loaded = !orphaned && p.Objects.Complete()
	return orphaned
}

// warnOfUnknownThings names the external things and the patches that no dependent of this build can remove.
func (p *Pass) warnOfUnknownThings() {
	left := map[string]string{}
	for name, ids := range p.Primary.Things() {
		left[name] = "this build has no such External: " + strings.Join(ids, ", ")
	}
	for name, patched := range p.Primary.Patched() {
		left[name] = "this build has no such Patch: its fields on " + patched.Kind + " " + strings.Join(slices.Sorted(maps.Keys(patched.Targets)), ", ")
	}
	for name, kinds := range p.Objects.UnknownKinds() {
		left[name] = "this build has no Manifests: what no owner reference leads to, among its objects of " + strings.Join(kinds, ", ") + ","
	}
	for _, name := range slices.Sorted(maps.Keys(left)) {
		if i, known := p.Engine.Named(name); known && p.node(i).Stateful && p.node(i).Finalizes || p.Objects.IsRetired(name) {
			continue
		}
		p.Engine.Warn(report.Warning{Dependent: name, Reason: report.LeftBehind, Message: fmt.Sprintf(
			"%s is left behind, because %s must be removed by hand", name, left[name])})
	}
}
