package stamp

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/matcher"
)

// Ownership is the right that an owner has to an object.
type Ownership int

const (
	// Unclaimed objects have neither a controller nor a record that holds.
	Unclaimed Ownership = iota
	// Controlled objects have a controller owner that is not the primary.
	Controlled
	// Recorded objects belong to another primary, by their record.
	Recorded
	// OtherWorkflow objects belong to another workflow of the same primary.
	OtherWorkflow
	// Predecessor objects belong to a deleted primary of the same name, and
	// the garbage collector is about to take them.
	Predecessor
	// Unproven objects have our record, but no managedFields to vouch for it.
	Unproven
	// Inherited objects were left by a primary of the same name, or restored from
	// a backup. They may be taken up, and until then must not be deleted.
	Inherited
	// Proven objects are ours to change and to delete.
	Proven
)

// Ownership judges whose obj is. Labels play no part: other controllers copy them.
func (o Owner) Ownership(obj client.Object, kind string) (Ownership, Record) {
	record, recorded := Read(obj, kind)
	ourWorkflow := slices.Contains(o.Managers, record.Workflow)

	if ref := metav1.GetControllerOfNoCopy(obj); ref != nil {
		switch {
		case !o.inScope(obj) || !o.Primary.namedBy(*ref):
			return Controlled, record
		case ref.UID != o.Primary.UID:
			return Predecessor, record
		case recorded && !ourWorkflow:
			return OtherWorkflow, record
		case ref.UID == "":
			return Inherited, record
		}
		return Proven, record
	}

	switch {
	case !recorded:
		return Unclaimed, record
	case record.Primary.GroupKind() != o.Primary.GroupKind() || record.Primary.Key() != o.Primary.Key():
		return Recorded, record
	case !ourWorkflow:
		return OtherWorkflow, record
	case len(obj.GetManagedFields()) == 0:
		return Unproven, record
	case !matcher.Owns(obj, record.Workflow, "metadata", "annotations", RecordAnnotation):
		return Inherited, record // a restore writes the record under its own name
	}
	return o.ByRecord(record), record
}

// Controls reports whether the primary is obj's controller owner.
func (o Owner) Controls(obj client.Object) bool {
	ref := metav1.GetControllerOfNoCopy(obj)
	return ref != nil && ref.UID != "" && o.inScope(obj) && o.Primary.referredBy(*ref)
}

func (o Owner) inScope(obj client.Object) bool {
	return o.Primary.Namespace == "" || o.Primary.Namespace == obj.GetNamespace()
}

// ByRecord returns the ownership that a record of ours gives, once it is trusted.
func (o Owner) ByRecord(record Record) Ownership {
	if record.Primary.UID == "" || record.Primary.UID != o.Primary.UID {
		return Inherited
	}
	return Proven
}

// Collectable reports whether obj would be collected with the primary.
func (p Primary) Collectable(obj metav1.Object) bool {
	return slices.ContainsFunc(obj.GetOwnerReferences(), p.referredBy)
}

func (p Primary) referredBy(ref metav1.OwnerReference) bool {
	return ref.UID == p.UID && p.namedBy(ref)
}

func (p Primary) namedBy(ref metav1.OwnerReference) bool {
	return ref.Name == p.Name && schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == p.GroupKind()
}
