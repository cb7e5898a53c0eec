package apply

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
)

// NeedsTakeover reports whether a previous manager still owns fields of live. An Update makes
// them ours, and so removes those that are no longer desired.
func (w Writer) NeedsTakeover(live client.Object) bool {
	return slices.ContainsFunc(live.GetManagedFields(), w.isPrevious)
}

// TakenOver reports whether live has been taken over already. That happens once: whoever
// writes under a previous manager's name after it is someone else.
func (w Writer) TakenOver(live client.Object) bool {
	entries := live.GetManagedFields()
	i := slices.IndexFunc(entries, w.isOurs)
	return i >= 0 && !slices.ContainsFunc(entries, func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Subresource != "" || w.isOurs(entry) || !slices.Contains(w.PreviousManagers, entry.Manager) {
			return false
		}
		// An update owns only what it changed, so one that shares fields with us came first.
		theirs := w.inheritable(entry)
		return theirs.Has(digestField) || entry.Operation == metav1.ManagedFieldsOperationUpdate && !theirs.Intersection(fieldsOf(entries[i])).Empty()
	})
}

func (w Writer) isPrevious(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "" && !w.isOurs(entry) &&
		(entry.Manager == w.clearingManager() || slices.Contains(w.PreviousManagers, entry.Manager) && !w.inheritable(entry).Empty())
}

// inheritable returns the fields that a takeover takes from an entry. Operators share manager
// names, so a finalizer or another owner's reference may be anyone's, and stays where it is.
func (w Writer) inheritable(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	fields := fieldsOf(entry)
	if entry.Manager == w.clearingManager() || entry.Operation == metav1.ManagedFieldsOperationApply && fields.Has(digestField) {
		return fields // it is our own
	}
	ours := fieldpath.PathElement{Key: fieldpath.KeyByFields("uid", string(w.Owner))}
	left := filter(fields, func(path fieldpath.Path) bool {
		return len(path) > 2 && (startsWith(path, "metadata", "finalizers") || startsWith(path, "metadata", "ownerReferences") && !path[2].Equals(ours))
	})
	return filter(fields, func(path fieldpath.Path) bool { return !reaches(left, path) })
}

func (w Writer) isOurs(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == w.Manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
}

// takeOver moves previous managers' fields into our Apply entry. It changes no content.
func (u *update) takeOver(ctx context.Context) error {
	entries, err := u.mergedEntries(u.live.GetManagedFields())
	if err != nil {
		return err
	}
	return u.setManagedFields(ctx, entries)
}

func (u *update) setManagedFields(ctx context.Context, entries []metav1.ManagedFieldsEntry) error {
	patch, err := json.Marshal(map[string]any{"metadata": metav1.ObjectMeta{
		UID: u.live.GetUID(), ResourceVersion: u.live.GetResourceVersion(), ManagedFields: entries,
	}})
	if err != nil {
		return err
	}
	return u.patch(ctx, patch)
}

// patch sends a merge patch, under the manager whose fields the next takeover collects.
func (u *update) patch(ctx context.Context, patch []byte) error {
	response := u.target(u.live)
	err := u.Client.Patch(ctx, response, client.RawPatch(types.MergePatchType, patch), client.FieldOwner(u.clearingManager()))
	if err == nil {
		u.live, u.written = response, response
	}
	return err
}

func (w Writer) mergedEntries(entries []metav1.ManagedFieldsEntry) (_ []metav1.ManagedFieldsEntry, err error) {
	obj := &metav1.PartialObjectMetadata{}
	var names []string
	for i, entry := range entries {
		if !w.isPrevious(entry) {
			obj.ManagedFields = append(obj.ManagedFields, *entry.DeepCopy()) // csaupgrade writes through FieldsV1
			continue
		}
		taken := w.inheritable(entry)
		if obj.ManagedFields, err = appendEntry(obj.ManagedFields, entry, fieldsOf(entry).Difference(taken)); err != nil {
			return nil, err
		}
		// csaupgrade takes one Update entry per name, and no Apply entry.
		entry.Manager, entry.Operation = w.Manager+"/"+strconv.Itoa(i), metav1.ManagedFieldsOperationUpdate
		names = append(names, entry.Manager)
		if obj.ManagedFields, err = appendEntry(obj.ManagedFields, entry, taken); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		if err := csaupgrade.UpgradeManagedFields(obj, sets.New(name), w.Manager); err != nil {
			return nil, err
		}
	}

	// Until we own the digest again the object does not match, so a crash cannot lose the apply
	// that has to follow.
	ours := obj.ManagedFields[slices.IndexFunc(obj.ManagedFields, w.isOurs)]
	raw, err := fieldsOf(ours).Difference(fieldpath.NewSet(digestField)).ToJSON()
	ours.FieldsV1.SetRawBytes(raw)
	return obj.ManagedFields, err
}
