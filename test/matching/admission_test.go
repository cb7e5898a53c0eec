package matching

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/espalier/espalier/matcher"
	"github.com/espalier/espalier/test/cluster/proxy"
)

const evilImage = `[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"evil:1"}]`

func (op *operator) admit(mutate func(*unstructured.Unstructured)) {
	op.Cluster.Mutate(op.T, op.owner.Namespace, op.resource, func(obj *unstructured.Unstructured) error {
		mutate(obj)
		return nil
	})
}

func podSpec(obj *unstructured.Unstructured) map[string]any {
	spec, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec", "template", "spec")
	return spec.(map[string]any)
}

func mainContainer(obj *unstructured.Unstructured) map[string]any {
	return podSpec(obj)["containers"].([]any)[0].(map[string]any)
}

func removePorts(obj *unstructured.Unstructured) { delete(mainContainer(obj), "ports") }

// Whatever admission does to what we send costs at most two writes. It hides no later drift,
// and no later change of the desired object.
func TestAdmissionChangesWhatWeSend(t *testing.T) {
	t.Parallel()
	for name, mutate := range map[string]func(*unstructured.Unstructured){
		"rewrites a field": func(obj *unstructured.Unstructured) {
			mainContainer(obj)["env"].([]any)[0].(map[string]any)["value"] = "rewritten"
		},
		"injects a container": func(obj *unstructured.Unstructured) {
			if containers := podSpec(obj)["containers"].([]any); len(containers) == 1 {
				podSpec(obj)["containers"] = append(containers, map[string]any{"name": "proxy", "image": "proxy:1"})
			}
		},
		"removes a field": func(obj *unstructured.Unstructured) {
			delete(mainContainer(obj)["env"].([]any)[0].(map[string]any), "value")
		},
		"removes a list": removePorts,
		"rewrites a key": func(obj *unstructured.Unstructured) {
			mainContainer(obj)["ports"] = []any{map[string]any{"containerPort": int64(8080)}}
		},
		"reorders a list": func(obj *unstructured.Unstructured) {
			slices.SortFunc(mainContainer(obj)["env"].([]any), func(a, b any) int { return strings.Compare(fmt.Sprint(b), fmt.Sprint(a)) })
		},
		"removes our labels": func(obj *unstructured.Unstructured) { obj.SetLabels(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			inBothForms(t, func(t *testing.T, o options) {
				op := newOperator(t, base(t, "deployment"), o)
				op.admit(mutate)
				op.start()
				op.settle()
				op.wroteAtMost(2)
				op.staysSilent()

				op.edit(evilImage)
				op.settle()
				op.has("/spec/template/spec/containers/0/image", `"app:1"`)
				op.wroteAtMost(2)

				op.desire(newImage)
				op.settle()
				op.has("/spec/template/spec/containers/0/image", `"app:2"`)
				op.wroteAtMost(2)
				op.staysSilent()
			})
		})
	}
}

func TestAdmissionRewritesASecretValue(t *testing.T) {
	inBothForms(t, func(t *testing.T, o options) {
		op := newOperator(t, base(t, "secret"), o)
		op.admit(func(obj *unstructured.Unstructured) {
			if data := obj.Object["data"].(map[string]any); !strings.HasPrefix(data["pass"].(string), "AAAA") {
				data["pass"] = "AAAA" + data["pass"].(string)
			}
		})
		op.start()
		op.settle()
		op.wroteAtMost(2)
		op.staysSilent()

		op.desire(`[{"op":"replace","path":"/stringData/pass","value":"two"}]`)
		op.settle()
		op.has("/data/pass", `"AAAAdHdv"`)
		op.wroteAtMost(2)
		op.staysSilent()
	})
}

func TestAdmissionRemovesOurAnnotations(t *testing.T) {
	inBothForms(t, func(t *testing.T, o options) {
		op := newOperator(t, base(t, "deployment"), o)
		op.admit(func(obj *unstructured.Unstructured) { obj.SetAnnotations(nil) })
		op.start()
		op.settle()
		op.wroteAtMost(1)

		op.edit(`[{"op":"add","path":"/spec/minReadySeconds","value":5}]`)
		op.settle()
		op.wroteAtMost(0)

		op.edit(evilImage)
		op.settle()
		op.has("/spec/template/spec/containers/0/image", `"app:1"`)
		op.wroteAtMost(1)

		op.restart() // the record was in memory
		op.wroteAtMost(1)
	})
}

func TestEditBetweenTheTwoWritesIsNoResidue(t *testing.T) {
	inBothForms(t, func(t *testing.T, o options) {
		op := newOperator(t, base(t, "deployment"), o)
		op.admit(removePorts)
		var writes atomic.Int32
		op.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
			if r.Verb == "apply" && r.Resource == "deployments" && writes.Add(1) == 2 {
				op.edit(evilImage)
			}
			return nil
		})
		op.start()
		op.settle()
		op.has("/spec/template/spec/containers/0/image", `"app:1"`)
		want := `["missing spec.template.spec.containers[name=main].ports[containerPort=80,protocol=TCP]"]`
		// The second carries the owner reference, so the edit makes it conflict, and it is sent again.
		if got := op.live().GetAnnotations()[matcher.ResidueAnnotation]; got != want || writes.Load() != 3 {
			t.Errorf("after %d writes the residue is %s, want %s", writes.Load(), got, want)
		}
		op.staysSilent()
	})
}

func TestRefusalHidesSecretValues(t *testing.T) {
	inBothForms(t, func(t *testing.T, o options) {
		op := newOperator(t, patched(t, base(t, "secret"), `[{"op":"replace","path":"/stringData/pass","value":"hunter2"}]`), o)
		op.Cluster.Mutate(t, op.owner.Namespace, op.resource, func(obj *unstructured.Unstructured) error {
			return fmt.Errorf("hunter2 is too weak: %v", obj.Object["data"])
		})
		op.start()
		if message := op.failsWith("is too weak"); strings.Contains(message, "hunter2") || strings.Contains(message, "aHVudGVyMg") {
			t.Error(message)
		}
	})
}
