package matcher

import (
	"maps"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
)

// maxTrials bounds the dry runs that one refused apply may cost.
const maxTrials = 32

// WithoutLeftovers looks for the fields that make the server refuse an apply of d although d
// does not set them: a defaulted rollingUpdate, a second source in a volume, a re-keyed port.
//
// It merges d into live as an apply by manager would, and leaves out one suspect at a time,
// for good only if that removes a cause of the refusal. Try answers with the server's causes for
// refusing an object, or none if it would accept it. The result is the accepted object, and how
// many leftovers it lacks; it is nil if none was accepted.
//
// Deprecated: It is exported only for Espalier's own use.
func (d *Desired) WithoutLeftovers(live *unstructured.Unstructured, manager string,
	try func(*unstructured.Unstructured) ([]metav1.StatusCause, error),
) (accepted *unstructured.Unstructured, cleared int, err error) {
	root, err := d.mergedInto(live, manager)
	if err != nil {
		return nil, 0, err
	}
	object := func() *unstructured.Unstructured { return &unstructured.Unstructured{Object: asMap(root.content())} }
	causes, err := try(object())
	if err != nil {
		return nil, 0, err
	}
	restoring := Recorded(live).Digest == d.digest
	tried := map[*node]bool{}
	for len(causes) > 0 {
		suspect, cause := nextSuspect(root, causes, restoring, tried)
		if suspect == nil || len(tried) == maxTrials {
			return nil, 0, nil
		}
		tried[suspect], suspect.dropped = true, true
		remaining, err := try(object())
		if err != nil {
			return nil, 0, err
		}
		if suspect.dropped = countLike(remaining, cause) < countLike(causes, cause); suspect.dropped {
			causes = remaining
			cleared++
		}
	}
	return object(), cleared, nil
}

// mergedInto works out the object that an apply of d by manager would make of live.
func (d *Desired) mergedInto(live client.Object, manager string) (*node, error) {
	fields, err := content.Object(live)
	if err != nil {
		return nil, err
	}
	want, err := d.Object(live)
	if err != nil {
		return nil, err
	}
	// The record stays as it is, until an apply succeeds.
	theirs := owning("metadata", "annotations", DigestAnnotation).union(owning("metadata", "annotations", ResidueAnnotation))
	var ours owned
	for _, entry := range live.GetManagedFields() {
		o, err := parseEntry(entry)
		switch {
		case err != nil:
			return nil, err
		case isApplyOf(entry, manager):
			ours = o
		default:
			theirs = theirs.union(o)
		}
	}
	return merge(want.Object, fields, ours, theirs), nil
}

var listIndex = regexp.MustCompile(`\[\d+]`)

// countLike ignores positions in lists, which shift when an item is left out.
func countLike(causes []metav1.StatusCause, like metav1.StatusCause) (n int) {
	for _, c := range causes {
		if c.Type == like.Type && listIndex.ReplaceAllString(c.Field, "") == listIndex.ReplaceAllString(like.Field, "") {
			n++
		}
	}
	return n
}

func nextSuspect(root *node, causes []metav1.StatusCause, restoring bool, tried map[*node]bool) (*node, metav1.StatusCause) {
	for _, cause := range causes {
		for _, n := range suspects(root, cause, restoring) {
			if n.foreign && !n.dropped && !tried[n] {
				return n, cause
			}
		}
	}
	return nil, metav1.StatusCause{}
}

// suspects lists what may stand in the way of the desired content, going by one cause. The rules
// are narrow on purpose: a limit that someone else set, and that we exceed, is no leftover.
func suspects(root *node, cause metav1.StatusCause, restoring bool) []*node {
	path, err := parsePath(cause.Field)
	if err != nil || path[0].field == "metadata" || path[0].field == "status" {
		return nil
	}
	var found []*node
	for i, trail := range root.follow(path) {
		if found = append(found, fieldSuspects(trail, cause, restoring)...); i == 0 {
			found = append(found, itemSuspects(trail, cause, restoring)...)
		}
		found = append(found, remnants(trail)...)
	}
	return found
}

// remnants lists the structs that we gave up and that the named field is in, innermost first. If
// it is absent, those beside it count too: the server calls a CRD's webhook by an older name.
func remnants(trail []*node) []*node {
	var near []*node
	if trail[len(trail)-1] == nil {
		near = trail[len(trail)-2].children()
	}
	for _, n := range slices.Backward(trail[1 : len(trail)-1]) {
		near = append(near, n)
	}
	return slices.DeleteFunc(near, func(n *node) bool { return !n.remnant })
}

func fieldSuspects(trail []*node, cause metav1.StatusCause, restoring bool) []*node {
	named, parent := trail[len(trail)-1], trail[len(trail)-2]
	atRoot := len(trail) == 2
	switch {
	case named == nil:
	case named.foreign && parent.items == nil:
		return []*node{named}
	case named.added && !atRoot && cause.Type == metav1.CauseTypeForbidden:
		// We bring one member of a union, and another is there.
		return parent.children()
	case named.added && !atRoot && asMap(named.leaf) != nil:
		// We bring valueFrom, and value is there.
		return slices.DeleteFunc(parent.children(), func(n *node) bool { return !isScalar(n.leaf) })
	case cause.Type != metav1.CauseTypeForbidden && slices.ContainsFunc(named.children(), func(n *node) bool { return n.switches(restoring) }):
		// A rule on a whole struct, in which we choose another alternative.
		return named.children()
	}
	return nil
}

// itemSuspects serves a cause that names an item or one of its fields, in a list to which we
// bring an item. If that item was accepted before, whatever took its place is suspect.
func itemSuspects(trail []*node, cause metav1.StatusCause, restoring bool) (found []*node) {
	for i := max(len(trail)-3, 0); i < len(trail)-1; i++ {
		switch list, item := trail[i], trail[i+1]; {
		case item == nil || !slices.ContainsFunc(list.items, func(n *node) bool { return n.added }):
		case restoring || cause.Type == metav1.CauseTypeFieldValueDuplicate:
			found = append(found, list.items...)
		default:
			found = append(found, item)
		}
	}
	return found
}

// follow returns the trails from n along path. A trail's last node is nil if it alone is absent.
// The item at a stated position comes first, and then the others, because the server does not
// always count as the object does: a StatefulSet's volumes are numbered after its claims.
func (n *node) follow(path []step) (trails [][]*node) {
	switch {
	case len(path) == 0:
		return [][]*node{{n}}
	case n == nil:
		return nil
	}
	next := []*node{n.fields[path[0].field]}
	if i := path[0].index; i >= 0 && n.items != nil {
		if next = n.keptItems(); i < len(next) {
			next[0], next[i] = next[i], next[0]
		}
	}
	for _, child := range next {
		for _, trail := range child.follow(path[1:]) {
			trails = append(trails, append([]*node{n}, trail...))
		}
	}
	return trails
}

// children lists a map's fields, structs first, since most unions are made of those.
func (n *node) children() []*node {
	var structs, scalars []*node
	for _, name := range slices.Sorted(maps.Keys(n.fields)) {
		if child := n.fields[name]; isScalar(child.content()) {
			scalars = append(scalars, child)
		} else {
			structs = append(structs, child)
		}
	}
	return append(structs, scalars...)
}

// switches reports whether a field is new or changed, and could select an alternative. A number
// could not: it is more likely to be out of someone's bounds, unless we only put it back.
func (n *node) switches(restoring bool) bool {
	switch n.leaf.(type) {
	case int64, float64:
		return restoring && n.added
	}
	return n.added || n.changed
}
