package owned

import (
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/eventsource"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/stamp"
)

// prove judges whose obj is. If the cache has stripped the proof, it reads the
// object live and returns that, which may be nil.
func (r *run) prove(obj client.Object) (client.Object, stamp.Title, stamp.Record, error) {
	title, record := r.owner.Title(obj, r.kind)
	if title != stamp.Unproven {
		return obj, title, record, nil
	}
	if r.step.Hub().Watches() {
		live, err := r.store.Read(r.step.Context(), client.ObjectKeyFromObject(obj))
		if live == nil {
			return nil, stamp.Unclaimed, record, err
		}
		if live.GetResourceVersion() != obj.GetResourceVersion() {
			r.step.Saw()
		}
		obj = live
		title, record = r.owner.Title(obj, r.kind)
	}
	if title == stamp.Unproven {
		// The server itself tracks no fields here, so the record is all there is.
		title = r.owner.ByRecord(record)
	}
	return obj, title, record, nil
}

// proveOwn finds out which of the objects that name this dependent it may write.
func (r *run) proveOwn() error {
	for _, obj := range slices.Clone(r.step.Own()) {
		key := client.ObjectKeyFromObject(obj)
		// The store has read its record already, so an owner reference settles it.
		if r.owner.Controls(obj) || r.wroteBefore(obj) {
			r.item(key).entitle(true)
			continue
		}
		obj, title, _, err := r.prove(obj)
		if err != nil {
			return About(r.store, key, err)
		}
		r.step.SetOwn(key, obj)
		if title >= stamp.Inherited {
			r.item(key).entitle(title == stamp.Proven)
		}
	}
	return nil
}

// wroteBefore reports whether obj is the very object that an earlier pass
// wrote, and nobody else has claimed it. Our marks on it may have been stripped.
func (r *run) wroteBefore(obj client.Object) bool {
	if obj.GetUID() == "" || r.item(client.ObjectKeyFromObject(obj)).uid != hashUID(obj) {
		return false
	}
	title, _ := r.owner.Title(obj, r.kind)
	return title == stamp.Unproven || title == stamp.Unclaimed || title == stamp.Inherited
}

func hashUID(obj client.Object) uint64 { return pass.HashText(string(obj.GetUID())) }

// acquire makes an existing object the step's own, or says whose it is.
func (r *run) acquire(key client.ObjectKey, live client.Object) error {
	known := r.wroteBefore(live)
	live, title, record, err := r.prove(live)
	switch {
	case err != nil:
		return err
	case live == nil:
		return r.readAgain(key)
	case known:
		title = stamp.Proven
	}
	if title < stamp.Inherited {
		if live, err = r.adopt(live, title, record); err != nil {
			r.item(key).foreign = true
			r.obstacles = append(r.obstacles, eventsource.Target{Namespace: key.Namespace, Name: key.Name})
			return err
		}
		record.Dependent = ""
	}
	if err := r.step.Claim(key, record.Dependent); err != nil {
		return err
	}
	r.item(key).foreign = false
	r.item(key).entitle(title == stamp.Proven)
	r.step.SetOwn(key, live)
	return nil
}

// adopt returns the object if the dependent may take it over.
func (r *run) adopt(live client.Object, title stamp.Title, record stamp.Record) (client.Object, error) {
	ref := metav1.GetControllerOf(live)
	switch title {
	case stamp.Predecessor:
		return nil, &pass.Wait{Reason: fmt.Sprintf("it belongs to an earlier %s of the same name, and has not been collected yet", ref.Kind)}
	case stamp.OtherWorkflow:
		return nil, fmt.Errorf("it exists and belongs to workflow %q", record.Workflow)
	case stamp.Recorded:
		if gone, err := r.ownerGone(record.Primary.GroupKind().WithVersion(""), record.Primary.Key(), ""); !gone {
			return nil, refusal(err, "it exists and belongs to "+kinds.Describe(record.Primary.Kind, record.Primary.Key()))
		}
	case stamp.Controlled:
		key := client.ObjectKey{Namespace: live.GetNamespace(), Name: ref.Name}
		if gone, err := r.ownerGone(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind), key, ref.UID); !gone {
			return nil, refusal(err, "it exists and is controlled by "+ref.Kind+" "+ref.Name)
		}
		return r.edit(live, func(next client.Object) bool {
			next.SetOwnerReferences(slices.DeleteFunc(next.GetOwnerReferences(), func(other metav1.OwnerReference) bool {
				return other.UID == ref.UID
			}))
			return true
		})
	default:
		if original := stamp.CopiedFrom(live, r.kind); original != "" && !r.Adopt {
			return nil, fmt.Errorf("it exists and is not ours: it is a copy of %s; set Adopt to use it", original)
		} else if !r.Adopt {
			return nil, fmt.Errorf("it exists and is not ours%s; remove it, or set Adopt", writersOf(live))
		}
	}
	return live, nil
}

func refusal(err error, whose string) error {
	if err != nil {
		return fmt.Errorf("%s, which cannot be read: %w", whose, err)
	}
	return fmt.Errorf("%s", whose)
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
func (r *run) ownerGone(gvk schema.GroupVersionKind, key client.ObjectKey, uid types.UID) (bool, error) {
	if !r.Adopt {
		return false, nil
	}
	hub := r.step.Hub()
	mapping, err := hub.Client().RESTMapper().RESTMapping(gvk.GroupKind())
	if err != nil {
		return false, err
	}
	if mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		key.Namespace = ""
	}
	owner := &metav1.PartialObjectMetadata{}
	owner.SetGroupVersionKind(mapping.GroupVersionKind)
	if err = hub.Live().Get(r.step.Context(), key, owner); err != nil {
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
	return uid != "" && owner.UID != uid, nil
}
