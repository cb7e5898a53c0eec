package workflow

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"unicode/utf8"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/pass"
)

// declare turns an entry into the node of the same index, without its edges.
func (c *construction[P]) declare(i int, e *entry[P]) {
	w := c.w
	n := c.addNode(engine.Node{Name: e.name, Group: e.parent})
	if _, taken := c.byName[e.name]; taken {
		c.problem("the name %q is used twice", e.name)
	}
	c.byName[e.name] = i
	if len(e.name) > maxNameBytes || !utf8.ValidString(e.name) {
		c.problem("the name %.40q must be UTF-8 of at most %d bytes", e.name, maxNameBytes)
	}
	var each string
	if around := c.eachAround(e); around != engine.NoGroup {
		n.Member, each = true, c.entries[around].name
	}
	if e.group != nil {
		if n.Role, c.groups[i] = engine.Group, *e.group; e.each != nil {
			c.declareEach(i, e, n)
		}
		n.When, n.Hold = untypedCondition(c.groups[i].When), untypedCondition(c.groups[i].Hold)
		return
	}
	if isNil(e.dependent) || reflect.TypeOf(e.dependent).Kind() != reflect.Pointer {
		c.problem("%s must be a pointer to a dependent, and not nil", e.name)
		return
	}

	site := pass.NewSite(w.managers(), e.name, each)
	declared, err := safeDeclare(e.dependent, (*dependent.Site)(site))
	traits, parts, siteErr := site.Declared()
	for _, err := range flatten([]error{err, siteErr}) {
		c.problem("%s %w", e.name, err)
	}
	if declared.Retain == nil && slices.ContainsFunc(parts, func(part pass.Part) bool { return part.NeedsRetain }) {
		c.problem("%s has a part that sets Retain, so it must set Retain itself", e.name)
	}
	n.Parts, n.FinalizesFirst = parts, declared.Finalize
	bind(n, traits, e.dependent)
	for _, identity := range []any{e.dependent, n.Self} {
		if first, taken := c.identities[identity]; taken && first != i {
			c.problem("%s is the same dependent as %s", e.name, w.graph.Nodes[first].Name)
			break
		} else if identity != nil {
			c.identities[identity] = i
		}
	}
	if n.Stateful && e.implicit {
		c.problem("%s stores state under its name, so it and any group around it must state that with a name tag", e.name)
	} else if n.Stateful && !plainName.MatchString(e.name) {
		c.problem("%q stores state under its name, which may have only letters, digits and inner '-', '_' or '.'", e.name)
	}
	c.configure(n, declared)
}

func safeDeclare[P client.Object](d dependent.Dependent[P], site *dependent.Site) (_ dependent.Declaration[P], err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panicked in Declare: %v", r)
		}
	}()
	return d.Declare(site)
}

func (c *construction[P]) configure(n *pass.Node, declared dependent.Declaration[P]) {
	if declared.Timeout < 0 || declared.WaitTimeout < 0 || declared.MaxConcurrentCalls < 0 {
		c.problem("%s has a negative Timeout, WaitTimeout or MaxConcurrentCalls", n.Name)
	}
	n.Volatile, n.WaitTimeout, n.MaxConcurrentCalls = declared.Volatile, declared.WaitTimeout, declared.MaxConcurrentCalls
	n.Timeout, n.Immediate = cmp.Or(declared.Timeout, n.Timeout), declared.Immediate
	n.When, n.Hold = untypedCondition(declared.When), untypedCondition(declared.Hold)
	if retain := declared.Retain; retain != nil {
		n.Retain = func(primary client.Object) bool { return retain(primary.(P)) }
	}
	if declared.Wake != nil {
		if other, taken := c.byWake[declared.Wake]; taken {
			c.problem("%s has the same Wake channel as %s, and each would miss messages", n.Name, other)
		}
		c.w.wakes[n.Name], c.byWake[declared.Wake] = declared.Wake, n.Name
	}

	c.w.rules[n.Name] = slices.Clone(declared.Rules)
}

// bind makes a dependent's methods those of its node.
func bind[P client.Object](n *pass.Node, traits pass.Traits, d dependent.Dependent[P]) {
	methodsOf := func(d dependent.Dependent[P]) *pass.Methods {
		untyped := func(method func(*dependent.Scope, P) error) pass.Method {
			return func(s *pass.Scope) error { return method((*dependent.Scope)(s.Handle()), s.Primary().(P)) }
		}
		return &pass.Methods{Converge: untyped(d.Converge), Inspect: untyped(d.Inspect), Remove: untyped(d.Remove)}
	}
	switch self, declared := traits.Self.(dependent.Dependent[P]); {
	case !declared:
		n.Bind(traits, nil, methodsOf(d))
	case self == d:
		n.Bind(traits, methodsOf(d), nil)
	default:
		n.Bind(traits, methodsOf(self), methodsOf(d))
	}
}

func untypedCondition[P client.Object](fn func(P) (bool, error)) func(client.Object) (bool, error) {
	if fn == nil {
		return nil
	}
	return func(primary client.Object) (bool, error) { return fn(primary.(P)) }
}
