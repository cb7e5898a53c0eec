package pass

import (
	"github.com/espalier/espalier/internal/engine"
)

// world is a pass as its engine sees it.
type world Pass

func (w *world) Look(node int)             { w.Objects.Look(node) }
func (w *world) Rivals(node int) []int     { return w.Objects.Rivals(node) }
func (w *world) Stopped() error            { return w.Primary.Stopped() }
func (w *world) InputsLost() (bool, error) { return w.Primary.NamespaceTerminating() }
func (w *world) Hide(text string) string   { return w.Objects.Hide(text) }

func (w *world) Sight(node int) (sight engine.Sight) {
	sight.Hash, sight.Count, sight.Unavailable = w.Objects.Sum(node)
	n := (*Pass)(w).node(node)
	if n.Opaque || n.WritesPrimary() {
		name := w.Engine.At(node).Name
		sight.Hash, sight.Stored = sight.Hash+w.Primary.EntryHash(name), n.Member && w.Primary.HasEntry(name)
	}
	if n.Each != nil {
		sight.Unavailable = (*Pass)(w).unreadableIn(node) != nil
	}
	return sight
}

func (w *world) StoresSurplus(node int) bool {
	return len(w.Primary.ThingsOf(w.Engine.At(node).Name)) > 1
}

func (w *world) WasOverdue(node int) bool {
	n, first := w.Engine.At(node), w.Primary.First()
	return w.runner.Announcer.ShowsOverdue(w.Primary.Status(first), first.GetGeneration(), n.Name, n.WaitTimeout)
}
