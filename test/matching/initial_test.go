package matching

import (
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

func TestAutoscalerKeepsItsReplicas(t *testing.T) {
	inBothForms(t, func(t *testing.T, o options) {
		o.initialOnly = []string{"spec.replicas"}
		op := newOperator(t, patched(t, base(t, "deployment"), `[{"op":"add","path":"/spec/replicas","value":2}]`), o)
		target := op.desired.DeepCopy()
		scale := func(replicas string) error {
			patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"replicas":`+replicas+`}}`))
			return op.Client.SubResource("scale").Patch(t.Context(), target.DeepCopy(), patch, client.FieldOwner("autoscaler"))
		}
		op.start()
		op.settle()
		op.has("/spec/replicas", "2")
		op.wroteAtMost(1)

		harness.Must(t, scale("7"))
		op.settle()
		op.wroteAtMost(0)

		op.desire(newImage)
		op.settle()
		op.has("/spec/template/spec/containers/0/image", `"app:2"`)
		op.has("/spec/replicas", "7")
		op.wroteAtMost(1)

		// The autoscaler moves again between our read and our apply.
		scaleOnce := sync.OnceValue(func() error { return scale("9") })
		op.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
			if r.Verb == "apply" && r.Resource == "deployments" {
				return scaleOnce()
			}
			return nil
		})
		op.desire(`[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"app:3"}]`)
		op.settle()
		op.has("/spec/template/spec/containers/0/image", `"app:3"`)
		op.has("/spec/replicas", "9")
		op.staysSilent()
	})
}
