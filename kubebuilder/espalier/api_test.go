package main

import (
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

func TestCreateAPI(t *testing.T) {
	type files = map[string]string
	type parts = map[string][]string
	const myField = "Size int 'json:\"size,omitempty\"' // mine\n}"
	myTypes := edited(plainTypes, "'\n}", "'\n"+myField)
	myController := edited(plainController, "\treturn", "\tmine()\n\treturn")
	withoutStatusChanges := []string{"!observedGeneration", "printcolumn"}

	for name, test := range map[string]struct {
		run
		want parts // every file that is written, with texts that it has or, after "!", has not
		note string
	}{
		"a new API": {run: run{after: withController}, want: parts{
			typesFile: {
				"// A licence.", "!Foo", "Message string", "!TargetNamespace", "Conditions []metav1.Condition",
				"default=-1\n\t// +optional\n\tObservedGeneration int64", "default={\"observedGeneration\":-1}\n\tStatus SiteStatus",
				"subresource:status\n// +kubebuilder:printcolumn:name=\"Ready\"", "creationTimestamp\"\n\n// Site is a kind.",
			},
			sampleFile:     {"kind: Site\nspec:\n  message: Hello\n"},
			controllerFile: {"// A licence.\n\npackage controller\n", `FromStruct[*webv1.Site]("site", g)`, "owner.Spec.Message", "!Namespace:"},
			testFile:       {"// A licence.", "func TestSiteGraph", "a new message"},
			"go.mod":       {"module example.com/shop\n\nrequire " + module + " v1.2.3\n"},
		}},
		"a project that has Espalier": {
			run:  run{after: withController, files: files{"go.mod": "require (\n\t" + module + " v1.0.0\n)\n"}},
			want: parts{typesFile: nil, sampleFile: nil, controllerFile: nil, testFile: nil},
		},
		"a cluster-scoped kind with an irregular plural": {
			run: run{after: site + ", api: {crdVersion: v1}, controller: true", rename: []string{"sites", "sitia"}},
			want: parts{
				typesFile: {"TargetNamespace string"}, sampleFile: {"targetNamespace: default"}, testFile: {`"web/" +`}, "go.mod": nil,
				controllerFile: {"owner.Spec.TargetNamespace", "resources=sitia/status", "!sites"},
			},
		},
		"multigroup, with a group that is also Kubernetes'": {
			run: run{after: withController, settings: "multigroup: true", rename: []string{
				"web", "apps", "api/v1", "api/apps/v1", "internal/controller", "internal/controller/apps", "package controller", "package apps",
			}},
			want: parts{
				"api/apps/v1/site_types.go": nil, "config/samples/apps_v1_site.yaml": nil, "go.mod": nil,
				"internal/controller/apps/site_controller.go":      {"package apps", `ownappsv1 "example.com/shop/api/apps/v1"`, `("apps-site", g)`},
				"internal/controller/apps/site_controller_test.go": {"package apps"},
			},
		},
		"a namespaced project": {
			run:  run{after: withController, settings: "namespaced: true", rename: []string{",resources", ",namespace=shop,resources"}},
			want: parts{typesFile: nil, sampleFile: nil, testFile: nil, "go.mod": nil, controllerFile: {"groups=apps,namespace=shop,resources=deployments"}},
		},
		"a named controller": {
			run: run{after: withAPI + ", controllers: [{name: dns-sync}]", files: files{
				"internal/controller/dns_sync_controller.go": edited(plainController, "SiteRec", "DNSSyncRec"),
			}},
			want: parts{
				typesFile: nil, sampleFile: nil, testFile: {"NewDNSSyncWorkflow"}, "go.mod": nil,
				"internal/controller/dns_sync_controller.go": {"type DNSSyncReconciler", "type dnsSyncGraph", `("dns-sync", g)`},
			},
		},
		"no controller": {run: run{args: "--controller=false", after: withAPI}, want: parts{typesFile: {"ObservedGeneration"}, sampleFile: nil}},
		"a controller for edited types": {
			run: run{args: "--resource=false", before: withAPI, after: withController, files: files{
				typesFile: edited(myTypes, "subresource:status", "printcolumn:name=READY,type=string,JSONPath=.mine"),
			}},
			want: parts{
				typesFile:      {"Foo ", "// mine", "JSONPath=.mine", `!name="Ready"`, `name="Age"`, "subresource:status", "ObservedGeneration"},
				controllerFile: {"!owner.Spec"}, testFile: {"!.Spec."}, "go.mod": nil,
			},
		},
		"a status with a required field": {
			run:  run{before: withAPI, after: withController, files: files{typesFile: edited(myTypes, "size,omitempty", "size")}},
			want: parts{typesFile: withoutStatusChanges, controllerFile: nil, testFile: nil, "go.mod": nil},
			note: "left as it is",
		},
		"a status with an embedded struct, in a file of another name": {
			run: run{before: withAPI, after: withController, files: files{
				typesFile: "package v1\n", "api/v1/all.go": edited(plainTypes, "SiteStatus struct {", "SiteStatus struct {\nCommon 'json:\",inline\"'"),
			}},
			want: parts{"api/v1/all.go": withoutStatusChanges, controllerFile: nil, testFile: nil, "go.mod": nil},
			note: "left as it is",
		},
		"an edited test": {
			run:  run{after: withController, files: files{testFile: plainTest + "// mine\n"}},
			want: parts{typesFile: nil, sampleFile: nil, controllerFile: nil, "go.mod": nil, "internal/controller/site_graph_test.go": {"TestSiteGraph"}},
			note: "site_controller_test.go is kept",
		},
		"an edited table test": {
			run:  run{after: withController, files: files{testFile: plainTest + "func TestSiteGraph() {}\n"}},
			want: parts{typesFile: nil, sampleFile: nil, controllerFile: nil, "go.mod": nil},
			note: "no table test is written",
		},
		"again": {run: run{before: withController, after: withController}, note: "nothing is changed"},
		"again, with --force=false": {
			run: run{args: "--force=false", before: withController, after: withController}, note: "nothing is changed",
		},
		"again, with --force": {
			run:  run{args: "--force --resource", before: withController, after: withController},
			want: parts{typesFile: {"!Foo"}, sampleFile: nil, controllerFile: nil, testFile: nil, "go.mod": nil},
		},
		"--force for the types alone": {
			run:  run{args: "--force --controller=false", before: withController, after: withController},
			want: parts{typesFile: nil, sampleFile: nil},
		},
		"--force, and no to both questions": {
			run:  run{args: "--force", before: withController, after: withController, files: files{typesFile: myTypes, controllerFile: myController}},
			note: "nothing is changed",
		},
	} {
		t.Run(name, func(t *testing.T) {
			res, notes := test.serve(t)
			if res.Error || !strings.Contains(notes, test.note) || test.note == "" && notes != "" {
				t.Fatalf("the errors are %q and the notes %q; want the note %q", res.ErrorMsgs, notes, test.note)
			}
			if diff := cmp.Diff(slices.Sorted(maps.Keys(test.want)), slices.Sorted(maps.Keys(res.Universe))); diff != "" {
				t.Errorf("the files written (-want +got):\n%s", diff)
			}
			for file, parts := range test.want {
				for _, part := range parts {
					if text, unwanted := strings.CutPrefix(part, "!"); strings.Contains(res.Universe[file], text) == unwanted {
						t.Errorf("%s fails %q:\n%s", file, part, res.Universe[file])
					}
				}
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	types := func(oldAndNew ...string) map[string]string {
		return map[string]string{typesFile: edited(plainTypes, oldAndNew...)}
	}
	for want, r := range map[string]run{
		"must come after go/v4":                       {},
		"only for the project's own kinds":            {after: site + ", controller: true"},
		"only the first controller of a kind":         {before: withController, after: withAPI + ", controllers: [{name: site}, {name: second}]"},
		"cluster-scoped kind in a namespaced project": {settings: "namespaced: true", after: site + ", api: {}, controller: true"},
		"Site has no status":                          {before: withAPI, after: withController, files: types(`"status,`, `"state,`)},
		"api/v1 declares no struct Site":              {before: withAPI, after: withController, files: types("type Site ", "type Other ")},
		typesFile + ":3:1: expected 'package'":        {before: withAPI, after: withController, files: types("package", "pack")},
		"is not a controller as kubebuilder":          {after: withController, files: map[string]string{controllerFile: "package controller"}},
		"Delete " + controllerFile + ", and run":      {before: withAPI, after: withController, files: types("package", "pack")},
	} {
		if res, _ := r.serve(t); !res.Error || len(res.Universe) > 0 || !strings.Contains(res.ErrorMsgs[0], want) {
			t.Errorf("the answer is %+v; want only the error %q", res, want)
		}
	}
}

func TestOtherCommands(t *testing.T) {
	const start = `{"apiVersion": "v1alpha1", "command": `
	for input, wantError := range map[string]string{
		start + `"init", "universe": {"cmd/main.go": "package main"}}`: "",
		start + `"flags"}`:          "",
		start + `"metadata"}`:       "",
		start + `"edit"}`:           "",
		start + `"create webhook"}`: "",
		start + `"init"}`:           "must come after go/v4",
		start + `"delete api"}`:     `does not know the command "delete api"`,
		`{"apiVersion": "v2"}`:      `version "v2" of the plugin protocol`,
		"":                          "not a request",
	} {
		res := serve(strings.NewReader(input), io.Discard, "")
		if res.Error != (wantError != "") || !strings.Contains(strings.Join(res.ErrorMsgs, ""), wantError) || len(res.Universe) > 0 ||
			(res.Metadata.Description != "") != strings.Contains(input, "metadata") {
			t.Errorf("%s gives %+v; want the error %q", input, res, wantError)
		}
	}
}

func TestALongNameStillFitsInALabel(t *testing.T) {
	s := scaffold{project: project{MultiGroup: true}, resource: resource{Group: strings.Repeat("g", 60)}}
	if a, b := s.workflowName("site"), s.workflowName("shop"); a == b || len(a) != 63 {
		t.Errorf("the names are %q and %q", a, b)
	}
}

// test/kubebuilder compares the real graph. This keeps the markers in step with the library in CI.
func TestTheMarkersEqualTheRulesOfSuchAGraph(t *testing.T) {
	b := workflow.New[*workload.App]("app")
	b.Add("Config", &dependent.Object[*workload.App, *corev1.ConfigMap]{
		Desired: func(*dependent.Scope, *workload.App) (*corev1.ConfigMap, error) { return nil, nil },
	})
	b.Add("Server", &dependent.Object[*workload.App, *appsv1.Deployment]{
		Desired: func(*dependent.Scope, *workload.App) (*appsv1.Deployment, error) { return nil, nil },
	})
	w, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	c := workflowtest.NewFakeClient(workload.NewScheme())
	needed, err := w.Rules(c.Scheme(), c.RESTMapper())
	if err != nil {
		t.Fatal(err)
	}
	kind, err := c.GroupVersionKindFor(&workload.App{})
	if err != nil {
		t.Fatal(err)
	}

	res, _ := run{after: withController, rename: []string{"web.example.com", kind.Group, "sites", "apps"}}.serve(t)
	var marked []rbacv1.PolicyRule
	for _, m := range regexp.MustCompile(`rbac:groups="?(.*?)"?,resources=(.*),verbs=(.*)`).FindAllStringSubmatch(res.Universe[controllerFile], -1) {
		marked = append(marked, rbacv1.PolicyRule{APIGroups: m[1:2], Resources: m[2:3], Verbs: strings.Split(m[3], ";")})
	}
	_, missing := validation.Covers(marked, needed)
	if _, surplus := validation.Covers(needed, marked); len(missing)+len(surplus) > 0 {
		t.Errorf("the markers lack %v, and have too much in %v", missing, surplus)
	}
}
