package matcher

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/internal/content"
)

// Verdict is the result of a comparison.
type Verdict struct {
	// Changed says that the desired object is not the one last applied. For a Secret, that
	// includes a value that differs although no one else has changed it.
	Changed bool
	// Unknown says that the live object has no managedFields, so drift cannot be seen.
	Unknown bool
	// Drift lists the desired fields that are no longer as we left them, sorted by path.
	// It is not looked for once the digest differs.
	Drift []Difference
}

// Matches reports whether an apply is known to be needless.
func (v Verdict) Matches() bool { return !v.Changed && !v.Unknown && len(v.Drift) == 0 }

// Difference is one field that has drifted. It holds no value but list items' keys.
type Difference struct {
	// Path reads like spec.template.spec.containers[name=main].image.
	Path string
	// Manager holds the field now. It is empty if no one does.
	Manager string
}

// Compare judges a live object, typed or unstructured, without changing it. Manager is the
// field manager of our applies. A non-zero remembered stands in for the object's annotations.
func (d *Desired) Compare(live client.Object, manager string, remembered Record) (Verdict, error) {
	record, entries := remembered, live.GetManagedFields()
	if record == (Record{}) {
		record = Recorded(live)
	}
	verdict := Verdict{Changed: record.Digest != d.digest, Unknown: len(entries) == 0}
	if verdict.Changed {
		return verdict, nil
	}
	c := comparison{manager: manager, entries: entries, hashValues: record.Residue != "", stamped: remembered == Record{}}
	if err := c.run(d, live); err != nil {
		return Verdict{}, err
	}
	for _, f := range unexcused(c.findings, record.Residue) {
		if f.kind == rewritten {
			verdict.Changed = true
		} else {
			verdict.Drift = append(verdict.Drift, f.Difference)
		}
	}
	slices.SortFunc(verdict.Drift, func(a, b Difference) int { return cmp.Compare(a.Path, b.Path) })
	verdict.Drift = slices.Compact(verdict.Drift)
	return verdict, nil
}

// The kinds of finding. They are stored in the residue.
const (
	unowned   = "unowned" // our Apply entry does not own it
	missing   = "missing" // we own it, but it is not there
	reordered = "order"   // our items of this list stand in another order
	rewritten = "value"   // we own this key of a Secret, but it holds another value
)

type finding struct {
	Difference
	kind   string
	detail string // narrows what a residue excuses
}

// A comparison walks the desired content, the live content and our field set together.
type comparison struct {
	manager    string
	entries    []metav1.ManagedFieldsEntry
	hashValues bool // give rewritten values their detail, which is slow
	stamped    bool // the digest came from the object, so its annotation must be ours too

	initialOnly [][]step
	path        fieldpath.Path
	others      []owned // parallel to entries; parsed on first use, which a match seldom makes
	findings    []finding
	err         error
}

func (c *comparison) run(d *Desired, live client.Object) error {
	if len(c.entries) == 0 && !d.secret {
		return nil
	}
	whole, err := content.CursorOn(live)
	if err != nil {
		return err
	}
	ours, err := appliedBy(c.entries, c.manager)
	if err != nil {
		return err
	}
	c.initialOnly, c.path = d.initialOnly, make(fieldpath.Path, 0, 16)
	if len(c.entries) > 0 {
		c.fields(d.compared, whole, ours)
	}
	if len(c.entries) > 0 && c.stamped && !ours.field("metadata", "annotations", DigestAnnotation).self {
		c.path = fieldpath.MakePathOrDie("metadata", "annotations", DigestAnnotation)
		c.report(unowned, "")
	}
	if d.secret {
		data := asMap(whole.Field("data").Content())
		for key, want := range asMap(d.compared["data"]) {
			if same(want, data[key]) || len(c.entries) > 0 && !ours.field("data", key).self {
				continue
			}
			c.path = fieldpath.MakePathOrDie("data", key)
			var detail string
			if c.hashValues {
				if detail, err = slowHash(scalarText(want), string(live.GetUID())+key); err != nil {
					return err
				}
			}
			c.report(rewritten, detail)
		}
	}
	return c.err
}

func (c *comparison) value(want any, live content.Cursor, ours owned) {
	fields, items := asMap(want), asList(want)
	switch {
	case !ours.some():
		c.notOurs(want, live.Content())
	case len(fields) == 0 && len(items) == 0:
		if !isZero(want) && !live.Exists() {
			c.report(missing, "")
		}
	case ours.whole():
		c.whole(want, live.Content())
	case fields != nil:
		c.fields(fields, live, ours)
	default:
		c.items(items, live, ours)
	}
}

func (c *comparison) fields(want map[string]any, live content.Cursor, ours owned) {
	var name string // one variable for the loop, since a path element points at it
	live = live.Opened()
	depth := len(c.path)
	inMetadata := depth == 1 && *c.path[0].FieldName == "metadata"
	c.path = append(c.path, fieldpath.PathElement{FieldName: &name})
	for key, item := range want {
		if depth == 0 && (key == "apiVersion" || key == "kind") || inMetadata && (key == "name" || key == "namespace") {
			continue // no one owns an object's identity
		}
		name = key
		if depth == 0 && key == "metadata" {
			c.fields(asMap(item), live.Field(key), ours.field(key))
		} else {
			c.value(item, live.Field(key), ours.field(key))
		}
	}
	c.path = c.path[:depth]
}

func (c *comparison) items(want []any, live content.Cursor, ours owned) {
	p := newPairing(ours.keys())
	if len(p.keys) == 0 {
		c.report(unowned, "")
		return
	}
	positions := p.positions(live.Keys(p.names))
	order := make([]int, 0, len(want))
	depth := len(c.path)
	for i, k := range p.pair(want) {
		if k < 0 {
			c.path = append(c.path[:depth], p.keyOf(want[i]))
			c.report(unowned, "")
			continue
		}
		c.path = append(c.path[:depth], p.keys[k])
		if positions[k] < 0 {
			c.report(missing, "")
			continue
		}
		order = append(order, positions[k])
		c.value(want[i], live.Item(positions[k]), ours.find(member{item: &p.keys[k]}))
	}
	c.path = c.path[:depth]
	if !slices.IsSorted(order) {
		// Ranks rather than positions, so that others' items may come and go.
		sorted := slices.Sorted(slices.Values(order))
		for i, position := range order {
			order[i], _ = slices.BinarySearch(sorted, position)
		}
		c.report(reordered, shortHash(fmt.Append(nil, order))[:8])
	}
}

// whole judges a non-empty map or list that we own as a leaf. If it is atomic, that is proof
// enough. But a free-form map looks just the same once all its keys have been taken from us.
func (c *comparison) whole(want, live any) {
	fields := asMap(want)
	emptied := fields != nil
	for name := range fields {
		emptied = emptied && asMap(live)[name] == nil
	}
	if !emptied && everyLeaf(want, live, same) {
		return
	}
	switch _, o := c.holder(); {
	case o.below != nil:
		c.notOurs(want, live)
	case emptied || !everyLeaf(want, live, exists):
		c.report(missing, "")
	}
}

// notOurs reports a value of which we own nothing, by its leaves unless it is atomic.
func (c *comparison) notOurs(want, live any) {
	fields := asMap(want)
	_, o := c.holder()
	switch {
	case o.whole() && leadsInto(c.initialOnly, c.path) && len(asList(want)) == len(asList(live)) && everyLeaf(want, live, same):
		// Whoever changes an initial-only field in an atomic list or map takes all of it.
	case fields == nil || o.whole():
		c.report(unowned, "")
	case len(fields) > 0:
		c.fields(fields, content.CursorIn(live), owned{})
	case o.below == nil || asMap(live) == nil:
		c.report(unowned, "") // otherwise others have filled our empty map, as they may
	}
}

// holder finds another manager that owns something at the current path, preferring one that
// owns what is in it.
func (c *comparison) holder() (manager string, found owned) {
	if c.others == nil {
		c.others = make([]owned, len(c.entries))
		for i, entry := range c.entries {
			if !isApplyOf(entry, c.manager) && c.err == nil {
				c.others[i], c.err = parseEntry(entry)
			}
		}
	}
	for i, o := range c.others {
		for _, e := range c.path {
			o = o.at(e)
		}
		if o.below != nil {
			return c.entries[i].Manager, o
		}
		if o.self && !found.self {
			manager, found = c.entries[i].Manager, o
		}
	}
	return manager, found
}

func (c *comparison) report(kind, detail string) {
	f := finding{Difference{Path: pathText(c.path)}, kind, detail}
	if kind == unowned {
		f.Manager, _ = c.holder()
	}
	c.findings = append(c.findings, f)
}
