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
	trail       []trailStep // to the place that is being compared
	others      []owned     // parallel to entries; parsed on first use, which a match seldom makes
	findings    []finding
	err         error
}

// A trailStep is a path element that costs no allocation.
type trailStep struct {
	field string
	item  *fieldpath.PathElement // nil for a field
}

func (c *comparison) path() fieldpath.Path {
	path := make(fieldpath.Path, len(c.trail))
	for i, t := range c.trail {
		if t.item != nil {
			path[i] = *t.item
		} else {
			path[i].FieldName = new(t.field)
		}
	}
	return path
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
	c.initialOnly, c.trail = d.initialOnly, make([]trailStep, 0, 10)
	if len(c.entries) > 0 {
		c.fields(d.compared, whole, ours)
	}
	if len(c.entries) > 0 && c.stamped && !ours.field("metadata", "annotations", DigestAnnotation).self {
		c.trail = []trailStep{{field: "metadata"}, {field: "annotations"}, {field: DigestAnnotation}}
		c.report(unowned, "")
	}
	if d.secret {
		data := asMap(whole.Field("data").Content())
		for key, want := range asMap(d.compared["data"]) {
			if same(want, data[key]) || len(c.entries) > 0 && !ours.field("data", key).self {
				continue
			}
			c.trail = []trailStep{{field: "data"}, {field: key}}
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
		if !intact(want, live) {
			c.ownedAsLeaf(want, live.Content())
		}
	case fields != nil:
		c.fields(fields, live, ours)
	default:
		c.items(want, live, ours)
	}
}

func (c *comparison) fields(want map[string]any, live content.Cursor, ours owned) {
	live = live.Opened()
	depth := len(c.trail)
	inMetadata := depth == 1 && c.trail[0].field == "metadata"
	for key, item := range want {
		if depth == 0 && (key == "apiVersion" || key == "kind") || inMetadata && (key == "name" || key == "namespace") {
			continue // no one owns an object's identity
		}
		c.trail = append(c.trail[:depth], trailStep{field: key})
		if depth == 0 && key == "metadata" {
			c.fields(asMap(item), live.Field(key), ours.field(key))
		} else {
			c.value(item, live.Field(key), ours.field(key))
		}
	}
	c.trail = c.trail[:depth]
}

func (c *comparison) items(list any, live content.Cursor, ours owned) {
	want, p := asList(list), ours.pairing
	if p == nil {
		c.report(unowned, "")
		return
	}
	_, positions := p.pair(live)
	paired, _ := p.pair(content.CursorIn(list))
	order := make([]int, 0, 8)
	depth := len(c.trail)
	for i, k := range paired {
		if k < 0 {
			c.trail = append(c.trail[:depth], trailStep{item: new(p.keyOf(content.CursorIn(want[i])))})
			c.report(unowned, "")
			continue
		}
		c.trail = append(c.trail[:depth], trailStep{item: &p.keys[k]})
		if positions[k] < 0 {
			c.report(missing, "")
			continue
		}
		order = append(order, positions[k])
		c.value(want[i], live.Item(positions[k]), ours.find(member{item: &p.keys[k]}))
	}
	c.trail = c.trail[:depth]
	if !slices.IsSorted(order) {
		// Ranks rather than positions, so that others' items may come and go.
		sorted, ranks := slices.Clone(order), make([]int, len(order))
		slices.Sort(sorted)
		for i, position := range order {
			ranks[i], _ = slices.BinarySearch(sorted, position)
		}
		c.report(reordered, shortHash(fmt.Append(nil, ranks))[:8])
	}
}

// intact reports whether all that is wanted is there as it is, without converting the rest. False proves nothing.
func intact(want any, live content.Cursor) bool {
	switch want := want.(type) {
	case map[string]any:
		live = live.Opened()
		for name, item := range want {
			if !intact(item, live.Field(name)) {
				return false
			}
		}
		return len(want) > 0
	case []any:
		for i, item := range want {
			if i >= live.Len() || !intact(item, live.Item(i)) {
				return false
			}
		}
		return len(want) > 0
	}
	return want != nil && want == live.Content()
}

// ownedAsLeaf judges a non-empty map or list that we own as a leaf. If it is atomic, that is proof
// enough. But a free-form map looks just the same once all its keys have been taken from us.
func (c *comparison) ownedAsLeaf(want, live any) {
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
	case o.whole() && leadsInto(c.initialOnly, c.path()) && len(asList(want)) == len(asList(live)) && everyLeaf(want, live, same):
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
	path := c.path()
	for i, o := range c.others {
		for _, e := range path {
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
	f := finding{Difference{Path: pathText(c.path())}, kind, detail}
	if kind == unowned {
		f.Manager, _ = c.holder()
	}
	c.findings = append(c.findings, f)
}
