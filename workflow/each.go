package workflow

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/member"
	"github.com/espalier/espalier/internal/pass"
)

// Each is a [Group] whose members are run once for each item of a list, such as the node pools
// of a cluster. Embed it in a nested struct, or pass it to [Builder.Each]. It cannot be inside another.
//
// For the item with the key "hot", the member Nodes of Pools is named "Pools[hot].Nodes". It has its own
// state, memos and backoff, and its Get gives that item's ancestors. An item that leaves the list is
// removed leaves first, even after a restart. Its functions then have its key, and no item.
//
// An edge from outside, to a member or to the whole, waits for each listed item in which that is not absent.
type Each[P client.Object, I any] struct {
	// Items returns the list, as a pure function of the primary. It is required, and may return 10,000
	// items, or as many as make 50,000 members. An error, or a bad key, changes and removes nothing.
	Items func(P) ([]I, error)
	// Key returns what identifies an item: 1 to 253 bytes of printable text, which no
	// other item has. It is required, must not be secret, and is stored on the item's objects.
	Key func(I) string
	// AtOnce, if set, paces changes. Items are changed in the list's order, and then those that have left
	// are removed by key, each only while fewer than AtOnce others are unready or being removed. One whose
	// own objects are unready may always be changed or removed. What is missing is created at once.
	AtOnce int

	// When, Hold and Condition are as in [Group]. While When is false, Items is not called.
	When      func(P) (bool, error)
	Hold      func(P) (bool, error)
	Condition string
}

// AnyEach is a pointer to an [Each] with any type of item.
type AnyEach[P client.Object] interface {
	declareEach() (declaredEach[P], error)
}

// declaredEach is an Each without the type of its items.
type declaredEach[P client.Object] struct {
	identity any
	group    Group[P]
	atOnce   int
	items    func(primary P, add func(key string, item any)) error
}

//nolint:unused // it is called through AnyEach, which the linter cannot follow into a generic type
func (e *Each[P, I]) declareEach() (declaredEach[P], error) {
	var errs []error
	if e.Items == nil {
		errs = append(errs, errors.New("has no Items"))
	}
	if e.Key == nil {
		errs = append(errs, errors.New("has no Key"))
	}
	if e.AtOnce < 0 {
		errs = append(errs, errors.New("has a negative AtOnce"))
	}
	list, keyOf := e.Items, e.Key
	return declaredEach[P]{
		identity: e, group: Group[P]{When: e.When, Hold: e.Hold, Condition: e.Condition}, atOnce: e.AtOnce,
		items: func(primary P, add func(string, any)) error {
			items, err := list(primary)
			for i := 0; i < len(items) && err == nil; i++ {
				add(keyOf(items[i]), &items[i])
			}
			return err
		},
	}, errors.Join(errs...)
}

// Item returns the item of the member whose function is running, or the one that [Each.At] has chosen. It is shared,
// and must not be changed. It fails the caller if the item has left the list, so a BeforeRemove uses [Each.KeyOf].
func (e *Each[P, I]) Item(s *dependent.Scope) I {
	handle := (*pass.Handle)(s)
	binding := handle.Binding(e)
	item, listed := binding.Value()
	if !listed {
		handle.Scope().Interrupt(fmt.Errorf("it needs its item, but %q is not in the list; use KeyOf or ItemOf", binding.Key()))
	}
	return *item.(*I)
}

// ItemOf is Item for a function that has no scope, such as a member's When, Hold or Retain. It must get the very
// primary that the function was given, and panics for any other. It returns false if the item has left the list.
//
// A Retain that was told so has no say unless it answers true. Objects are then kept if they were
// retained when they were last written, and anything else is kept in any case.
func (e *Each[P, I]) ItemOf(primary P) (item I, listed bool) {
	if value, listed := e.bindingOf(primary).Value(); listed {
		return *value.(*I), true
	}
	return item, false
}

// KeyOf returns the key of the item, even one that has left the list. It takes the primary as ItemOf does.
func (e *Each[P, I]) KeyOf(primary P) string { return e.bindingOf(primary).Key() }

func (e *Each[P, I]) bindingOf(primary P) *engine.Binding {
	binding := engine.BindingOf(primary)
	if binding == nil || !binding.Is(e) {
		panic("ItemOf and KeyOf need the very primary that a member of their Each was given")
	}
	return binding
}

// Keys returns the keys of the listed items, in their order, to a descendant or the status hook.
func (e *Each[P, I]) Keys(s *dependent.Scope) []string { return (*pass.Handle)(s).Scope().Keys(e) }

// At lets a descendant outside, or the status hook, read one item. Pass the result to
// Item, or to a member's Get or Lookup. The members of an item that is not listed are absent.
func (e *Each[P, I]) At(s *dependent.Scope, key string) *dependent.Scope {
	return (*dependent.Scope)((*pass.Handle)(s).Choose(e, key))
}

// Each adds an [Each], whose members are added to the result.
func (b *Builder[P]) Each(name string, each AnyEach[P]) *GroupBuilder[P] {
	return b.addEach(engine.NoGroup, name, each)
}

// Each adds an [Each] inside this group.
func (g *GroupBuilder[P]) Each(name string, each AnyEach[P]) *GroupBuilder[P] {
	return g.builder.addEach(g.index, name, each)
}

func (b *Builder[P]) addEach(parent int, name string, each AnyEach[P]) *GroupBuilder[P] {
	added := b.addGroup(parent, name, Group[P]{})
	if e := added.node.entry; isNil(each) {
		b.problem("%s must be a pointer to an Each, and not nil", e.name)
	} else {
		e.each = each
	}
	return added
}

// declareEach makes a group's node a dependent too, which lists the items and fails if it cannot.
func (c *construction[P]) declareEach(i int, e *entry[P], n *pass.Node) {
	declared, err := e.each.declareEach()
	for _, err := range flatten([]error{err}) {
		c.problem("%s %w", e.name, err)
	}
	if first, taken := c.identities[declared.identity]; taken {
		c.problem("%s is the same Each as %s", e.name, c.entries[first].name)
	}
	if outer := c.eachAround(e); outer != engine.NoGroup {
		c.problem("%s is an Each inside %s, and cannot be; give that one an item for each pair", e.name, c.entries[outer].name)
	} else {
		n.Each = &engine.Each{AtOnce: declared.atOnce, Items: func(primary client.Object) (entries []engine.Entry, _ error) {
			err := declared.items(primary.(P), func(key string, item any) { entries = append(entries, engine.Entry{Key: key, Value: item}) })
			return entries, err
		}}
	}
	c.identities[declared.identity], c.groups[i], n.Role = i, declared.group, engine.Dependent
	n.BindEach()
}

// eachAround returns the entry of the Each that an entry is in, or engine.NoGroup.
func (c *construction[P]) eachAround(e *entry[P]) int {
	parent := e.parent
	for parent != engine.NoGroup && c.entries[parent].each == nil {
		parent = c.entries[parent].parent
	}
	return parent
}

// checkEaches sees that the name of a copy can be taken apart again, and that an item which has left can be found.
func (c *construction[P]) checkEaches() {
	nodes := c.w.graph.Nodes
	eaches := slices.DeleteFunc(slices.Clone(c.entries), func(e *entry[P]) bool { return e.each == nil })
	for i, e := range c.entries {
		if (e.each != nil || nodes[i].Member) && !plainName.MatchString(e.name) {
			c.problem("%q is an Each or in one, so its name may have only letters, digits and inner '-', '_' or '.'", e.name)
		}
		for _, each := range eaches {
			if strings.HasPrefix(e.name, member.Prefix(each.name)) {
				c.problem("%q has a name that is kept for the items of %s", e.name, each.name)
			}
		}
		if nodes[i].Member && nodes[i].Opaque && !nodes[i].ReadOnly {
			nodes[c.eachAround(e)].Stateful = true
		}
	}
}
