package main

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// These files have only as much of go/v4's as the plugin looks at. test/kubebuilder has the real ones.
const (
	plainTypes = `// A licence.

package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

type SiteSpec struct {
	Foo *string 'json:"foo,omitempty"'
}

type SiteStatus struct {
	Conditions []metav1.Condition 'json:"conditions,omitempty"'
}

// +kubebuilder:object:root=true
// +kubebuilder:subresource:status

// Site is a kind.
type Site struct {
	Spec SiteSpec 'json:"spec"'
	// +optional
	Status SiteStatus 'json:"status,omitzero"'
}
`
	plainController = `// A licence.

package controller

type SiteReconciler struct{}

// +kubebuilder:rbac:groups=web.example.com,resources=sites,verbs=get

func (r *SiteReconciler) Reconcile() {
	_ = logf.FromContext(ctx)
	// TODO(user): your logic here
	return ctrl.Result{}, nil
}
`
	plainTest = "package controller\n\nimport \"ginkgo\"\n\nvar _ = ginkgo.Describe(\"Site\")\n"

	typesFile      = "api/v1/site_types.go"
	sampleFile     = "config/samples/web_v1_site.yaml"
	controllerFile = "internal/controller/site_controller.go"
	testFile       = "internal/controller/site_controller_test.go"

	site           = "{group: web, domain: example.com, version: v1, kind: Site, path: example.com/shop/api/v1"
	withAPI        = site + ", api: {namespaced: true}"
	withController = withAPI + ", controller: true"
)

func init() { placeholderTests = append(placeholderTests, shape(plainTest)) }

// run is a "create api" for the kind Site, at the moment when go/v4 is done.
type run struct {
	args          string
	settings      string            // in PROJECT
	before, after string            // the resource in PROJECT, less its closing brace
	files         map[string]string // in place of the plain ones
	rename        []string          // old and new, throughout
}

func (r run) serve(t *testing.T) (res response, notes string) {
	t.Helper()
	renamed := strings.NewReplacer(append(r.rename, "'", "`")...).Replace
	projectWith := func(resource string) string {
		if resource != "" {
			resource += "}"
		}
		return "repo: example.com/shop\n" + r.settings + "\nresources: [{group: web, version: v1, kind: Other}, " + resource + "]\n"
	}
	files := map[string]string{
		"PROJECT": projectWith(r.before), "go.mod": "module example.com/shop\n", "bin/tool": "\xff\x00",
		typesFile: plainTypes, sampleFile: "kind: Site\nspec:\n  # Fill this in.\n", controllerFile: plainController, testFile: plainTest,
	}
	maps.Copy(files, r.files)
	universe := map[string]string{}
	for name, text := range files {
		universe[renamed(name)] = renamed(text)
	}
	config, err := yaml.YAMLToJSON([]byte(renamed(projectWith(r.after))))
	if err != nil {
		t.Fatal(err)
	}
	input, err := json.Marshal(map[string]any{
		"apiVersion": "v1alpha1", "command": "create api", "universe": universe, "config": json.RawMessage(config),
		"args": strings.Fields(renamed("--group web --version=v1 --kind Site " + r.args)),
	})
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	res = serve(bytes.NewReader(input), &text, "v1.2.3")
	return res, text.String()
}

func edited(text string, oldAndNew ...string) string {
	return strings.NewReplacer(oldAndNew...).Replace(text)
}
