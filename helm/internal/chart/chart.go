// Package chart loads a Helm chart and renders it, so that the same input always gives the same output.
// It knows nothing of passes, and talks to no cluster.
//
// Helm's engine does the rendering, but tells a function nothing of where it was called, and cannot be
// stopped. So Load rewrites each template to report its progress (rewrite.go). An execution follows those
// reports (execution.go), and so can name each call of a function such as randAlphaNum, replay its stored
// result (generate.go), enforce the limits, and trace a line of output to its template.
package chart

import (
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A Chart is a loaded chart with its subcharts. It is safe for concurrent use.
type Chart struct {
	name      string
	source    *helmchart.Chart              // with its templates rewritten; a render works on a copy
	schemas   map[string]*jsonschema.Schema // by their text, which an alias leaves as it is
	partials  bool                          // some template's name begins with _
	timeLimit time.Duration
}

// Input is all that a render depends on. A render changes none of it.
type Input struct {
	// Release and Namespace are .Release.Name and .Release.Namespace.
	Release, Namespace string
	// Upgrade sets .Release.IsUpgrade in place of .Release.IsInstall.
	Upgrade bool
	// Revision is .Release.Revision. Zero means 1.
	Revision int
	// Values override the chart's own. They go through JSON, as those of a values file do: they may hold
	// structs, and every number becomes a float64.
	Values map[string]any
	// KubeVersion, such as "v1.34.3", and APIs, such as "apps/v1" and "apps/v1/Deployment", are the
	// server's. Where one is empty, that of `helm template` is used.
	KubeVersion string
	APIs        []string
	// Lookup answers the template function of that name, on the goroutine that called Render. An empty name
	// lists. It is asked once for each question, its objects are not changed, and the render's error wraps
	// its error. If it is nil, nothing is found.
	Lookup func(apiVersion, kind, namespace, name string) ([]*unstructured.Unstructured, error)
	// Generated is that of the last Output, or of Recover.
	Generated Generated
	// Now is the time for new results of `now`, and for the renewal of certificates. Zero means time.Now.
	Now time.Time
}

// Generated holds the results of functions such as randAlphaNum and genCA. It is secret, and fits in the
// data of a Secret as it is. Each value has a key with its plain text, and is made again if that is removed.
// The key generated.json lists them. Other keys are ignored, and not returned.
type Generated map[string][]byte

// Output is what a chart rendered. It belongs to the caller.
type Output struct {
	// Objects are those of crds/, and then those of the templates, without the hooks.
	Objects []Object
	// Hooks are in the order in which Helm runs them: by weight, then by name. Test hooks are among them.
	Hooks []Hook
	// Generated is what the next render must be given. It keeps the values of calls that were skipped.
	Generated Generated
	// Changed says that Generated differs from the input's. Store it before any object is written.
	Changed bool
	// RenewAt is when a render will next replace a certificate, or zero.
	RenewAt time.Time
	// Digest is a hash of Objects and Hooks, in hexadecimal.
	Digest string
}

// An Object is one rendered object. Its namespace is as the template gave it, and may be empty.
type Object struct {
	*unstructured.Unstructured
	// File is where it comes from, such as "templates/service.yaml" or "charts/db/crds/backup.yaml".
	File string
	// CRD says that it comes from a crds/ folder.
	CRD bool
}

// A Hook is an object with the annotation helm.sh/hook.
type Hook struct {
	Object
	// Events are such as "pre-install" and "test".
	Events []string
	Weight int
	// DeletePolicies are such as "hook-succeeded". If the hook names none, it has "before-hook-creation".
	DeletePolicies []string
}
