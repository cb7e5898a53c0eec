package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// Document is one object of a file.
type Document struct {
	*unstructured.Unstructured
	File string
	// Unquoted names, as "line 3", where [Document.Into] took as text what kubectl would not.
	Unquoted []string

	node *yaml.Node
}

func (d *Document) String() string {
	return strings.TrimSpace(kinds.Describe(d.GetKind(), client.ObjectKeyFromObject(d)))
}

// Wrap puts the file and the object in front of each cause that is not nil.
func (d *Document) Wrap(causes ...error) error {
	var errs []error
	for _, cause := range causes {
		if cause != nil {
			errs = append(errs, fmt.Errorf("%s: %s: %w", d.File, d, cause))
		}
	}
	return errors.Join(errs...)
}

// Into reads the document again, as the type of typed says what each value means, and
// fills typed. It refuses unknown fields and wrong types.
func (d *Document) Into(typed any) error {
	if err := d.readAgain(reflect.TypeOf(typed), false); err != nil {
		return err
	}
	text, err := json.Marshal(d.Object)
	if err == nil {
		err = json.Unmarshal(text, typed)
	}
	return d.Wrap(err)
}

// readAgain replaces the document's content by what it means for a Go type.
func (d *Document) readAgain(t reflect.Type, lenient bool) error {
	reader := decoder{secret: d.GetKind() == "Secret", lenient: lenient}
	content, err := reader.value(d.node, t)
	if err == nil {
		d.Object, d.Unquoted = content.(map[string]any), slices.Compact(reader.unquoted)
	}
	return d.Wrap(err)
}

// CheckTypes is [Document.Into] for the scheme's type. Without one, only the metadata has a type.
func (d *Document) CheckTypes(scheme *runtime.Scheme) error {
	typed, err := scheme.New(d.GroupVersionKind())
	if _, untyped := typed.(runtime.Unstructured); err != nil || untyped {
		return d.Into(&anyKind{})
	}
	return d.Into(typed)
}

// anyKind stands for a kind with no Go type. It has no unknown fields.
type anyKind struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
}

// DropServerFields drops what a cluster added to a saved object.
func (d *Document) DropServerFields() {
	delete(d.Object, "status")
	for _, name := range content.ServerSetMetadata {
		unstructured.RemoveNestedField(d.Object, "metadata", name)
	}
	for key := range d.GetAnnotations() {
		if key == corev1.LastAppliedConfigAnnotation || strings.HasPrefix(key, stamp.StatePrefix) {
			unstructured.RemoveNestedField(d.Object, "metadata", "annotations", key)
		}
	}
}

// Line returns the line of a field such as spec.ports[0].name, or of the nearest one above it.
func (d *Document) Line(field string) int {
	n, line := d.node, d.node.Line
	steps := strings.FieldsFunc(field, func(r rune) bool { return strings.ContainsRune(".[]", r) })
	// A key may have dots of its own.
	for from, to := 0, 1; to <= len(steps); to++ {
		if at, value := child(n, strings.Join(steps[from:to], ".")); value != nil {
			n, line, from = value, at, to
		}
	}
	return line
}

// child returns a field of a map or an item of a list, and its line.
func child(n *yaml.Node, name string) (line int, _ *yaml.Node) {
	n = resolved(n)
	if i, err := strconv.Atoi(name); err == nil && n.Kind == yaml.SequenceNode && i >= 0 && i < len(n.Content) {
		return n.Content[i].Line, resolved(n.Content[i])
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if n.Kind == yaml.MappingNode && resolved(pair[0]).Value == name {
			return pair[0].Line, resolved(pair[1])
		}
	}
	return 0, nil
}

func resolved(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

// Listed joins the first few parts, and counts the rest.
func Listed(parts []string) string {
	const named = 8
	if len(parts) > named {
		return fmt.Sprintf("%s and %d more", strings.Join(parts[:named], ", "), len(parts)-named)
	}
	return strings.Join(parts, ", ")
}

func (d *Document) checkKind() error {
	if d.GetKind() == "" || d.GetAPIVersion() == "" {
		return fmt.Errorf("%s: line %d: a document lacks its kind or its apiVersion; it has %s",
			d.File, d.node.Line, Listed(slices.Sorted(maps.Keys(d.Object))))
	} else if d.GroupVersionKind().Version == "" {
		return fmt.Errorf("%s: line %d: %.60q is not an apiVersion, such as apps/v1", d.File, d.Line("apiVersion"), d.GetAPIVersion())
	}
	return nil
}
