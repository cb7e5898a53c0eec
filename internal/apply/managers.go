package apply

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
)

// This file tells the entries of managedFields apart.

func (w Writer) isOurs(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == w.Manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
}

func (w Writer) isForeign(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "" && entry.Manager != w.Manager
}

// clearingManager names the writes that are not applies. Under our own name they would leave an
// Update entry that could not be told from one that the operator's other code made.
func (w Writer) clearingManager() string {
	const suffix = "/clearing"
	return w.Manager[:min(len(w.Manager), metavalidation.FieldManagerMaxLength-len(suffix))] + suffix
}

// untrackedManager gets all that is in an object without managedFields, at anyone's next apply.
const untrackedManager = "before-first-apply"

func isUntracked(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == untrackedManager }

// keptManager takes over a field that was there before a patch, when that patch withdraws and others
// still share it. Otherwise they would take it for one that a patch had added, and remove it.
const keptManager = "espalier-kept"

func isKept(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == keptManager }

func (w Writer) isOtherPatch(entry metav1.ManagedFieldsEntry) bool {
	return strings.HasPrefix(entry.Manager, patchPrefix) && entry.Manager != w.Manager
}
