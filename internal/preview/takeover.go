package preview

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/content"
)

// afterTakeover corrects the dry run of an apply that follows a takeover. The server
// still sees the previous managers, so it has kept the fields that only they own.
func (c *Client) afterTakeover(ctx context.Context, h history, response *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	gone, kept := &fieldpath.Set{}, &fieldpath.Set{}
	var remaining []metav1.ManagedFieldsEntry
	for _, entry := range response.GetManagedFields() {
		if set := apply.FieldsOf(entry); hasEntry(h.live, entry) && !hasEntry(h.planned, entry) {
			gone = gone.Union(set)
		} else {
			kept, remaining = kept.Union(set), append(remaining, entry)
		}
	}
	if gone.Empty() {
		return response, nil
	}
	pruned := response.DeepCopy()
	without(pruned.Object, gone, kept)
	pruned.SetManagedFields(h.live.GetManagedFields())
	// Many of those fields are defaults, which only the server can put back.
	err := c.Client.Patch(ctx, pruned, client.MergeFrom(h.live))
	pruned.SetManagedFields(remaining)
	return pruned, err
}

func hasEntry(obj *unstructured.Unstructured, entry metav1.ManagedFieldsEntry) bool {
	return slices.ContainsFunc(obj.GetManagedFields(), func(other metav1.ManagedFieldsEntry) bool {
		return other.Manager == entry.Manager && other.Operation == entry.Operation && other.Subresource == entry.Subresource
	})
}

// without removes from v, in place, what is in gone and has nothing of kept in it.
func without(v any, gone, kept *fieldpath.Set) any {
	goes := func(e fieldpath.PathElement) bool {
		return gone.Members.Has(e) && !kept.Members.Has(e) && kept.WithPrefix(e).Empty()
	}
	switch v := v.(type) {
	case map[string]any:
		for name, field := range v {
			if e := (fieldpath.PathElement{FieldName: &name}); goes(e) {
				delete(v, name)
			} else {
				v[name] = without(field, gone.WithPrefix(e), kept.WithPrefix(e))
			}
		}
	case []any:
		visit := func(e fieldpath.PathElement) {
			if i := slices.IndexFunc(v, func(item any) bool { return content.Selects(e, item) }); i >= 0 && goes(e) {
				v = slices.Delete(v, i, i+1)
			} else if i >= 0 {
				without(v[i], gone.WithPrefix(e), kept.WithPrefix(e))
			}
		}
		gone.Members.Iterate(visit)
		gone.Children.Iterate(visit)
		return v
	}
	return v
}
