package matching

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
)

func loadCases(t *testing.T) (map[string]*unstructured.Unstructured, []Case) {
	bases, cases, err := Load("cases.yaml", "more-cases.yaml")
	harness.Must(t, err)
	return bases, cases
}

// inBothForms runs a test with unstructured objects and with typed ones.
func inBothForms(t *testing.T, test func(t *testing.T, o options)) {
	t.Parallel()
	for _, form := range []string{"unstructured", "typed"} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			test(t, options{typed: form == "typed"})
		})
	}
}

func TestCases(t *testing.T) {
	t.Parallel()
	bases, cases := loadCases(t)
	for _, tc := range cases {
		t.Run(tc.Name, func(t *testing.T) {
			inBothForms(t, func(t *testing.T, o options) {
				if tc.Since != "" && !serverIsAtLeast(t, tc.Since) {
					t.Skipf("the case needs Kubernetes %s", tc.Since)
				}
				o.recreate = tc.Policy == "recreate"
				desired := patched(t, bases[tc.Base], string(tc.With))
				desired.SetName(tc.Name)
				tc.run(t, newOperator(t, desired, o))
			})
		})
	}
}

func serverIsAtLeast(t *testing.T, minimum string) bool {
	info, err := discovery.NewDiscoveryClientForConfigOrDie(shared.Get(t).Config).ServerVersion()
	harness.Must(t, err)
	return version.MustParseGeneric(info.GitVersion).AtLeast(version.MustParseGeneric(minimum))
}

func (tc Case) run(t *testing.T, op *operator) {
	if tc.Before != nil {
		harness.Must(t, op.Client.Create(t.Context(), op.owned(patched(t, op.desired, string(tc.Before))), client.FieldOwner("legacy")))
	}
	op.start()
	if tc.Expect == "refuse" && tc.Edit == nil && tc.Then == nil {
		op.failsWith(tc.Names)
		if live := op.live(); live != nil {
			t.Errorf("the object was created: %v", live)
		}
		return
	}
	op.settle()
	op.wroteAtMost(2)

	before := op.live()
	if tc.Edit != nil {
		before = op.edit(string(tc.Edit))
	}
	if tc.Then != nil {
		if tc.Expect == "refuse" {
			op.settle()
		}
		op.desire(string(tc.Then))
	}
	if tc.Expect == "refuse" {
		op.failsWith(tc.Names)
		if diff := cmp.Diff(before, op.live()); diff != "" {
			t.Errorf("the object was touched: %s", diff)
		}
		return
	}
	op.settle()

	live, requests := op.live(), op.Proxy.Reset().Counted()
	switch writes, sameUID := requests.For(op.resource.Resource).Writes(), live.GetUID() == before.GetUID(); {
	case tc.Expect == "quiet" && len(requests) == 0:
	case tc.Expect == "write" && len(writes) > 0 && sameUID && live.GetResourceVersion() != before.GetResourceVersion():
	case tc.Expect == "recreate" && !sameUID:
	default:
		t.Errorf("want %s; the UID is the same: %v; requests:\n%s", tc.Expect, sameUID, requests)
	}
	for pointer, want := range tc.Want {
		op.has(pointer, string(want))
	}
	op.staysSilent()
}

func patched(t *testing.T, obj *unstructured.Unstructured, patch string) *unstructured.Unstructured {
	t.Helper()
	out, err := Patched(obj, []byte(patch))
	harness.Must(t, err)
	return out
}

// edit makes a JSON patch on the live object as someone else, and returns the result.
func (op *operator) edit(patch string) *unstructured.Unstructured {
	op.T.Helper()
	obj := op.live()
	op.Must(op.Client.Patch(op.T.Context(), obj, client.RawPatch(types.JSONPatchType, []byte(patch)), client.FieldOwner("other")))
	return obj
}

// has checks the live object's JSON at a JSON pointer. Null means absent.
func (op *operator) has(pointer, wantJSON string) {
	op.T.Helper()
	if err := Has(op.live(), pointer, []byte(wantJSON)); err != nil {
		op.T.Error(err)
	}
}
