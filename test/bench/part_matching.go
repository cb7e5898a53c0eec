package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/fluxcd/pkg/ssa"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/matching"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// matching scores each contender on the cases. Passes are called directly and read live, so
// nothing depends on timing. Reads do not break the silence, since a cache would serve them.
func (b *bench) matching(ctx context.Context) error {
	bases, cases, err := matching.Load("cases.yaml")
	if err != nil {
		return err
	}
	return onStage(ctx, func(s *stage) error {
		note := fmt.Sprintf("Of %d matching cases, these end wrong:", len(cases))
		for _, c := range b.among(espalier, careful, common, apply, flux) {
			if c == stockApply {
				continue
			}
			namespace, err := s.populate(ctx, 0)
			if err != nil {
				return err
			}
			var wrong []string
			var silent float64
			for i, tc := range cases {
				t := &caseTrial{Case: tc, stage: s, contender: c}
				if err := t.prepare(ctx, bases[tc.Base], namespace, fmt.Sprintf("%s-%d", c, i)); err != nil {
					return fmt.Errorf("%s, %s: %w", c, tc.Name, err)
				}
				if t.endsRight(ctx) {
					silent += t.silence(ctx)
				} else {
					wrong = append(wrong, tc.Name)
				}
				if t.broken != nil {
					return fmt.Errorf("%s, %s: %w", c, tc.Name, t.broken)
				}
			}
			b.results.add(c, figures{"matching/right": float64(len(cases) - len(wrong)), "matching/silent": silent})
			if wrong == nil {
				wrong = []string{"none"}
			}
			note += fmt.Sprintf("\n  - %s: %s", titles[c], strings.Join(wrong, ", "))
			b.results.Notes["matching"] = note
		}
		return nil
	})
}

// caseTrial is one contender's attempt at one case.
type caseTrial struct {
	matching.Case
	*stage
	contender contender
	owner     *app
	desired   *unstructured.Unstructured

	counted client.Client // the contender's
	sent    atomic.Int64  // requests other than reads
	clock   skippingClock
	running *workflow.Reconciler[*app] // nil after a restart
	broken  error                      // failures of the trial, and not of the contender
}

func (t *caseTrial) check(err error) { t.broken = errors.Join(t.broken, err) }

// prepare takes a name other than the case's, whose words would turn up in every error.
func (t *caseTrial) prepare(ctx context.Context, base *unstructured.Unstructured, namespace, name string) (err error) {
	config := rest.CopyConfig(t.Config)
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodGet {
				t.sent.Add(1)
			}
			return next.RoundTrip(r)
		})
	})
	if t.counted, err = client.New(config, client.Options{Scheme: t.Client.Scheme(), Mapper: t.Client.RESTMapper()}); err != nil {
		return err
	}
	if t.desired, err = matching.Patched(base, t.With); err != nil {
		return err
	}
	t.desired.SetName(name)
	if namespaced, err := t.Client.IsObjectNamespaced(t.desired); err != nil {
		return err
	} else if namespaced {
		t.desired.SetNamespace(namespace)
	}
	t.owner = workload.NewApp(namespace, name)
	if err := t.Client.Create(ctx, t.owner); err != nil || t.Before == nil {
		return err
	}
	legacy, err := matching.Patched(t.desired, t.Before)
	if err != nil {
		return err
	}
	if err := ctrl.SetControllerReference(t.owner, legacy, t.Client.Scheme()); err != nil {
		return err
	}
	return t.Client.Create(ctx, legacy, client.FieldOwner("legacy"))
}

// endsRight plays the case, and judges only the object and the error that it ends with.
func (t *caseTrial) endsRight(ctx context.Context) bool {
	failure, before := t.settle(ctx), t.live(ctx)
	refused := func() bool { return failure != nil && strings.Contains(failure.Error(), t.Names) }
	if t.Expect == "refuse" && t.Edit == nil && t.Then == nil {
		// The server refuses such an object only in an apply, so having it written is right too.
		return before == nil && refused() || before != nil && failure == nil
	}
	if failure != nil || before == nil {
		return false
	}
	if t.Edit != nil {
		t.check(t.Client.Patch(ctx, before, client.RawPatch(types.JSONPatchType, t.Edit), client.FieldOwner("other")))
	}
	if t.Then != nil {
		t.desire(ctx)
	}
	t.sent.Store(0)
	failure = t.settle(ctx)
	live := t.live(ctx)
	if live == nil || (live.GetUID() != before.GetUID()) != (t.Expect == "recreate") {
		return false
	}
	for pointer, want := range t.Want {
		if matching.Has(live, pointer, want) != nil {
			return false
		}
	}
	switch t.Expect {
	case "refuse":
		return refused() && sameContent(before, live)
	case "quiet":
		return failure == nil && sameContent(before, live)
	}
	return failure == nil
}

// silence is 1 if nothing is sent where the case expects quiet, nor in a further pass, nor after
// a restart. A refused change is retried by all, so it counts for none.
func (t *caseTrial) silence(ctx context.Context) float64 {
	if t.Expect != "quiet" {
		t.sent.Store(0)
	}
	failure := t.pass(ctx)
	t.running = nil
	if t.Expect == "refuse" || errors.Join(failure, t.pass(ctx)) != nil || t.sent.Load() > 0 {
		return 0
	}
	return 1
}

// desire changes the desired object, and with it the primary's generation.
func (t *caseTrial) desire(ctx context.Context) {
	next, err := matching.Patched(t.desired, t.Then)
	if t.check(err); err == nil {
		t.desired = next
	}
	t.check(t.Client.Patch(ctx, t.owner, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"version":"next"}}`))))
}

func (t *caseTrial) live(ctx context.Context) *unstructured.Unstructured {
	live := emptyLike(t.desired).(*unstructured.Unstructured)
	if err := t.Client.Get(ctx, keyOf(live), live); err != nil {
		t.check(client.IgnoreNotFound(err))
		return nil
	}
	return live
}

func sameContent(a, b *unstructured.Unstructured) bool {
	a, b = a.DeepCopy(), b.DeepCopy()
	for _, obj := range []*unstructured.Unstructured{a, b} {
		obj.SetManagedFields(nil)
		obj.SetResourceVersion("")
	}
	return equality.Semantic.DeepEqual(a, b)
}

// settle runs as many passes as a recreation needs, and returns the failure of the last.
func (t *caseTrial) settle(ctx context.Context) (failure error) {
	for range 3 {
		failure = t.pass(ctx)
	}
	return failure
}

func (t *caseTrial) pass(ctx context.Context) error {
	if t.contender != espalier {
		return t.peerPass(ctx)
	}
	if t.running == nil {
		b := workflow.New[*app](manager, workflow.PreviousManagers("legacy"))
		b.Add("Subject", &workload.Object[*unstructured.Unstructured]{
			Kind: t.desired.GroupVersionKind(), Recreate: t.Policy == "recreate",
			Desired: func(*dependent.Scope, *app) (*unstructured.Unstructured, error) { return t.desired.DeepCopy(), nil },
			Ready:   func(*dependent.Scope, *app, *unstructured.Unstructured) error { return nil },
		})
		w, err := b.Build()
		if err == nil {
			t.running, err = w.ForClient(t.counted, workflow.Clock(&t.clock))
		}
		if t.check(err); err != nil {
			return err
		}
	}
	t.clock.skipInterval() // past any backoff
	t.check(t.Client.Get(ctx, keyOf(t.owner), t.owner))
	result, err := t.running.Run(ctx, t.owner)
	if err == nil && !result.Ready {
		return errors.New(result.Message())
	}
	return err
}

// peerPass gives a peer what it has for recreation and for an earlier field manager.
func (t *caseTrial) peerPass(ctx context.Context) error {
	p, recreate := newPeer(t.contender, t.counted), t.Policy == "recreate"
	p.fluxOptions.Force = recreate
	p.fluxOptions.Cleanup.FieldManagers = []ssa.FieldManager{{Name: "legacy", OperationType: metav1.ManagedFieldsOperationUpdate}}
	if t.contender == careful {
		p.mutate = mergeOwnFields
	}
	var desired client.Object = t.desired.DeepCopy()
	if p.mutate != nil {
		typed, err := t.Client.Scheme().New(t.desired.GroupVersionKind())
		if t.check(err); err != nil {
			return err
		}
		t.check(runtime.DefaultUnstructuredConverter.FromUnstructured(t.desired.Object, typed))
		desired = typed.(client.Object)
	}
	err := p.write(ctx, t.owner, desired)
	if recreate && p.flux == nil && apierrors.IsInvalid(err) && strings.Contains(err.Error(), "immutable") {
		return errors.Join(err, t.counted.Delete(ctx, desired, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}
	return err
}
