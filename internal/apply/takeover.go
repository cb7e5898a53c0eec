package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
)

// NeedsTakeover reports whether live has fields that are to become ours alone: a previous
// manager's, or those that were there when its managedFields were cleared. An Update sees to that.
func (w Writer) NeedsTakeover(live client.Object) bool {
	return w.hasPrevious(live) || w.sharesUntracked(live)
}

func (w Writer) hasPrevious(live client.Object) bool {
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
		return theirs.Has(digestField) || entry.Operation == metav1.ManagedFieldsOperationUpdate && !theirs.Intersection(FieldsOf(entries[i])).Empty()
	})
}

func (w Writer) isPrevious(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "" && !w.isOurs(entry) &&
		(entry.Manager == w.clearingManager() || slices.Contains(w.PreviousManagers, entry.Manager) && !w.inheritable(entry).Empty())
}

// inheritable returns the fields that a takeover takes from an entry. Operators share manager
// names, so a finalizer or another owner's reference may be anyone's, and stays where it is.
func (w Writer) inheritable(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	fields := FieldsOf(entry)
	if entry.Manager == w.clearingManager() || entry.Operation == metav1.ManagedFieldsOperationApply && fields.Has(digestField) {
		return fields // it is our own
	}
	ours := fieldpath.PathElement{Key: fieldpath.KeyByFields("uid", string(w.Owner))}
	left := filter(fields, func(path fieldpath.Path) bool {
		return len(path) > 2 && (startsWith(path, "metadata", "finalizers") || startsWith(path, "metadata", "ownerReferences") && !path[2].Equals(ours))
	})
	return filter(fields, func(path fieldpath.Path) bool { return !reaches(left, path) })
}

// takeOver moves previous managers' fields into our Apply entry, if there are any. It changes no content.
//
// An entry has the fields of one API version, and only the server can convert them. So those of
// other versions wait under the clearing manager, each for an apply of its own.
func (u *update) takeOver(ctx context.Context) error {
	if !u.hasPrevious(u.live) {
		return nil
	}
	var entries []metav1.ManagedFieldsEntry
	taken := map[string]*fieldpath.Set{}
	for _, entry := range u.live.GetManagedFields() {
		fields, ours := FieldsOf(entry), u.isOurs(entry)
		if !ours && !u.isPrevious(entry) && !slices.Contains(u.PreviousManagers, entry.Manager) {
			entries = append(entries, entry)
			continue
		}
		var err error
		if entry.APIVersion, err = u.servedAs(entry.APIVersion); err != nil {
			return err
		}
		if ours || u.isPrevious(entry) {
			inherited := fields
			if !ours {
				inherited = u.inheritable(entry)
			}
			taken[entry.APIVersion] = inherited.Union(cmp.Or(taken[entry.APIVersion], &fieldpath.Set{}))
			fields = fields.Difference(inherited)
		}
		if entries, err = appendEntry(entries, entry, fields); err != nil {
			return err
		}
	}

	// The current version goes last, since each apply leaves our entry in that one.
	versions := slices.Sorted(maps.Keys(taken))
	first := versions[max(0, slices.IndexFunc(versions, func(version string) bool { return version != u.kind.GroupVersion().String() }))]
	for _, version := range versions {
		entry := u.waitingEntry(version)
		if version == first {
			entry.Manager, entry.Operation = u.Manager, metav1.ManagedFieldsOperationApply
		}
		// Until we own the digest again the object does not match, so a crash cannot lose the apply
		// that has to follow.
		var err error
		if entries, err = appendEntry(entries, entry, taken[version].Difference(fieldpath.NewSet(digestField))); err != nil {
			return err
		}
	}
	return u.setManagedFields(ctx, entries)
}

// waitingEntry returns an entry for fields that the next takeover collects.
func (w Writer) waitingEntry(version string) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{
		Manager: w.clearingManager(), Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: version, FieldsType: "FieldsV1",
	}
}

// servedAs returns version, or the kind's own if that one has gone. The server would throw
// away an entry that it cannot convert, and most fields keep their names.
func (u *update) servedAs(version string) (string, error) {
	current := u.kind.GroupVersion().String()
	if version == current {
		return current, nil
	}
	_, err := u.Client.RESTMapper().RESTMapping(u.kind.GroupKind(), schema.FromAPIVersionAndKind(version, u.kind.Kind).Version)
	if meta.IsNoMatchError(err) {
		return current, nil
	}
	return version, err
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
