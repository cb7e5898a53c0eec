package stamp

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// KindsSuffix follows a dependent's name in that of the entry which has its [Kinds].
const KindsSuffix = "/kinds"

// Kinds is what a dependent that owns objects of any kinds stores on its primary.
type Kinds struct {
	// Kinds lists every kind of which it may have an object.
	Kinds []Kind `json:"kinds,omitempty"`
}

// Kind is stored as "apps/v1/Deployment".
type Kind schema.GroupVersionKind

// MarshalText implements encoding.TextMarshaler.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

func (k Kind) String() string {
	return schema.GroupVersionKind(k).GroupVersion().String() + "/" + k.Kind
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *Kind) UnmarshalText(text []byte) error {
	last := strings.LastIndexByte(string(text), '/')
	if *k = Kind(schema.FromAPIVersionAndKind(string(text[:max(last, 0)]), string(text[last+1:]))); k.Version == "" || k.Kind == "" {
		return fmt.Errorf("%q is not an apiVersion and a kind, such as apps/v1/Deployment", text)
	}
	return nil
}

// KindEntry names the entry in which such a dependent keeps what a set of that kind would.
func KindEntry(dependent string, kind schema.GroupVersionKind) string {
	return dependent + "/" + Kind(kind).String()
}
