package apply

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/structured-merge-diff/v4/fieldpath"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/secret"
	"github.com/espalier/espalier/matcher"
)

const (
	patchPrefix = "espalier-patch/"
	// InSecret is the difference in a Secret's values. A hash of those would let guesses be tested.
	InSecret = "secret"
)

// PatchManager returns the field manager of one dependent of one primary. It is stored on the targets, so it never changes.
func PatchManager(workflow, kind string, primary client.ObjectKey, dependent string) string {
	sum := sha256.Sum256([]byte(strings.Join([]string{workflow, kind, primary.Namespace, primary.Name, dependent}, "/")))
	name, suffix := patchPrefix+strings.TrimPrefix(primary.String(), "/")+"/"+dependent, "/"+hex.EncodeToString(sum[:6])
	return strings.ToValidUTF8(name[:min(len(name), metavalidation.FieldManagerMaxLength-len(suffix))], "") + suffix
}

// Patch is some fields on an object that is someone else's. That gets no annotation to match it
// by, so the fields are compared by value. Every request is conditional on the version of Live.
type Patch struct {
	Writer
	Live client.Object
	// Added has the fields that were not there before the patch. It may be nil.
	Added *metav1.FieldsV1
	// Pending has those that the next Apply would add. If that does not arrive, someone else may set them.
	Pending *metav1.FieldsV1
}

// Written reports whether the object has any field of the patch.
func (p *Patch) Written() bool { return slices.ContainsFunc(p.Live.GetManagedFields(), p.isOurs) }

// added returns Added, with those of Pending that have arrived.
func (p *Patch) added() *fieldpath.Set {
	return decodeSet(p.Added).Union(p.stillOurs(decodeSet(p.Pending)))
}

func (p *Patch) stillOurs(fields *fieldpath.Set) *fieldpath.Set {
	ours := ownedIn(p.Live, p.isOurs)
	return filter(fields, func(path fieldpath.Path) bool { return reaches(ours, path) })
}

func (p *Patch) setAdded(added, pending *fieldpath.Set) (err error) {
	if p.Added, err = encodeSet(added); err == nil {
		p.Pending, err = encodeSet(pending)
	}
	return err
}

func patchBody(d *matcher.Desired) *unstructured.Unstructured {
	body, _ := d.Object(nil) // only a live object can fail to be read
	claimAlias(body)
	return body
}

// Difference is empty if the patch owns just the desired fields, with the desired values. Otherwise
// it identifies both, so that what a server has made of them can be recognised later.
func (p *Patch) Difference(d *matcher.Desired) (string, error) {
	fields, err := content.Unstructured(content.WithoutManagedFields(p.Live))
	if err != nil {
		return "", err
	}
	ours, have := ownedIn(p.Live, p.isOurs), any(map[string]any{})
	if !ours.Empty() {
		have = extract(fields, ours)
	}
	want := patchBody(d).Object
	delete(want, "apiVersion")
	delete(want, "kind")
	unstructured.RemoveNestedField(want, "metadata", "name")
	unstructured.RemoveNestedField(want, "metadata", "namespace")
	if metadata, _ := want["metadata"].(map[string]any); len(metadata) == 0 {
		delete(want, "metadata")
	}
	if reflect.DeepEqual(have, any(want)) {
		return "", nil
	}
	if fields, _ := have.(map[string]any); secret.Is(p.Live) {
		if data, _ := want["data"].(map[string]any); len(data) > 0 && !reflect.DeepEqual(fields["data"], any(data)) {
			return InSecret, nil
		}
		delete(fields, "data")
		delete(want, "data")
	}
	text, err := json.Marshal([]any{want, have, ours.String()})
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8]), err
}

// Settle leaves in Added what the patch has added and still has, and nothing in Pending.
func (p *Patch) Settle() error { return p.setAdded(p.stillOurs(p.added()), &fieldpath.Set{}) }

// Outgrown reports whether Settle would drop anything.
func (p *Patch) Outgrown() bool {
	return !p.stillOurs(p.added()).Equals(decodeSet(p.Added).Union(decodeSet(p.Pending)))
}

// Apply writes the fields, and makes Live the response. Try must come first.
func (p *Patch) Apply(ctx context.Context, d *matcher.Desired) error {
	response, err := p.send(ctx, d, p.Writer)
	if err != nil {
		return explain(d, p.Live, err)
	}
	p.Live = response
	return nil
}

func (p *Patch) send(ctx context.Context, d *matcher.Desired, as Writer, options ...client.PatchOption) (client.Object, error) {
	body := patchBody(d)
	body.SetUID(p.Live.GetUID()) // so that it cannot create
	response := as.target(body)
	response.SetResourceVersion(p.Live.GetResourceVersion())
	return response, p.Client.Patch(ctx, response, applyPatch{body}, append(options, client.FieldOwner(as.Manager), client.ForceOwnership)...)
}
