package workflow

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
)

const (
	maxDependents = 5000
	maxNameBytes  = 253
	retiredPrefix = "Retired "
)

// plainName is what may stand in an External's mark and in a condition's type.
var plainName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$`)

func (b *Builder[P]) problem(format string, args ...any) {
	b.problems = append(b.problems, fmt.Errorf(format, args...))
}

// Build checks the declaration and returns the workflow, or every error at once.
func (b *Builder[P]) Build() (*Workflow[P], error) {
	w := &Workflow[P]{name: b.name, wakes: map[string]<-chan client.ObjectKey{}, rules: map[string][]rbacv1.PolicyRule{}}
	if len(b.entries) > maxDependents {
		return nil, w.named(fmt.Errorf("it has %d dependents, and the limit is %d; use a Set for many objects of one kind", len(b.entries), maxDependents))
	}
	n := len(b.entries)
	w.graph.Nodes, w.vertices = make([]pass.Node, 0, n+1), slices.Grow(w.vertices, n)
	c := &construction[P]{Builder: *b, w: w, byName: make(map[string]int, n), identities: make(map[any]int, n), byWake: map[<-chan client.ObjectKey]string{}}
	c.problems, c.groups = slices.Clone(b.problems), map[int]Group[P]{}
	c.applyOptions()
	for i, e := range b.entries {
		c.declare(i, e)
		c.addVertex(e, &w.graph.Nodes[i])
	}
	c.checkEaches()
	c.link()
	c.addConditions()
	c.checkStateField()
	c.checkFinalizers()
	hold := c.wholeHold()
	if c.problems != nil {
		return nil, w.named(c.problems...)
	}
	c.addRetired()
	c.addNode(engine.Node{Name: "Status hook", Role: engine.Hook, Group: engine.NoGroup, Hold: hold})
	w.graph.OrderedDeletion, w.graph.RetiredKinds, w.graph.RetiredNames = w.orderedDeletion, w.retired, w.retiredNames
	w.graph.Index(c.identities)
	return w, nil
}

// named puts the workflow's name in front of each error.
func (w *Workflow[P]) named(errs ...error) error {
	var named []error
	for _, err := range flatten(errs) {
		named = append(named, fmt.Errorf("workflow %q: %w", w.name, err))
	}
	return errors.Join(named...)
}

func flatten(errs []error) (flat []error) {
	for _, err := range errs {
		if joined, is := err.(interface{ Unwrap() []error }); is {
			flat = append(flat, flatten(joined.Unwrap())...)
		} else if err != nil {
			flat = append(flat, err)
		}
	}
	return flat
}

// construction is one Build. It leaves the builder as it was.
type construction[P client.Object] struct {
	Builder[P]
	w          *Workflow[P]
	byName     map[string]int
	identities map[any]int
	groups     map[int]Group[P] // by entry
	byEntry    map[*entry[P]]int
	byField    map[string]*entry[P]
	byWake     map[<-chan client.ObjectKey]string
	unknown    int // counts the edges that lead to no name
}

func (c *construction[P]) applyOptions() {
	w := c.w
	for _, option := range c.options {
		if option != nil {
			option(&w.settings)
		}
	}
	if w.name == "" || validation.IsValidLabelValue(w.name) != nil {
		c.problem("its name must be 1 to 63 letters, digits, '-', '_' or '.', and begin and end with a letter or digit")
	}
	var err error
	if w.primary, err = kinds.Prototype[P](w.primaryKind); err != nil {
		c.problem("its primary %s", strings.Replace(err.Error(), "a Kind", "the option PrimaryKind", 1))
	}
	if w.timeout = cmp.Or(w.timeout, time.Minute); w.timeout < 0 {
		c.problem("its Timeout is negative")
	}
	if slices.Contains(w.previousManagers, "") {
		c.problem("one of its PreviousManagers is empty")
	}
	if len(w.hooks) > 1 {
		c.problem("it has %d Status hooks, and may have one", len(w.hooks))
	}
	for _, h := range w.hooks {
		var fits bool
		if w.hook, fits = h.(hook[P]); !fits {
			c.problem("its Status hook is not for a primary of type %s", reflect.TypeFor[P]())
		}
	}
	for _, kind := range w.retired {
		if isNil(kind) {
			c.problem("one of its Retired kinds is nil")
		}
	}
	if slices.Contains(w.retiredNames, "") {
		c.problem("one of its RetiredDependents is empty")
	}
}

func (w *Workflow[P]) managers() []string { return append([]string{w.name}, w.previousManagers...) }

func isNil[T any](v T) bool {
	value := reflect.ValueOf(v)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}

func (c *construction[P]) addNode(n engine.Node) *pass.Node {
	g := &c.w.graph
	n.Timeout = c.w.timeout
	g.Nodes = append(g.Nodes, pass.Node{Node: n})
	return &g.Nodes[len(g.Nodes)-1]
}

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

// hasMixed reports whether some dependent owns kinds that only a pass can tell.
func (w *Workflow[P]) hasMixed() bool {
	return slices.ContainsFunc(w.graph.Nodes, func(n pass.Node) bool { return n.Mixed != nil && n.Role == engine.Dependent })
}

func (w *Workflow[P]) ownedParts() (parts []pass.Part) {
	for i := range w.graph.Nodes {
		parts = append(parts, w.graph.Nodes[i].Parts...)
	}
	return slices.DeleteFunc(parts, func(part pass.Part) bool { return !part.Owns })
}

// kindName gives a prototype's kind as well as can be without a scheme.
func kindName(prototype client.Object) string {
	return cmp.Or(prototype.GetObjectKind().GroupVersionKind().Kind, reflect.TypeOf(prototype).Elem().Name())
}
