package stamp

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Patched is what a Patch stores on its primary, since its targets get no marks. A build that lacks the Patch reads it too.
type Patched struct {
	Kind string `json:"kind,omitempty"`
	// Targets has every object that may have been written, by namespace/name.
	Targets map[string]Target `json:"targets,omitempty"`
}

// Target is what is stored of one patched object.
type Target struct {
	UID types.UID `json:"uid"`
	// Added has the fields that were not there before. Only those are ever removed.
	Added *metav1.FieldsV1 `json:"added,omitempty"`
	// Pending has those that an apply is about to add. They count as added only if the patch then owns them.
	Pending *metav1.FieldsV1 `json:"pending,omitempty"`
	// Accepted identifies the patch together with what the server made of it, if that is not what was sent.
	Accepted string `json:"accepted,omitempty"`
}

// Things is what an External stores on its primary. A build that lacks the External reads it too.
type Things struct {
	// IDs lists every thing that may exist, the wanted one last.
	IDs []string `json:"ids,omitempty"`
}

// Keys is what an Each stores if some of its members leave no other trace of an item.
type Keys struct {
	Keys []string `json:"keys,omitempty"`
}
