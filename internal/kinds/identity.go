package kinds

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Describe names an object as messages do: "Deployment shop/web".
func Describe(kind string, key client.ObjectKey) string {
	if key.Namespace == "" {
		return kind + " " + key.Name
	}
	return kind + " " + key.String()
}

// CompareKeys orders keys by namespace, then name.
func CompareKeys(a, b client.ObjectKey) int {
	if c := strings.Compare(a.Namespace, b.Namespace); c != 0 {
		return c
	}
	return strings.Compare(a.Name, b.Name)
}

// CompareObjects is CompareKeys for objects.
func CompareObjects(a, b client.Object) int {
	return CompareKeys(client.ObjectKeyFromObject(a), client.ObjectKeyFromObject(b))
}

// Newer reports whether a is a later resourceVersion of one resource than b. It is
// false if they cannot be compared.
func Newer(a, b string) bool {
	if a == b || a == "" || b == "" {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
