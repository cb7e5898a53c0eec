package matcher

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/secret"
)

// Desired is a desired object, ready to be compared and sent. It is immutable, and safe for
// concurrent use.
type Desired struct {
	content     map[string]any // as it is created
	compared    map[string]any // content less its initial-only fields
	initialOnly [][]step
	secret      bool
	digest      string
}

// New digests content that came from [Normalize]. It keeps content, which the caller must not
// change afterwards.
//
// Each initialOnly path names a field that is set at creation and then left to others:
//
//	spec.replicas
//	spec.template.spec.containers[name=main].resources
//	spec.volumeClaimTemplates[name=data].spec.resources
//	metadata.annotations["example.com/revision"]
func New(fields *unstructured.Unstructured, initialOnly ...string) (*Desired, error) {
	if fields == nil {
		return nil, errors.New("the object is nil")
	}
	d := &Desired{content: fields.Object, compared: fields.Object, secret: secret.Is(fields)}
	if d.secret && d.content["stringData"] != nil {
		return nil, errors.New("stringData is not folded into data; call Normalize first")
	}
	for _, text := range initialOnly {
		path, err := parseInitialOnly(text, d.content)
		if err != nil {
			return nil, fmt.Errorf("initial-only field %q: %w", text, err)
		}
		d.initialOnly = append(d.initialOnly, path)
		d.compared = asMap(withLiveValue(d.compared, nil, path, false))
	}

	public := d.compared
	if d.secret {
		public = maps.Clone(public)
		keys := map[string]any{}
		for key := range asMap(public["data"]) {
			keys[key] = ""
		}
		public["data"] = keys
	}
	canonical, err := appendCanonical(make([]byte, 0, 2048), public)
	if err != nil {
		return nil, err
	}
	d.digest = shortHash(canonical)
	return d, nil
}

// Digest identifies the desired content, less initial-only fields and a Secret's values.
// It is stored on objects, so it is the same in every release.
func (d *Desired) Digest() string { return d.digest }

// Object returns a copy of the content to send. With a nil live it is the object to create.
// Otherwise its initial-only fields hold live's values, and if there are any it carries live's
// resourceVersion, so that it cannot undo a later change to them.
func (d *Desired) Object(live client.Object) (*unstructured.Unstructured, error) {
	if live == nil || len(d.initialOnly) == 0 {
		return &unstructured.Unstructured{Object: runtime.DeepCopyJSON(d.content)}, nil
	}
	current, err := content.Object(live)
	if err != nil {
		return nil, err
	}
	var fields any = d.content
	for _, path := range d.initialOnly {
		fields = withLiveValue(fields, current, path, true)
	}
	if fields, err = content.Value(fields); err != nil {
		return nil, err
	}
	obj := &unstructured.Unstructured{Object: asMap(fields)}
	obj.SetResourceVersion(live.GetResourceVersion())
	return obj, nil
}

// Changes names the fields directly under parent whose desired values differ from live's, for a
// message about a refusal that names only the parent. It does not see fields that were dropped.
//
// Deprecated: It is exported only for Espalier's own use.
func (d *Desired) Changes(live client.Object, parent string) []string {
	fields, err := content.Object(live)
	if err != nil {
		return nil
	}
	var names []string
	current := asMap(fields[parent])
	for name, want := range asMap(d.compared[parent]) {
		if !everyLeaf(want, current[name], alike) || len(asList(want)) != len(asList(current[name])) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func shortHash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// appendCanonical writes the form that is digested. docs/formats.md specifies it; a change
// would rewrite every object of every operator that upgrades.
func appendCanonical(b []byte, value any) (_ []byte, err error) {
	switch v := value.(type) {
	case string:
		return appendString(b, v), nil
	case map[string]any:
		names := make([]string, 0, 16)
		for name := range v {
			names = append(names, name)
		}
		slices.Sort(names)
		b = append(b, '{')
		for _, name := range names {
			if b, err = appendCanonical(appendString(b, name), v[name]); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
		return append(b, '}'), nil
	case []any:
		b = append(b, '[')
		for _, item := range v {
			if b, err = appendCanonical(b, item); err != nil {
				return nil, err
			}
		}
		return append(b, ']'), nil
	case int64:
		return append(strconv.AppendInt(b, v, 10), ';'), nil
	case float64:
		return append(strconv.AppendFloat(b, v, 'f', -1, 64), ';'), nil
	case bool:
		return append(strconv.AppendBool(b, v), ';'), nil
	case nil:
		return append(b, "null;"...), nil
	}
	return nil, fmt.Errorf("a %T is not JSON content; call Normalize first", value)
}

func appendString(b []byte, s string) []byte {
	return append(append(strconv.AppendInt(b, int64(len(s)), 10), ':'), s...)
}
