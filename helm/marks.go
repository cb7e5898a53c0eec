package helm

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file has the annotations that say whose an object is.

const (
	// releaseAnnotation has the release's namespace and name. It tells lookup which objects are the chart's own.
	releaseAnnotation = "helm.espalier.dev/release"
	// markAnnotation says whose the objects are that we write by ourselves: hooks, and the release's Secret.
	markAnnotation = "helm.espalier.dev/owner"
	// recordAnnotation is on every object that a built-in kind owns.
	recordAnnotation = "espalier.dev/owner"
	// Helm puts these on the objects of a release.
	helmReleaseAnnotation   = "meta.helm.sh/release-name"
	helmNamespaceAnnotation = "meta.helm.sh/release-namespace"
)

func annotate(obj client.Object, key, value string) {
	annotations := obj.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = value
	obj.SetAnnotations(annotations)
}

// marked puts the release's name on the objects.
func (r *release[P]) marked(objects []*unstructured.Unstructured) []client.Object {
	out := make([]client.Object, len(objects))
	for i, obj := range objects {
		annotate(obj, releaseAnnotation, r.key.String())
		out[i] = obj
	}
	return out
}

func (r *release[P]) putOurMark(obj client.Object) {
	annotate(obj, markAnnotation, r.s.Marks()[0])
	annotate(obj, releaseAnnotation, r.key.String())
}

func (r *release[P]) hasOurMark(obj client.Object) bool {
	return slices.Contains(r.s.Marks(), obj.GetAnnotations()[markAnnotation])
}

// isHelms reports whether helm has written the object for a release of this name.
func (r *release[P]) isHelms(obj client.Object) bool {
	annotations := obj.GetAnnotations()
	return annotations[helmReleaseAnnotation] == r.key.Name && annotations[helmNamespaceAnnotation] == r.key.Namespace
}

// isOwn reports whether the object is of this release, whether we or helm have written it.
func (r *release[P]) isOwn(obj client.Object) bool { return r.isMarked(obj) || r.isHelms(obj) }

func (r *release[P]) isMarked(obj client.Object) bool {
	return obj.GetAnnotations()[releaseAnnotation] == r.key.String()
}
