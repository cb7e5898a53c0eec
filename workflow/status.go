package workflow

import (
	"cmp"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
)

// addConditions gives each group its condition.
func (c *construction[P]) addConditions() {
	conditions := &c.w.conditions
	conditions.CustomGeneration = c.w.customGeneration
	if conditions.Prefix = c.w.conditionPrefix; !plainName.MatchString(conditions.ReadyType()) {
		c.problem("its ConditionPrefix may have only letters and digits")
	}
	taken := map[string]bool{conditions.ReadyType(): true, conditions.StalledType(): true}
	for i, members := range c.members() {
		e := c.entries[i]
		if e.group == nil {
			continue
		}
		g := report.Group{
			Name: e.name, Members: map[string]bool{},
			Type: cmp.Or(c.groups[i].Condition, conditions.Prefix+strings.ReplaceAll(e.name, ".", "")+"Ready"),
		}
		if taken[g.Type] || !plainName.MatchString(g.Type) {
			c.problem("%s cannot have the condition %q, which is taken or malformed; set another Condition", e.name, g.Type)
		}
		taken[g.Type] = true
		for _, member := range members {
			g.Members[c.entries[member].name] = true
		}
		conditions.Groups = append(conditions.Groups, g)
	}
}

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
