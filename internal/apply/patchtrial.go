package apply

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/matcher"
)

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
		owned[i] = FieldsOf(entry)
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
	added := p.added().Difference(ownedIn(p.Live, isKept))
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
