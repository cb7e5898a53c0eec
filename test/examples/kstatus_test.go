package examples

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
)

func TestFault61NewPrimaryIsNotCurrent(t *testing.T) {
	t.Parallel()
	c := shared.Get(t)
	namespace := c.Namespace(t)
	database := &unstructured.Unstructured{Object: parse(t, `{apiVersion: postgres.espalier.dev/v1alpha1, kind: Database,
  metadata: {name: shop}, spec: {adminSecretName: admin, databaseName: shop, roleName: shop}}`)}
	database.SetNamespace(namespace)
	for _, primary := range []*unstructured.Unstructured{openSearch(t, namespace, "logs", ""), database} {
		created := harness.Create(t, c, primary).DeepCopy()
		harness.Must(t, c.Client.Get(t.Context(), client.ObjectKeyFromObject(primary), primary))
		for _, seen := range []*unstructured.Unstructured{created, primary} {
			result, err := status.Compute(seen)
			if harness.Must(t, err); result.Status != status.InProgressStatus {
				t.Errorf("kstatus calls a new %s %s: %s", seen.GetKind(), result.Status, result.Message)
			}
		}
	}
}
