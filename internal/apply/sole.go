package apply

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/matcher"
)

// ownAlone takes the desired fields away from whoever wrote the object before. An apply shares
// a field whose value it does not change, and a shared field stays when we drop it.
//
// It comes before the apply, after which nothing would show that it is still to do.
func (u *update) ownAlone(ctx context.Context) error {
	before := u.live.GetManagedFields()
	if len(before) > 0 && !slices.ContainsFunc(before, u.isAnothers) {
		return nil
	}
	// Only the server knows by which keys the desired lists go.
	trial, err := u.apply(ctx, u.desired, u.live, matcher.Recorded(u.live).Residue, true, client.DryRunAll)
	if err != nil {
		return err
	}
	after := trial.GetManagedFields()
	i := slices.IndexFunc(after, u.isOurs)
	if i < 0 {
		return nil // no fields are tracked here
	}
	ours := fieldsOf(after[i])

	var entries []metav1.ManagedFieldsEntry
	var shared bool
	for _, entry := range after {
		if u.isOurs(entry) {
			continue
		}
		fields := fieldsOf(entry)
		if u.isAnothers(entry) {
			shared = shared || !fields.Intersection(ours).Empty()
			fields = filter(fields, func(path fieldpath.Path) bool { return !reaches(ours, structOf(path)) })
		}
		if entries, err = appendEntry(entries, entry, fields); err != nil {
			return err
		}
	}
	if !shared {
		return nil
	}
	// What we applied before stays ours, so that the apply drops what is no longer desired.
	if j := slices.IndexFunc(before, u.isOurs); j >= 0 {
		ours = ours.Union(fieldsOf(before[j]))
	}
	if entries, err = appendEntry(entries, after[i], ours.Difference(fieldpath.NewSet(digestField))); err != nil {
		return err
	}
	return u.setManagedFields(ctx, entries)
}

func (w Writer) isAnothers(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "" && entry.Manager != w.Manager
}

// structOf cuts a path that is in a list item after that item's field. Whoever created the object
// owns the defaults in there too, and those would keep half a probe alive once we drop it.
func structOf(path fieldpath.Path) fieldpath.Path {
	for i := len(path) - 2; i >= 0 && path[i+1].FieldName != nil; i-- {
		if path[i].FieldName == nil {
			return path[:i+2]
		}
	}
	return path
}
