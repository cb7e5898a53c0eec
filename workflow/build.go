package workflow

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
)

const (
	maxDependents = 5000
	maxNameBytes  = 253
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
	if w.primary, err = kinds.Prototype[P](w.primaryKind); errors.Is(err, kinds.ErrNoKind) {
		c.problem("its primary is unstructured, so it needs the option PrimaryKind with a version and a kind")
	} else if err != nil {
		c.problem("its primary %w", err)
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
