package objects

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/matcher"
)

// This file puts our labels, record and owner reference on objects.

func (w *work) marks(key client.ObjectKey) stamp.Marks {
	return w.owner.Marks(w.part.Name, w.kind, key, w.treatment(key).Retained, w.collected(key))
}

// mark adds our marks to the desired content, and readies it for comparison. A failure goes into t.err.
func (w *work) mark(t *want) {
	if t.content == nil {
		return
	}
	if ref := metav1.GetControllerOf(t.content); ref != nil && ref.UID != w.owner.Primary.UID {
		t.err = fmt.Errorf("it cannot have %s %s as its controller: that is the primary", ref.Kind, ref.Name)
		return
	}
	if w.recordsJobs() {
		if t.err = w.prepareJob(t); t.err != nil {
			return
		}
	}
	w.marks(t.key).PutContent(t.content)
	treatment := w.treatment(t.key)
	if treatment.irreplaceable() {
		stamp.SetAnnotation(t.content, stamp.OnceAnnotation, "true")
	}
	if w.pass.shard != "" {
		stamp.SetLabel(t.content, stamp.OwnerShardLabel, w.pass.shard)
		treatment.InitialOnly = append(slices.Clip(treatment.InitialOnly), shardPath)
	}
	t.desired, t.err = matcher.New(t.content, treatment.InitialOnly...)
}

// putMarks gives an object our marks, and leaves its content alone.
func (w *work) putMarks(live client.Object) (client.Object, error) {
	key := client.ObjectKeyFromObject(live)
	if err := w.finalizeFor(key); err != nil {
		return nil, err
	}
	if err := w.confirmClaim(live); err != nil {
		return nil, err
	}
	return w.edit(live, func(next client.Object) bool { return w.marks(key).Put(next) || w.ownRecord(next) })
}

// confirmClaim comes before a write that makes an object go with the primary. The garbage
// collector may have taken our reference off, for a primary that the cache still shows.
func (w *work) confirmClaim(live client.Object) error {
	key := client.ObjectKeyFromObject(live)
	if w.collected(key) && !w.owner.Primary.Collectable(live) || !w.item(key).proven && w.owner.Primary.UID != "" {
		return w.confirm()
	}
	return nil
}

// ownRecord makes our field manager an owner of the record on an object that is never applied.
// After a restore only the tool's is, and the object could then never be proved ours.
func (w *work) ownRecord(obj client.Object) bool {
	if ownership, _ := w.owner.Ownership(obj, w.kind); ownership != stamp.Inherited || w.owner.Primary.UID == "" || len(obj.GetManagedFields()) == 0 {
		return false
	}
	fields := &metav1.FieldsV1{}
	fields.SetRawBytes([]byte(`{"f:metadata":{"f:annotations":{"f:` + stamp.RecordAnnotation + `":{}}}}`))
	obj.SetManagedFields(append(obj.GetManagedFields(), metav1.ManagedFieldsEntry{
		Manager: w.owner.Workflow(), Operation: metav1.ManagedFieldsOperationUpdate,
		APIVersion: w.store.GVK().GroupVersion().String(), FieldsType: "FieldsV1", FieldsV1: fields,
	}))
	return true
}
