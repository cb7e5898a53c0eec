package apply

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/internal/content"
)

var (
	clusterIPFields = fieldpath.NewSet(fieldpath.MakePathOrDie("spec", "clusterIP"), fieldpath.MakePathOrDie("spec", "clusterIPs"))
	errHeadless     = errors.New("spec.clusterIP cannot change")
)

// checkHeadless refuses an update in the server's place, if we made a Service headless and now stop asking
// for that. The server would accept it, and keep "None" as it keeps an address that it has allocated.
func (u *update) checkHeadless(ctx context.Context) error {
	if u.kind != corev1.SchemeGroupVersion.WithKind("Service") {
		return nil
	}
	live, err := content.CursorOn(u.live)
	if err != nil || live.Field("spec").Field("clusterIP").Content() != corev1.ClusterIPNone {
		return err
	}
	want, err := u.desired.Object(u.live)
	if err != nil {
		return err
	}
	ip, _, _ := unstructured.NestedString(want.Object, "spec", "clusterIP")
	ips, _, _ := unstructured.NestedSlice(want.Object, "spec", "clusterIPs")
	if kind, _, _ := unstructured.NestedString(want.Object, "spec", "type"); ip != "" || len(ips) > 0 || kind == string(corev1.ServiceTypeExternalName) {
		return nil
	}

	entries := u.live.GetManagedFields()
	if len(entries) == 0 {
		fresh, err := u.read(ctx)
		if err != nil {
			return err
		}
		entries = fresh.GetManagedFields()
	}
	var ours, theirs bool
	for _, entry := range entries {
		if !FieldsOf(entry).Intersection(clusterIPFields).Empty() {
			ours, theirs = ours || u.isOurs(entry), theirs || !u.isOurs(entry)
		}
	}
	switch {
	case !ours || theirs:
		return nil
	case u.Recreate && u.Changed:
		return u.checkSuccessor(ctx, errHeadless)
	}
	return fmt.Errorf("%w; revert it, or set Recreate", errHeadless)
}
