package helm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
)

// ownObjects says what a render sees of the release itself.
type ownObjects struct {
	// earlier is what an earlier render saw. If frozen, this one sees just that; otherwise only where the object has gone.
	earlier []*unstructured.Unstructured
	frozen  bool
	// unserved is the APIs that it must not see.
	unserved []string
}

// lookups answers the template function lookup in one render.
type lookups[P client.Object] struct {
	release *release[P]
	own     *ownObjects

	seen    []*unstructured.Unstructured // of the release's own objects
	refused []string
}

// lookupError is a read that has failed, and so no fault of the chart's.
type lookupError struct {
	id  objectID
	err error
}

func (e *lookupError) Error() string { return fmt.Sprintf("looking up %s: %v", e.id, e.err) }
func (e *lookupError) Unwrap() error { return e.err }

func (l *lookups[P]) lookup(apiVersion, kind, namespace, name string) ([]*unstructured.Unstructured, error) {
	id := objectID{apiVersion, kind, namespace, name}
	found, err := l.find(id)
	if err != nil {
		return nil, &lookupError{id, err}
	}
	return found, nil
}

func (l *lookups[P]) find(id objectID) ([]*unstructured.Unstructured, error) {
	r := l.release
	namespaced, _, err := r.isNamespaced(id.gvk())
	if err != nil {
		return nil, err
	} else if !namespaced {
		id.Namespace = ""
	}
	if id.Namespace != r.key.Namespace && (r.chart.AllowLookup == nil || !r.chart.AllowLookup(r.primary, id.gvk().GroupKind(), id.key())) {
		if !slices.Contains(l.refused, id.String()) {
			l.refused = append(l.refused, id.String())
		}
		return nil, nil
	}
	if namespaced && id.Namespace == "" && id.Name != "" {
		return nil, nil
	}
	live, err := r.s.Read(id.gvk(), id.key())
	if err != nil {
		return nil, err
	}

	byKey := map[client.ObjectKey]*unstructured.Unstructured{}
	for _, obj := range live {
		if !isBookkeeping(obj) && (!l.own.frozen || !r.isOwn(obj)) {
			byKey[client.ObjectKeyFromObject(obj)] = obj
		}
	}
	for _, obj := range l.own.earlier {
		if key := client.ObjectKeyFromObject(obj); id.covers(idOf(obj)) && (l.own.frozen || byKey[key] == nil) {
			byKey[key] = obj
		}
	}
	return l.answer(byKey), nil
}

// answer puts the objects in order, and notes the release's own.
func (l *lookups[P]) answer(byKey map[client.ObjectKey]*unstructured.Unstructured) (found []*unstructured.Unstructured) {
	for _, obj := range byKey {
		if l.release.isOwn(obj) {
			obj = obj.DeepCopy()
			obj.SetManagedFields(nil) // they would fill the record
			if !slices.ContainsFunc(l.seen, func(other *unstructured.Unstructured) bool { return idOf(other) == idOf(obj) }) {
				l.seen = append(l.seen, obj)
			}
		}
		found = append(found, obj)
	}
	slices.SortFunc(found, func(a, b *unstructured.Unstructured) int {
		return cmp.Or(strings.Compare(a.GetNamespace(), b.GetNamespace()), strings.Compare(a.GetName(), b.GetName()))
	})
	return found
}

// isBookkeeping is true of the Secrets in which we and Helm keep releases. They change with each revision.
func isBookkeeping(obj *unstructured.Unstructured) bool {
	return idOf(obj).is(secretKind) && (strings.HasPrefix(obj.GetName(), secretPrefix) || obj.Object["type"] == helmSecretType)
}

func (r *release[P]) warnOfLookups(before, now *record) {
	var errs []error
	for _, refused := range now.Refused {
		if before == nil || !slices.Contains(before.Refused, refused) {
			errs = append(errs, errors.New(refused))
		}
	}
	if errs != nil {
		r.s.Eventf(corev1.EventTypeWarning, "LookupRefused",
			"lookup reads only the namespace %s, unless AllowLookup says otherwise, so it found nothing for: %v", r.key.Namespace, dependent.Join(errs...))
	}
}
