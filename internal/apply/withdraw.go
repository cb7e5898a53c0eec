package apply

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/matcher"
)

// Withdraw gives up some of the patch's fields, or all of them if that is nil, and removes those
// that it has added. An empty apply would not do: it removes the others too, and a whole map
// whose other keys have no owner. Live must be Written, and unstructured, since lists are sent whole.
func (p *Patch) Withdraw(ctx context.Context, fields *fieldpath.Set) error {
	live, ours := p.Live.(*unstructured.Unstructured), ownedIn(p.Live, p.isOurs)
	if fields == nil {
		fields = ours
	}
	patches := ownedIn(live, p.isOtherPatch)
	kept := fields.Difference(p.added()).Union(ownedIn(live, isKept)).Intersection(patches)

	entries := live.GetManagedFields()
	entry := entries[slices.IndexFunc(entries, p.isOurs)]
	entries, err := appendEntry(slices.DeleteFunc(slices.DeleteFunc(entries, p.isOurs), isKept), entry, ours.Difference(fields))
	if entry.Manager, entry.Operation = keptManager, metav1.ManagedFieldsOperationUpdate; err == nil {
		entries, err = appendEntry(entries, entry, kept)
	}
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		entries = []metav1.ManagedFieldsEntry{{}} // the server takes an empty list for no change
	}
	next := &unstructured.Unstructured{Object: p.without(live.Object, fields)}
	next.SetManagedFields(entries)
	// The sender comes to own any default that takes a field's place. If that were a patch, no other could set the field.
	if err := p.Client.Patch(ctx, next, changeTo(live), client.FieldOwner(keptManager)); err != nil {
		d, _ := matcher.New(live) // it has been decoded
		if isStale(err) {
			return explain(d, live, err)
		}
		message, _ := describe(d, nil, err) // there is no change to revert
		return &explained{"its fields cannot be withdrawn: " + message, []error{err}}
	}
	p.Live = next
	return nil
}

// without returns a copy of the content less those among the fields that the patch has added and alone owns.
func (p *Patch) without(whole map[string]any, fields *fieldpath.Set) map[string]any {
	gone := filter(p.added(), func(path fieldpath.Path) bool { return reaches(fields, path) })
	others := ownedIn(p.Live, func(e metav1.ManagedFieldsEntry) bool { return !p.isOurs(e) && !isUntracked(e) })
	// untrackedManager has all that was in the object, and so maybe what the patch had added.
	others = others.Union(ownedIn(p.Live, isUntracked).RecursiveDifference(p.added()))
	kept := ownedIn(p.Live, p.isOurs).Difference(fields.Intersection(gone)).Union(others)
	return removeFields(runtime.DeepCopyJSON(whole), gone, kept).(map[string]any)
}

// removeFields takes what is in gone and not in kept out of v, in place. A list's item goes with whatever
// others have set in it, as in an apply. A map stays for their sake, and goes once it is left empty.
func removeFields(v any, gone, kept *fieldpath.Set) any {
	visit := func(e fieldpath.PathElement) {
		goes := gone.Members.Has(e) && !kept.Members.Has(e)
		switch container := v.(type) {
		case map[string]any:
			if e.FieldName == nil {
				return
			} else if _, has := container[*e.FieldName]; !has {
				return
			}
			had := size(container[*e.FieldName])
			left := removeFields(container[*e.FieldName], gone.WithPrefix(e), kept.WithPrefix(e))
			if container[*e.FieldName] = left; (goes || had > 0 && size(left) == 0 && !kept.Members.Has(e)) && kept.WithPrefix(e).Empty() {
				delete(container, *e.FieldName)
			}
		case []any:
			if i := slices.IndexFunc(container, func(item any) bool { return content.Selects(e, item) }); i >= 0 && goes {
				v = slices.Delete(container, i, i+1)
			} else if i >= 0 {
				container[i] = removeFields(container[i], gone.WithPrefix(e), kept.WithPrefix(e))
			}
		}
	}
	gone.Members.Iterate(visit)
	gone.Children.Iterate(visit)
	return v
}
