package apply

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/secret"
	"github.com/espalier/espalier/matcher"
)

const (
	patchPrefix = "espalier-patch/"
	// InSecret is the difference in a Secret's values. A hash of those would let guesses be tested.
	InSecret = "secret"
)

// PatchManager returns the field manager of one dependent of one primary. It is stored on the targets, so it never changes.
func PatchManager(workflow, kind string, primary client.ObjectKey, dependent string) string {
	sum := sha256.Sum256([]byte(strings.Join([]string{workflow, kind, primary.Namespace, primary.Name, dependent}, "/")))
	name, suffix := patchPrefix+strings.TrimPrefix(primary.String(), "/")+"/"+dependent, "/"+hex.EncodeToString(sum[:6])
	return strings.ToValidUTF8(name[:min(len(name), metavalidation.FieldManagerMaxLength-len(suffix))], "") + suffix
}

func (w Writer) isOtherPatch(entry metav1.ManagedFieldsEntry) bool {
	return strings.HasPrefix(entry.Manager, patchPrefix) && entry.Manager != w.Manager
}

// Patch is some fields on an object that is someone else's. That gets no annotation to match it
// by, so the fields are compared by value. Every request is conditional on the version of Live.
type Patch struct {
	Writer
	Live client.Object
	// Added has the fields that were not there before the patch. It may be nil.
	Added *metav1.FieldsV1
	// Pending has those that the next Apply would add. If that does not arrive, someone else may set them.
	Pending *metav1.FieldsV1
}

// Written reports whether the object has any field of the patch.
func (p *Patch) Written() bool { return slices.ContainsFunc(p.Live.GetManagedFields(), p.isOurs) }

// ownedIn returns the fields of the entries that pass a test.
func ownedIn(obj client.Object, counts func(metav1.ManagedFieldsEntry) bool) *fieldpath.Set {
	set := &fieldpath.Set{}
	for _, entry := range obj.GetManagedFields() {
		if counts(entry) {
			set = set.Union(fieldsOf(entry))
		}
	}
	return set
}

// added returns Added, with those of Pending that have arrived.
func (p *Patch) added() *fieldpath.Set {
	return decodeSet(p.Added).Union(p.stillOurs(decodeSet(p.Pending)))
}

func (p *Patch) stillOurs(fields *fieldpath.Set) *fieldpath.Set {
	ours := ownedIn(p.Live, p.isOurs)
	return filter(fields, func(path fieldpath.Path) bool { return reaches(ours, path) })
}

func (p *Patch) setAdded(added, pending *fieldpath.Set) (err error) {
	if p.Added, err = encodeSet(added); err == nil {
		p.Pending, err = encodeSet(pending)
	}
	return err
}

func patchBody(d *matcher.Desired) *unstructured.Unstructured {
	body, _ := d.Object(nil) // only a live object can fail to be read
	claimAlias(body)
	return body
}

// Difference is empty if the patch owns just the desired fields, with the desired values. Otherwise
// it identifies both, so that what a server has made of them can be recognised later.
func (p *Patch) Difference(d *matcher.Desired) (string, error) {
	fields, err := content.Unstructured(content.WithoutManagedFields(p.Live))
	if err != nil {
		return "", err
	}
	ours, have := ownedIn(p.Live, p.isOurs), any(map[string]any{})
	if !ours.Empty() {
		have = extract(fields, ours)
	}
	want := patchBody(d).Object
	delete(want, "apiVersion")
	delete(want, "kind")
	unstructured.RemoveNestedField(want, "metadata", "name")
	unstructured.RemoveNestedField(want, "metadata", "namespace")
	if metadata, _ := want["metadata"].(map[string]any); len(metadata) == 0 {
		delete(want, "metadata")
	}
	if reflect.DeepEqual(have, any(want)) {
		return "", nil
	}
	if fields, _ := have.(map[string]any); secret.Is(p.Live) {
		if data, _ := want["data"].(map[string]any); len(data) > 0 && !reflect.DeepEqual(fields["data"], any(data)) {
			return InSecret, nil
		}
		delete(fields, "data")
		delete(want, "data")
	}
	text, err := json.Marshal([]any{want, have, ours.String()})
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8]), err
}

// Settle leaves in Added what the patch has added and still has, and nothing in Pending.
func (p *Patch) Settle() error { return p.setAdded(p.stillOurs(p.added()), &fieldpath.Set{}) }

// Outgrown reports whether Settle would drop anything.
func (p *Patch) Outgrown() bool {
	return !p.stillOurs(p.added()).Equals(decodeSet(p.Added).Union(decodeSet(p.Pending)))
}

// Apply writes the fields, and makes Live the response. Try must come first.
func (p *Patch) Apply(ctx context.Context, d *matcher.Desired) error {
	response, err := p.send(ctx, d, p.Writer)
	if err != nil {
		return explain(d, p.Live, err)
	}
	p.Live = response
	return nil
}

func (p *Patch) send(ctx context.Context, d *matcher.Desired, as Writer, options ...client.PatchOption) (client.Object, error) {
	body := patchBody(d)
	body.SetUID(p.Live.GetUID()) // so that it cannot create
	response := as.target(body)
	response.SetResourceVersion(p.Live.GetResourceVersion())
	return response, p.Client.Patch(ctx, response, applyPatch{body}, append(options, client.FieldOwner(as.Manager), client.ForceOwnership)...)
}

// Try finds out by a dry run what Apply would do: only the server knows which lists have keys. It
// refuses what would harm others, and sets Pending. It returns the fields that must be
// withdrawn first: if an apply would take more along with them, or they are in another patch's way.
func (p *Patch) Try(ctx context.Context, d *matcher.Desired) (first *fieldpath.Set, _ error) {
	ours, trying := ownedIn(p.Live, p.isOurs), p.Writer
	// A Go type hides zero values that a custom object has, and shows some that it lacks.
	if _, whole := p.Live.(*unstructured.Unstructured); !whole {
		if kind := patchBody(d).GroupVersionKind(); !kinds.Native(kind.GroupKind()) {
			live, err := (&update{Writer: p.Writer, UpdateOptions: UpdateOptions{Lock: true}, kind: kind, live: p.Live}).read(ctx)
			if err != nil {
				return nil, explain(d, p.Live, err)
			}
			p.Live, trying.New = live, func() client.Object { return &unstructured.Unstructured{} }
		}
	}
	trial, refusal := p.send(ctx, d, trying, client.DryRunAll)
	if apierrors.IsInvalid(refusal) && !isStale(refusal) && !ours.Empty() {
		// The apply may drop a required field that was there before. Another manager's drops nothing.
		var err error
		trying.Manager = patchPrefix + "trial"
		if trial, err = p.send(ctx, d, trying, client.DryRunAll); err != nil {
			return nil, explain(d, p.Live, refusal)
		}
	} else if refusal != nil {
		return nil, explain(d, p.Live, refusal)
	}
	if len(trial.GetManagedFields()) == 0 {
		return nil, nil // there is no server behind the client
	}
	before, err := content.Unstructured(content.WithoutManagedFields(p.Live))
	if err != nil {
		return nil, err
	}
	after, err := content.Unstructured(content.WithoutManagedFields(trial))
	if err != nil {
		return nil, err
	}
	wanted := ownedIn(trial, trying.isOurs)
	if shared, err := p.checkHarm(before, after, wanted, ours); !shared.Empty() {
		return shared, nil
	} else if err != nil {
		return nil, err
	}
	if err := p.noteAdded(before, wanted); err != nil {
		return nil, err
	}
	dropped := ours.Difference(wanted)
	lost := filter(dropped.Difference(p.added()), func(path fieldpath.Path) bool { return valueAt(after, path) == nil })
	if !dropped.Empty() && (refusal != nil || !lost.Empty() || lacksPartOf(after, p.without(before, dropped))) {
		return dropped, nil
	} else if refusal != nil {
		return nil, explain(d, p.Live, refusal)
	}
	return nil, nil
}

// checkHarm refuses to change what another patch has set, or to replace a whole list or map of someone else's.
// It returns what this one must first stop sharing, or two that both want a new value would wait for each other.
func (p *Patch) checkHarm(before, after map[string]any, wanted, ours *fieldpath.Set) (shared *fieldpath.Set, _ error) {
	var refusals []string
	shared = &fieldpath.Set{}
	entries := slices.DeleteFunc(slices.Clone(p.Live.GetManagedFields()), p.isOurs)
	owned := make([]*fieldpath.Set, len(entries))
	for i, entry := range entries {
		owned[i] = fieldsOf(entry)
	}
	wanted.Leaves().Iterate(func(path fieldpath.Path) {
		was, is := valueAt(before, path), valueAt(after, path)
		if reflect.DeepEqual(was, is) || path[len(path)-1].FieldName == nil {
			return
		}
		var patch, other string
		for i, entry := range entries {
			if owned[i].Has(path) && p.isOtherPatch(entry) {
				patch = entry.Manager
			} else if owned[i].Has(path) {
				other = entry.Manager
			}
		}
		switch field := strings.TrimPrefix(path.String(), "."); {
		case patch != "" && ours.Has(path):
			shared = shared.Union(p.sharedAround(path, ours))
		case patch != "":
			refusals = append(refusals, fmt.Sprintf("%s is set to another value by %s", field, patch))
		case size(was) == 0:
		case other != "":
			refusals = append(refusals, fmt.Sprintf("%s can only be replaced as a whole, and belongs to %s", field, other))
		case !ours.Has(path):
			refusals = append(refusals, field+" can only be replaced as a whole, and has someone else's content")
		}
	})
	if refusals == nil {
		return shared, nil
	}
	return shared, report.Terminal("%s", strings.Join(firstFew(refusals), "; "))
}

// sharedAround returns a field with all that other patches share of the part that it is in. The
// last of them could not withdraw a required field from a struct that this one kept.
func (p *Patch) sharedAround(field fieldpath.Path, ours *fieldpath.Set) *fieldpath.Set {
	if !startsWith(field, "metadata") {
		field = field[:min(2, len(field))]
	}
	return filter(ours.Intersection(ownedIn(p.Live, p.isOtherPatch)), func(path fieldpath.Path) bool {
		return len(path) >= len(field) && path[:len(field)].Equals(field)
	})
}

// noteAdded makes Pending the wanted fields that the object lacks, and the maps around them that it lacks.
// What only other patches have set counts too, or the last of them would leave it behind.
func (p *Patch) noteAdded(before map[string]any, wanted *fieldpath.Set) error {
	patches := ownedIn(p.Live, p.isOtherPatch)
	rest := ownedIn(p.Live, func(e metav1.ManagedFieldsEntry) bool { return !p.isOtherPatch(e) })
	added := p.added().Difference(ownedIn(p.Live, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == keeper }))
	pending := &fieldpath.Set{}
	wanted.Iterate(func(path fieldpath.Path) {
		if patches.Has(path) && !rest.Has(path) {
			pending.Insert(path.Copy())
		}
		shortest := 1
		if startsWith(path, "metadata") {
			shortest = 3 // admission puts labels there that have no owner
		}
		for n := len(path); n >= shortest && valueAt(before, path[:n]) == nil; n-- {
			pending.Insert(path[:n].Copy())
		}
	})
	return p.setAdded(added, pending.Difference(added))
}

// valueAt returns what is at a path of managedFields, or nil.
func valueAt(v any, path fieldpath.Path) any {
	for _, e := range path {
		items, _ := v.([]any)
		if fields, _ := v.(map[string]any); e.FieldName != nil {
			v = fields[*e.FieldName]
		} else if i := slices.IndexFunc(items, func(item any) bool { return content.Selects(e, item) }); i >= 0 {
			v = items[i]
		} else {
			return nil
		}
	}
	return v
}

// size counts the entries of a map or a list.
func size(v any) int {
	fields, _ := v.(map[string]any)
	items, _ := v.([]any)
	return len(fields) + len(items)
}

// lacksPartOf reports whether got lacks a field that want has. Values may differ.
func lacksPartOf(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for name, field := range want {
			if lacksPartOf(fields[name], field) {
				return true
			}
		}
		return false
	case []any:
		items, _ := got.([]any)
		for _, item := range want {
			if !slices.ContainsFunc(items, func(other any) bool { return !lacksPartOf(other, item) }) {
				return true
			}
		}
		return false
	}
	return got == nil && want != nil
}
