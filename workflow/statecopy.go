package workflow

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
)

// checkStateField checks the option [StateInStatus].
func (c *construction[P]) checkStateField() {
	if c.w.stateField == nil {
		return
	}
	name := *c.w.stateField
	_, fits := c.w.primary.(runtime.Unstructured)
	if status, declared := kinds.Field(reflect.TypeFor[P](), "status"); declared {
		field, found := kinds.Field(status.Type, name)
		fits = found && field.Type.Kind() == reflect.String
	}
	if !fits || name == "" || name == "conditions" || name == "observedGeneration" {
		c.problem("its StateInStatus is %q, which must be the JSON name of a string field in the primary's status", name)
	}
}

// stateCopy returns what reads the copy of the state, or nil if the workflow keeps none.
func (w *Workflow[P]) stateCopy() func(client.Object) string {
	if w.stateField == nil {
		return nil
	}
	return func(primary client.Object) string {
		status, _ := w.statusOf(primary) // one that cannot be encoded has none
		text, _ := status[*w.stateField].(string)
		return text
	}
}

func (w *Workflow[P]) copyState(status map[string]any, p *pass.Pass) {
	if w.stateField == nil {
		return
	}
	if state := p.StateToCopy(); state != "" {
		status[*w.stateField] = state
	} else {
		delete(status, *w.stateField)
	}
}
