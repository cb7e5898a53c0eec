package apply

import (
	"context"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"
)

// checkOthers returns an error that names the field and its manager if the apply was refused
// only for undoing what someone else has set. merged is what the apply would have made of fresh.
func (u *update) checkOthers(ctx context.Context, fresh, merged *unstructured.Unstructured, refusal error) error {
	var named, unnamed []string
	theirs := merged.DeepCopy()
	for _, entry := range fresh.GetManagedFields() {
		if entry.Manager == u.Manager || entry.Manager == u.clearingManager() {
			continue
		}
		FieldsOf(entry).Leaves().Iterate(func(path fieldpath.Path) {
			name := path[len(path)-1].FieldName
			if name == nil || startsWith(path, "metadata") {
				return
			}
			from, _ := valueAt(fresh.Object, path[:len(path)-1]).(map[string]any)
			to, _ := valueAt(theirs.Object, path[:len(path)-1]).(map[string]any)
			if empty, is := from[*name].(map[string]any); is && len(empty) == 0 || to == nil || reflect.DeepEqual(from[*name], to[*name]) {
				return
			}
			to[*name] = from[*name]
			field := strings.TrimPrefix(path.String(), ".")
			if text := field + " was set by " + entry.Manager; isAmong(field, causesOf(refusal)) {
				named = append(named, text)
			} else {
				unnamed = append(unnamed, text)
			}
		})
	}
	if named == nil {
		named = unnamed
	}
	if named == nil {
		return nil
	}
	switch err := u.tryInPlace(ctx, fresh, theirs); {
	case isStale(err):
		return err
	case err != nil && !namesFields(err):
		return &refused{refusal: refusal, while: "a dry run failed", other: err}
	case shareAField(refusal, err):
		return nil // our own change is refused as well
	}
	return &refused{refusal: refusal, theirs: strings.Join(firstFew(named), ", ") + "; ask for the same value, or leave the field out"}
}

func isAmong(field string, causes []metav1.StatusCause) bool {
	return slices.ContainsFunc(causes, func(c metav1.StatusCause) bool {
		return strings.HasPrefix(field, c.Field) || strings.HasPrefix(c.Field, field)
	})
}
