package apply

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/matcher"
)

// In free-form content, such as a chart's values, a null is a value. Only the server knows where
// a schema has such content. So a custom kind's nulls are sent, and left out if it refuses them.

// Normalize is [matcher.Normalize], with the nulls that an author may have meant.
func Normalize(obj client.Object, gvk schema.GroupVersionKind) (*unstructured.Unstructured, error) {
	normal, err := matcher.Normalize(obj, gvk)
	if err != nil || kinds.Native(gvk.GroupKind()) {
		return normal, err
	}
	stated, _ := content.Object(obj) // it has just been encoded
	for name := range normal.Object {
		if name == "apiVersion" || name == "kind" || name == "metadata" {
			continue
		}
		normal.Object[name], _ = content.Value(stated[name])
		content.DropNulls(normal.Object[name], func(path string) bool { return strings.HasSuffix(path, ".creationTimestamp") })
	}
	return normal, nil
}

var itemInPath = regexp.MustCompile(`(\w)\[[^]]*]`)

// dropRefusedNulls takes out the nulls that an error names, and reports whether there were any.
// It goes by the text, since the error for a field that the schema lacks has no causes.
func dropRefusedNulls(body *unstructured.Unstructured, refusal error) bool {
	text := itemInPath.ReplaceAllString(refusal.Error(), "$1")
	return content.DropNulls(body.Object, func(path string) bool { return strings.Contains(text, path[1:]+":") })
}
