package helm

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	helmSecretType     = "helm.sh/release.v1"
	helmHookAnnotation = "helm.sh/hook"
	// maxHelmRecord bounds what one of Helm's Secrets may unpack to.
	maxHelmRecord = 64 << 20
)

// helmHistory is what Helm's own Secrets say of the last revision of a release.
type helmHistory struct {
	revision     int
	busy, failed bool
	// objects and hooks are by [nameOf]. Both are nil if the Secret cannot be read.
	objects map[string]*unstructured.Unstructured
	hooks   map[string]bool
}

// nameOf leaves out the namespace, which a manifest need not state.
func nameOf(obj *unstructured.Unstructured) string { return obj.GetKind() + " " + obj.GetName() }

// listHelmSecrets returns them by revision.
func (r *release[P]) listHelmSecrets() ([]unstructured.Unstructured, error) {
	secrets := &unstructured.UnstructuredList{}
	secrets.SetAPIVersion("v1")
	secrets.SetKind("SecretList")
	if err := r.list(secrets, client.InNamespace(r.key.Namespace), client.MatchingLabels{"owner": "helm", "name": r.key.Name}); err != nil {
		return nil, fmt.Errorf("listing Helm's Secrets: %w", err)
	}
	items := slices.DeleteFunc(secrets.Items, func(secret unstructured.Unstructured) bool { return secret.Object["type"] != helmSecretType })
	slices.SortFunc(items, func(a, b unstructured.Unstructured) int { return cmp.Compare(revisionOf(&a), revisionOf(&b)) })
	return items, nil
}

func revisionOf(secret *unstructured.Unstructured) int {
	revision, _ := strconv.Atoi(secret.GetLabels()["version"])
	return max(revision, 1)
}

// readHelmHistory returns nil unless helm has a release of this name.
func (r *release[P]) readHelmHistory() (*helmHistory, error) {
	secrets, err := r.listHelmSecrets()
	if len(secrets) == 0 {
		return nil, err
	}
	last := &secrets[len(secrets)-1]
	status := last.GetLabels()["status"]
	if status == "uninstalled" {
		return nil, nil
	}
	history := &helmHistory{revision: revisionOf(last), failed: status == "failed", busy: strings.HasPrefix(status, "pending") || status == "uninstalling"}
	if history.decode(textAt(last.Object, "data", "release")) != nil {
		history.objects, history.hooks = nil, nil // the live objects are enough to take it over
	}
	return history, nil
}

// decode reads JSON that Helm has zipped and put in base64, and the API server in base64 again.
func (h *helmHistory) decode(data string) error {
	zipped, err := io.ReadAll(base64.NewDecoder(base64.StdEncoding, base64.NewDecoder(base64.StdEncoding, strings.NewReader(data))))
	if err != nil {
		return err
	}
	text, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return err
	}
	var stored struct {
		Manifest string
		Hooks    []struct{ Kind, Name string }
	}
	if err := json.NewDecoder(io.LimitReader(text, maxHelmRecord)).Decode(&stored); err != nil {
		return err
	}
	h.objects, h.hooks = map[string]*unstructured.Unstructured{}, map[string]bool{}
	for _, hook := range stored.Hooks {
		h.hooks[hook.Kind+" "+hook.Name] = true
	}
	for documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(stored.Manifest)); ; {
		obj := &unstructured.Unstructured{}
		if err := documents.Decode(&obj.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if obj.IsList() {
			for _, item := range mapsAt(obj.Object, "items") {
				obj := &unstructured.Unstructured{Object: item}
				h.objects[nameOf(obj)] = obj
			}
		} else if obj.Object != nil {
			h.objects[nameOf(obj)] = obj
		}
	}
}

// installed reports whether the output has just the objects that helm installed, as far as that is known.
func (h *helmHistory) installed(out *output) bool {
	if h.objects == nil {
		return true
	}
	rendered := map[string]*unstructured.Unstructured{}
	for _, obj := range out.objects {
		rendered[nameOf(obj)] = obj
	}
	for name, obj := range h.objects {
		if rendered[name] == nil || contentOf(rendered[name]) != contentOf(obj) {
			return false
		}
	}
	return len(rendered) == len(h.objects)
}

func contentOf(obj *unstructured.Unstructured) digest {
	obj = obj.DeepCopy()
	obj.SetNamespace("")
	return digestOf(obj.Object)
}

// ranHook reports whether a hook of Helm's release has left the object. Helm does not say on it whose it is.
func (h *helmHistory) ranHook(live *unstructured.Unstructured) bool {
	annotations := live.GetAnnotations()
	return h.hooks[nameOf(live)] && annotations[helmHookAnnotation] != "" && annotations[markAnnotation] == ""
}
