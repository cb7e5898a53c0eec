package objects

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// prove judges whose obj is. If the cache has stripped the proof, it reads the
// object live and returns that, which may be nil.
func (w *work) prove(obj client.Object) (client.Object, stamp.Ownership, stamp.Record, error) {
	w.pass.noteSecrets(obj) // no store leads to it before its takeover
	ownership, record := w.owner.Ownership(obj, w.kind)
	if ownership != stamp.Unproven {
		return obj, ownership, record, nil
	}
	whole, err := w.store.Unstripped(w.Context, obj)
	if whole == nil {
		return nil, stamp.Unclaimed, record, err
	}
	if whole.GetResourceVersion() != obj.GetResourceVersion() {
		w.saw()
	}
	obj = whole
	ownership, record = w.owner.Ownership(obj, w.kind)
	if ownership == stamp.Unproven {
		// The server itself tracks no fields here, so the record is all there is.
		ownership = w.owner.ByRecord(record)
	}
	return obj, ownership, record, nil
}

// proveOwn finds out which of the objects that name this dependent it may write.
func (w *work) proveOwn() error {
	for _, obj := range slices.Clone(w.own) {
		key := client.ObjectKeyFromObject(obj)
		// The store has read its record already, so an owner reference settles it.
		if w.owner.Controls(obj) || w.wroteBefore(obj) {
			w.item(key).own(true)
			continue
		}
		obj, ownership, _, err := w.prove(obj)
		if err != nil {
			return w.about(key, err)
		}
		w.setOwn(key, obj)
		if ownership >= stamp.Inherited {
			w.item(key).own(ownership == stamp.Proven)
		}
	}
	return nil
}

// wroteBefore reports whether obj is the very object that an earlier pass
// wrote, and nobody else has claimed it. Our marks on it may have been stripped.
func (w *work) wroteBefore(obj client.Object) bool {
	if obj.GetUID() == "" || w.item(client.ObjectKeyFromObject(obj)).uid != hashUID(obj) {
		return false
	}
	ownership, _ := w.owner.Ownership(obj, w.kind)
	return ownership == stamp.Unproven || ownership == stamp.Unclaimed || ownership == stamp.Inherited
}

func hashUID(obj client.Object) uint64 { return content.HashText(string(obj.GetUID())) }

// acquire makes an existing object the part's own, or says whose it is.
func (w *work) acquire(key client.ObjectKey, live client.Object) error {
	known := w.wroteBefore(live)
	live, ownership, record, err := w.prove(live)
	switch {
	case err != nil:
		return err
	case live == nil:
		return w.readAgain(key)
	case known:
		ownership = stamp.Proven
	}
	if ownership < stamp.Inherited {
		if live, err = w.adopt(live, ownership, record); err != nil {
			w.item(key).foreign = true
			w.followed = append(w.followed, cluster.Named(key))
			return err
		}
		record.Dependent = ""
	}
	if err := w.claim(key, record.Dependent); err != nil {
		return err
	}
	w.item(key).foreign = false
	w.item(key).own(ownership == stamp.Proven)
	w.setOwn(key, live)
	return nil
}

// adopt returns the object, without the reference to a controller that has gone, if the dependent may take it over.
func (w *work) adopt(live client.Object, ownership stamp.Ownership, record stamp.Record) (client.Object, error) {
	if err := w.mayAdopt(live, ownership, record); err != nil || ownership != stamp.Controlled {
		return live, err
	}
	gone := metav1.GetControllerOf(live).UID
	return w.edit(live, func(next client.Object) bool {
		next.SetOwnerReferences(slices.DeleteFunc(next.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == gone }))
		return true
	})
}

// mayAdopt says whose an object is, unless the dependent may take it over.
func (w *work) mayAdopt(live client.Object, ownership stamp.Ownership, record stamp.Record) error {
	adopts, err := w.adopts(live)
	if err != nil {
		return err
	}
	ref := metav1.GetControllerOf(live)
	switch ownership {
	case stamp.Predecessor:
		return &report.Wait{Reason: fmt.Sprintf("it belongs to an earlier %s of the same name, and has not been collected yet", ref.Kind)}
	case stamp.OtherWorkflow:
		return fmt.Errorf("it exists and belongs to workflow %q", record.Workflow)
	case stamp.Recorded:
		if gone, err := w.ownerGone(adopts, record.Primary.GroupKind().WithVersion(""), record.Primary.Key(), ""); !gone {
			return notOurs(err, "it exists and belongs to "+kinds.Describe(record.Primary.Kind, record.Primary.Key()))
		}
	case stamp.Controlled:
		key := client.ObjectKey{Namespace: live.GetNamespace(), Name: ref.Name}
		if gone, err := w.ownerGone(adopts, schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind), key, ref.UID); !gone {
			return notOurs(err, "it exists and is controlled by "+ref.Kind+" "+ref.Name)
		}
	default:
		if original := stamp.CopiedFrom(live, w.kind); original != "" && !adopts {
			return fmt.Errorf("it exists and is not ours: it is a copy of %s; set Adopt to use it", original)
		} else if !adopts {
			return fmt.Errorf("it exists and is not ours%s; remove it, or set Adopt", writersOf(live))
		}
	}
	return nil
}

// notOurs says whose an object is. err is that of reading its owner.
func notOurs(err error, whose string) error {
	if err != nil {
		return fmt.Errorf("%s, which cannot be read: %w", whose, err)
	}
	return errors.New(whose)
}

// writersOf names the managers of an object that nobody controls.
func writersOf(obj client.Object) string {
	var managers []string
	for _, entry := range obj.GetManagedFields() {
		if entry.Subresource == "" {
			managers = append(managers, entry.Manager)
		}
	}
	if managers == nil {
		return ""
	}
	slices.Sort(managers)
	return " (written by " + strings.Join(slices.Compact(managers), ", ") + ")"
}

// ownerGone reports whether adoption is allowed and the API server says that the
// owner no longer exists. An empty uid stands for any owner of that name.
func (w *work) ownerGone(adopts bool, gvk schema.GroupVersionKind, key client.ObjectKey, uid types.UID) (bool, error) {
	if !adopts {
		return false, nil
	}
	mapping, err := w.pass.Cluster.Client().RESTMapper().RESTMapping(gvk.GroupKind())
	if err != nil {
		return false, err
	}
	if mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		key.Namespace = ""
	}
	owner := &metav1.PartialObjectMetadata{}
	owner.SetGroupVersionKind(mapping.GroupVersionKind)
	if err = w.pass.Cluster.Live().Get(w.Context, key, owner); err != nil {
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
	return uid != "" && owner.UID != uid, nil
}
