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
	if len(before) > 0 && !slices.ContainsFunc(before, u.isForeign) {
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
	ours := FieldsOf(after[i])
	entries, shared, err := u.unshare(after, ours, u.isForeign)
	if err != nil || !shared {
		return err
	}
	// What we applied before stays ours, so that an apply drops what is no longer desired.
	switch j := slices.IndexFunc(before, u.isOurs); {
	case j < 0:
	case before[j].APIVersion == after[i].APIVersion:
		ours = ours.Union(FieldsOf(before[j]))
	default:
		if entries, err = appendEntry(entries, u.waitingEntry(before[j].APIVersion), FieldsOf(before[j])); err != nil {
			return err
		}
	}
	if entries, err = appendEntry(entries, after[i], ours.Difference(fieldpath.NewSet(digestField))); err != nil {
		return err
	}
	return u.setManagedFields(ctx, entries)
}

// unshare returns all entries but ours, with our fields taken out of those that from picks.
func (w Writer) unshare(all []metav1.ManagedFieldsEntry, ours *fieldpath.Set, from func(metav1.ManagedFieldsEntry) bool) (entries []metav1.ManagedFieldsEntry, shared bool, err error) {
	for _, entry := range all {
		if w.isOurs(entry) {
			continue
		}
		fields := FieldsOf(entry)
		if from(entry) {
			shared = shared || !fields.Intersection(ours).Empty()
			fields = filter(fields, func(path fieldpath.Path) bool { return !reaches(ours, structOf(path)) })
		}
		if entries, err = appendEntry(entries, entry, fields); err != nil {
			return nil, false, err
		}
	}
	return entries, shared, nil
}

func (w Writer) sharesUntracked(live client.Object) bool {
	entries := live.GetManagedFields()
	i, j := slices.IndexFunc(entries, w.isOurs), slices.IndexFunc(entries, isUntracked)
	return i >= 0 && j >= 0 && !FieldsOf(entries[i]).Intersection(FieldsOf(entries[j])).Empty()
}

// ownUntracked is ownAlone for untrackedManager. It follows the apply, whose response is the
// first sign of it where a cache strips managedFields.
func (u *update) ownUntracked(ctx context.Context) error {
	if !u.sharesUntracked(u.live) {
		return nil
	}
	all := u.live.GetManagedFields()
	ours := all[slices.IndexFunc(all, u.isOurs)]
	entries, _, err := u.unshare(all, FieldsOf(ours), isUntracked)
	if err != nil {
		return err
	}
	return u.setManagedFields(ctx, append(entries, ours))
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
