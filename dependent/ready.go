package dependent

import (
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/pass"
)

// DefaultReady is the readiness of an [Object], a [Set], a [Manifests] or a [Ref] that has no
// Ready of its own, which can call it for the object that it was given.
//
// It is kstatus, corrected so that these are not ready: a Job that has not
// completed, an OnDelete StatefulSet short of ready pods, a Pod that has failed, an
// APIService that is not Available, and a custom kind whose status is still empty or
// whose Ready condition is for an older generation. A Pending claim is ready, since it
// may wait for its first pod; one that has lost its volume has failed. A ServiceMonitor
// and its like need no status, and an observedGeneration may be text.
func DefaultReady(s *Scope, obj client.Object) error {
	inner := s.inner()
	part, found := inner.Pass.Objects.LatePartOf(inner.Node(), obj.GetObjectKind().GroupVersionKind())
	if !found {
		part, found = inner.Part(func(p *pass.Part) bool { return kinds.SameKind(p.Prototype, obj) })
	}
	if !found {
		part, found = inner.Part(func(*pass.Part) bool { return true })
	}
	if !found {
		return errors.New("DefaultReady is for the Ready of an Object, a Set, a Manifests or a Ref")
	}
	store, err := inner.Pass.Objects.Open(part, nil, &objects.Result{})
	if err != nil {
		return err
	}
	return objects.DefaultReadiness(s.Context(), store, obj)
}
