package dependent

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
)

// This file has what a function needs whose objects come from templates that it does not know.

// Server is what an API server says of itself.
type Server struct {
	// Version is its version of Kubernetes, such as "v1.34.3".
	Version string
	// APIs has each version of each group, and each kind in it, sorted: "apps/v1", "apps/v1/Deployment".
	// It is shared, and must not be changed.
	APIs []string
}

// Server returns the API server's version and APIs. They are asked for when the dependent is new or its
// inputs have changed. They are no input themselves, so a new API does not make it run.
//
// It works under a manager, and in the commands that use a cluster. A client that you give to ForClient,
// Plan, Explain or the test kit needs the method below, or the result is the zero Server:
//
//	Discovery() discovery.DiscoveryInterface
func (s *Scope) Server() (Server, error) {
	server, err := s.inner().Server()
	return Server(server), err
}

// Offline reports whether the pass has no cluster at all, as in the commands render and rbac.
func (s *Scope) Offline() bool { return s.inner().Mode() == cluster.Offline }

// Read is a watched read of any kind; for one that is known in advance, use a [Ref] or a [Watch]. It returns
// a copy of the object at key, or of all those in the namespace if the name is empty. An empty namespace means the
// primary's for one object, and all for a list. It returns none if the kind is not served, and a [Wait] while its
// cache is filling. That cache may lag behind a write.
//
// The dependent runs again when anything that it has read changes. The values of
// Secrets are hidden in its messages. One run may make 1,000 different reads.
func (s *Scope) Read(kind schema.GroupVersionKind, key client.ObjectKey) ([]*unstructured.Unstructured, error) {
	if kind.Kind == "" || kind.Version == "" {
		return nil, report.Terminal("it reads objects with no kind or no apiVersion")
	}
	found, err := s.inner().ReadAny(kind, key)
	copies := make([]*unstructured.Unstructured, len(found))
	for i, obj := range found {
		fields, err := content.Unstructured(obj.DeepCopyObject().(client.Object))
		if err != nil {
			return nil, err
		}
		copies[i] = &unstructured.Unstructured{Object: fields}
		copies[i].SetGroupVersionKind(kind)
	}
	return copies, err
}
