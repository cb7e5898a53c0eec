// Package workflow runs a declared graph of dependents as one controller-runtime
// reconciler.
//
// Declare the graph with struct tags ([FromStruct]) or a builder ([New]), from the
// kinds in package dependent. Then call [Workflow.SetupWithManager]. One run of the
// graph for one custom resource, its primary, is a pass.
//
// A pass sends no request if nothing has changed. It deletes only what it can
// prove is its own, and never because something failed. The primary's Ready
// condition names each dependent that holds it up, and the cause.
package workflow

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/report"
)

// Workflow is a validated graph for primaries of type P. It is immutable, and may
// serve any number of managers and clients.
type Workflow[P client.Object] struct {
	name string
	settings
	primary    client.Object // a prototype
	graph      pass.Graph
	hook       hook[P]
	conditions report.Conditions
	wakes      map[string]<-chan client.ObjectKey // by dependent
	rules      map[string][]rbacv1.PolicyRule     // by dependent
	vertices   []Vertex
}

// Name returns the workflow's name, which is also its field manager.
func (w *Workflow[P]) Name() string { return w.name }

// NewPrimary returns an empty primary. An unstructured one has its kind.
func (w *Workflow[P]) NewPrimary() P { return w.primary.DeepCopyObject().(P) }

// Selects reports whether the primary's labels match the workflow's [Selector].
func (w *Workflow[P]) Selects(primary P) bool {
	return w.selector == nil || w.selector.Matches(labels.Set(primary.GetLabels()))
}

// SetupWithManager adds a controller that runs the workflow for every primary. It
// reports every type that the manager's scheme lacks.
func (w *Workflow[P]) SetupWithManager(mgr manager.Manager, options ...SetupOption) error {
	r, err := w.ForManager(mgr, options...)
	if err != nil {
		return err
	}
	return w.named(r.control(mgr))
}
