package dependent

import (
	"errors"
	"io/fs"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/eventsource"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/manifest"
	"github.com/espalier/espalier/internal/objects"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/report"
)

// Manifests is objects of any kinds, such as a vendor's YAML: up to 10,000 objects of 200 kinds
// for each primary. It is ready when all of them are. Each kind is watched from its first use.
//
// It writes Namespaces and CRDs first, a custom resource once its CRD is established, and webhooks and
// APIServices once the workloads are written. It removes in the reverse order. An object that Desired no longer
// returns is removed once all the others are written.
//
// The fields are those of [Object], decided for each object. Every object that a function is given has its apiVersion and
// kind. It may be the desired one or the live one, which has the scheme's Go type if there is one, and is otherwise unstructured.
type Manifests[P client.Object] struct {
	// Desired may return typed and unstructured objects, in any order. They are never changed, so it may return the same ones each time.
	Desired func(*Scope, P) ([]client.Object, error)
	// When and Hold are for all the objects.
	When, Hold   func(P) (bool, error)
	Ready        func(*Scope, P, client.Object) error
	BeforeRemove func(*Scope, P, client.Object) error
	// Retain is [DefaultRetain] if it is nil. For a removal it is given the live object.
	Retain func(P, client.Object) bool
	// Adopt is given the live object, which is not ours yet.
	Adopt func(P, client.Object) bool
	// Optional leaves the objects of a kind out while the API server does not serve it, if it is true of them all.
	Optional                         func(P, client.Object) bool
	InitialOnly                      func(P, client.Object) []string
	Recreate, CreateOnce, Regenerate func(P, client.Object) bool
	Source                           *eventsource.Source
	Options
}

// DefaultRetain is true of Namespaces, PersistentVolumeClaims, CRDs, and objects with the annotation
// "helm.sh/resource-policy: keep". It goes by the object's apiVersion and kind, and is for the Retain of a [Manifests] to call.
func DefaultRetain(obj client.Object) bool { return objects.RetainedByDefault(obj) }

// LoadManifests reads the objects in all the .yaml, .yml and .json files at any depth, other than a kustomization.
// They are unstructured, and as they were written. A file may have several documents, or a List, and at most 16 MiB.
//
// An error names the file and the line. It is one if an object lacks its apiVersion, kind or name, if
// it is there twice, if a built-in kind has a value of the wrong type, or if there is no object at all.
func LoadManifests(files fs.FS) ([]client.Object, error) { return manifest.Objects(files) }

// Get returns the live objects of an ancestor, in the order in which they are written.
// It fails the caller if that is switched off.
func (m *Manifests[P]) Get(s *Scope) []client.Object { return Required[[]client.Object, P](s, m) }

// Lookup is Get for an ancestor that may be switched off.
func (m *Manifests[P]) Lookup(s *Scope) ([]client.Object, bool) {
	return Provided[[]client.Object, P](s, m)
}

// Current returns its own live objects, surplus included, to its own Desired.
func (m *Manifests[P]) Current(s *Scope) []client.Object { return s.inner().Current(m) }

// Written is for a kind that has m among its [Traits].Parts. After m's Converge, it
// reports whether all the objects are written, be they ready or not.
func (m *Manifests[P]) Written(s *Scope) bool { return s.inner().Written() }

// Declare implements [Dependent].
func (m *Manifests[P]) Declare(site *Site) (Declaration[P], error) {
	var errs []error
	if m.Desired == nil {
		errs = append(errs, errors.New("has no Desired"))
	}
	if m.Regenerate != nil && m.CreateOnce == nil {
		errs = append(errs, errors.New("sets Regenerate, which needs CreateOnce"))
	}
	site.inner().Declare(pass.Traits{
		Self: m, Finalizes: m.BeforeRemove != nil, Pruning: engine.AfterDescendants,
		Mixed:       &pass.Mixed{Source: m.Source, Policy: m.policy(), GatesRemoval: m.BeforeRemove != nil, Retain: question(m.Retain)},
		Exists:      func(s *pass.Scope) (bool, error) { return s.HasObjects(), nil },
		Prune:       func(s *pass.Scope) error { return m.do(s, objects.Prune, nil) },
		FindSurplus: func(s *pass.Scope) error { return m.do(s, objects.FindSurplus, nil) },
		Judge:       func(s *pass.Scope) error { return m.do(s, objects.Judge, nil) },
	})
	return Declaration[P]{When: m.When, Hold: m.Hold, Options: m.Options}, errors.Join(errs...)
}

// Converge implements [Dependent].
func (m *Manifests[P]) Converge(s *Scope, _ P) error { return m.do(s.inner(), objects.Converge, m) }

// Inspect implements [Dependent].
func (m *Manifests[P]) Inspect(s *Scope, _ P) error { return m.do(s.inner(), objects.Inspect, nil) }

// Remove implements [Dependent].
func (m *Manifests[P]) Remove(s *Scope, _ P) error { return m.do(s.inner(), objects.Remove, m) }

func (m *Manifests[P]) policy() objects.Policy {
	return objects.Policy{Adopt: m.Adopt != nil, Recreate: m.Recreate != nil, CreateOnce: m.CreateOnce != nil}
}

func (m *Manifests[P]) do(s *pass.Scope, op objects.Operation, writer any) error {
	if !s.Pass.Objects.IsMixed(s.Node()) {
		return report.Terminal("it uses a Manifests, which its Declare has not declared")
	}
	return s.Do(op, objects.AllKinds, writer, &pass.Functions{
		Policy: m.policy(), Self: m,
		Desired: func(s *pass.Scope) ([]client.Object, error) { return m.Desired(scopeOf(s), s.Primary().(P)) },
		Ready:   ofObject(m.Ready), BeforeRemove: ofObject(m.BeforeRemove),
		PerObject: &pass.PerObject{
			Retain: question(m.Retain), Adopt: question(m.Adopt), Optional: question(m.Optional), InitialOnly: question(m.InitialOnly),
			Recreate: question(m.Recreate), CreateOnce: question(m.CreateOnce), Regenerate: question(m.Regenerate),
		},
	})
}

func question[P client.Object, T any](fn func(P, client.Object) T) pass.Question[T] {
	if fn == nil {
		return nil
	}
	return func(primary, obj client.Object) T { return fn(primary.(P), obj) }
}
