package workflow

import (
	"reflect"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
)

// retiredPrefix begins the names of the nodes for retired objects.
const retiredPrefix = "Retired "

// addRetired adds a node for each owned or retired kind, which removes the objects
// whose dependent has left the code.
func (c *construction[P]) addRetired() {
	parts := c.w.ownedParts()
	for _, kind := range c.w.retired {
		prototype := kinds.Empty(kind)
		prototype.GetObjectKind().SetGroupVersionKind(kind.GetObjectKind().GroupVersionKind())
		parts = append(parts, pass.Part{Prototype: prototype})
	}
	seen := map[[2]any]bool{}
	for _, part := range parts {
		if key := [2]any{reflect.TypeOf(part.Prototype), part.Prototype.GetObjectKind().GroupVersionKind()}; !seen[key] {
			seen[key] = true
			n := c.addNode(engine.Node{Name: retiredPrefix + kindName(part.Prototype), Role: engine.Retired, Group: engine.NoGroup})
			n.Parts = []pass.Part{{Prototype: part.Prototype, Source: part.Source, Owns: true}}
			n.BindRetired()
		}
	}
	if c.w.hasMixed() || len(c.w.retiredNames) > 0 {
		n := c.addNode(engine.Node{Name: retiredPrefix + "manifests", Role: engine.Retired, Group: engine.NoGroup})
		n.Mixed = &pass.Mixed{}
		n.BindRetired()
	}
}
