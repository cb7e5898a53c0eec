package helm

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/helm/internal/chart"
)

// record is the content of the release's Secret: all that is needed to render the same output again, and to
// uninstall it. It is stored before anything of that output is written, and is never changed in place.
type record struct {
	// ID is new for each output, and names its run of hooks.
	ID       string `json:"id"`
	Revision int    `json:"revision"`
	// Pending is install or upgrade, until the objects have been written and the hooks have run.
	Pending string `json:"pending,omitempty"`
	// TakingOver is true until Helm's Secrets have been relabelled.
	TakingOver bool `json:"takingOver,omitempty"`
	// Removed is true if the release has gone, and only its generated values are kept.
	Removed bool `json:"removed,omitempty"`

	// Own is what lookup saw of the release's own objects when the revision was made.
	Own []*unstructured.Unstructured `json:"own,omitempty"`
	// Unserved is the APIs of the templates' own CRDs that the server lacked then.
	Unserved []string `json:"unserved,omitempty"`
	// Refused is the lookups that have been warned of.
	Refused []string `json:"refused,omitempty"`

	DeleteHooks []hook `json:"deleteHooks,omitempty"`
	// HelmHooks is the objects that Helm's hooks had left at the takeover.
	HelmHooks []types.UID `json:"helmHooks,omitempty"`
	// Claims is the volume claims of all revisions, as namespace/name. A name that ends in * is a StatefulSet's.
	Claims []string `json:"claims,omitempty"`
	// Secrets is those of all revisions, as namespace/name.
	Secrets []string `json:"secrets,omitempty"`

	digest    string
	generated chart.Generated
	secret    *unstructured.Unstructured // as it is stored, or as what this record replaces is
}

const (
	install = "install"
	upgrade = "upgrade"
)

const secretPrefix = "espalier.helm."

// The keys of the Secret that are no generated values.
const (
	recordKey = "release"
	digestKey = "digest"
)

// describesRelease is false for no Secret, an empty one, and one that a removal has left.
func (rec *record) describesRelease() bool { return rec != nil && rec.ID != "" && !rec.Removed }

func (r *release[P]) secretID() objectID {
	return objectID{"v1", "Secret", r.key.Namespace, secretPrefix + r.key.Name}
}

// watchRecord returns nil if the API server has no such Secret. Otherwise it may lag.
func (r *release[P]) watchRecord() (*record, error) {
	secret, err := r.watch(r.secretID())
	if err != nil {
		return nil, err
	}
	if secret == nil && len(r.state.Value.IDs) > 0 {
		if secret, err = r.read(r.secretID()); err != nil {
			return nil, err
		} else if secret != nil {
			return nil, r.cacheLags()
		}
	}
	return r.decode(secret)
}

func (r *release[P]) cacheLags() error {
	return r.s.NoPoll(dependent.Wait("the cache does not show %s as it is yet", r.secretID()))
}

// confirmRecord comes before a step that would repeat or end a hook if the cache lagged.
func (r *release[P]) confirmRecord() error {
	if r.s.DryRun() || r.state.Value.Removing { // a removal has read it live
		return nil
	}
	live, err := r.read(r.secretID())
	if err == nil && (live == nil || live.GetResourceVersion() != r.record.secret.GetResourceVersion()) {
		return r.cacheLags()
	}
	return err
}

func (r *release[P]) decode(live *unstructured.Unstructured) (*record, error) {
	if live == nil {
		return nil, nil
	}
	var secret corev1.Secret
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &secret); err != nil {
		return nil, fmt.Errorf("%s: %w", r.secretID(), err)
	}
	rec := &record{secret: live}
	switch owner := secret.Annotations[markAnnotation]; {
	case owner == "" && len(secret.Data) == 0 && len(secret.OwnerReferences) == 0:
		return rec, nil // an administrator's consent to new values
	case owner == "":
		return nil, fmt.Errorf("%s exists and is not ours; remove it, or give the release another name", r.secretID())
	case !r.hasOurMark(live):
		return nil, fmt.Errorf("the release %s belongs to %s; give this one another name", r.key, owner)
	}
	if text, has := secret.Data[recordKey]; has {
		if json.Unmarshal(text, rec) != nil || !rec.isWhole() { // the error could quote it
			return nil, fmt.Errorf("the key %q of %s is damaged; restore it, or remove that key", recordKey, r.secretID())
		}
	}
	rec.digest, rec.generated = string(secret.Data[digestKey]), secret.Data
	delete(rec.generated, recordKey)
	delete(rec.generated, digestKey)
	return rec, nil
}

func (rec *record) isWhole() bool {
	whole := rec.ID != "" && rec.Revision > 0
	for _, obj := range rec.Own {
		whole = whole && obj != nil
	}
	for _, h := range rec.DeleteHooks {
		whole = whole && h.Object != nil
	}
	return whole
}

func (rec *record) encode() (map[string]any, error) {
	text, err := json.Marshal(rec)
	values := map[string][]byte{recordKey: text, digestKey: []byte(rec.digest)}
	maps.Copy(values, rec.generated)
	data := make(map[string]any, len(values))
	for key, value := range values {
		data[key] = base64.StdEncoding.EncodeToString(value)
	}
	return data, err
}

// store writes a record in place of the one that it was made from. It fails if
// that is no longer the latest, so a cache that lags replaces no value.
func (r *release[P]) store(next *record) error {
	id, secret := r.secretID(), next.secret.DeepCopy()
	if secret == nil {
		secret = &unstructured.Unstructured{}
		secret.SetGroupVersionKind(id.gvk())
		secret.SetNamespace(id.Namespace)
		secret.SetName(id.Name)
	}
	data, err := next.encode()
	if err != nil {
		return err
	}
	secret.Object["data"] = data
	if r.putOurMark(secret); next.secret != nil {
		err = r.update(next.secret, secret)
	} else {
		err = r.act(dependent.Create, id.String(), func(ctx context.Context, c client.Client) error { return c.Create(ctx, secret, fieldOwner) })
	}
	if err == nil && r.s.DryRun() {
		err = r.pretendStored(secret, next.secret)
	}
	if err == nil {
		r.record = new(*next)
		r.record.secret = secret
	}
	return err
}

// pretendStored shows the Secret to the rest of a dry run, whose client changes nothing but remembers its patches.
func (r *release[P]) pretendStored(secret, before *unstructured.Unstructured) error {
	_, err := dependent.Call(r.s, "Update", func() (any, error) {
		if before != nil {
			return nil, r.s.Client().Patch(r.s.Context(), secret, client.MergeFrom(before), fieldOwner)
		}
		body, err := secret.MarshalJSON()
		if err != nil {
			return nil, err
		}
		return nil, r.s.Client().Patch(r.s.Context(), secret, client.RawPatch(types.ApplyPatchType, body), fieldOwner)
	})
	return err
}

// awaitCache comes between storing a record and using it, so that no later run goes back to the one before.
// That takes milliseconds. To wait for them here spares a pass, and a moment of not being ready.
func (r *release[P]) awaitCache() error {
	for pause := time.Millisecond; !r.s.DryRun(); pause *= 2 {
		cached, err := r.watch(r.secretID())
		if err != nil || cached != nil && cached.GetResourceVersion() == r.record.secret.GetResourceVersion() {
			return err
		} else if pause > time.Second/2 {
			return r.cacheLags()
		}
		time.Sleep(pause)
	}
	return nil
}
