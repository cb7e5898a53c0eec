package main

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/espalier/espalier/helm/example/api"
)

// check keeps a FeedReader's user to ConfigMaps of their own. Without it, spec.extraObjects could have the
// operator run any pod, in any namespace.
//
// The chart's other objects are known by kind, name and hook. A user cannot forge one: it would be rendered
// twice, and that is refused too.
func check(reader *api.FeedReader, object *unstructured.Unstructured) error {
	if object.GetNamespace() != reader.Namespace {
		return errors.New("it is outside the FeedReader's namespace")
	}
	name, hook := object.GetName(), object.GetAnnotations()["helm.sh/hook"]
	var allowed bool
	switch object.GroupVersionKind().GroupKind().String() {
	case "ConfigMap":
		allowed = strings.HasPrefix(name, reader.Name+"-") && hook == ""
	case "Deployment.apps", "Service", "Secret":
		allowed = name == reader.Name+"-miniflux" && hook == ""
	case "Job.batch":
		allowed = name == reader.Name+"-migrate" && hook == "pre-install,pre-upgrade"
	}
	if !allowed {
		return errors.New("an extra object must be a ConfigMap whose name begins with " + reader.Name + "-, and no hook")
	}
	return nil
}
