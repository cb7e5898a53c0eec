package primary

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/espalier/espalier/internal/stamp"
)

// HasFinalizer reports whether the workflow has cleaning up to do for the primary.
func (k *Kind) HasFinalizer(primary client.Object) bool {
	return slices.ContainsFunc(primary.GetFinalizers(), k.isOurFinalizer)
}

func (k *Kind) isOurFinalizer(finalizer string) bool {
	manager, is := strings.CutPrefix(finalizer, stamp.FinalizerPrefix)
	return is && slices.Contains(k.Managers, manager)
}

// Finalized reports whether the primary has our finalizer now.
func (s *Session) Finalized() bool { return s.HasFinalizer(s.Latest()) }

// Finalize makes sure that the primary cannot go before its dependents are removed.
// It must come before anything is created that the garbage collector will not take.
func (s *Session) Finalize() error {
	if s.Finalized() {
		return nil
	}
	return s.edit(func(_ *version, next client.Object) error {
		switch {
		case s.HasFinalizer(next):
			return errUnchanged
		case next.GetDeletionTimestamp() != nil:
			return ErrGone
		}
		controllerutil.AddFinalizer(next, stamp.FinalizerPrefix+s.Managers[0])
		return nil
	})
}

// Release takes our finalizer off, and reports whether the workflow is done with the primary.
func (s *Session) Release() (released bool, _ error) {
	err := s.edit(func(_ *version, next client.Object) error {
		switch {
		case !s.HasFinalizer(next):
			return errUnchanged
		case s.outdated.Load():
			return ErrOutdated
		}
		next.SetFinalizers(slices.DeleteFunc(next.GetFinalizers(), s.isOurFinalizer))
		return nil
	})
	released = err == nil || errors.Is(err, ErrGone)
	if s.memory.released.Store(released); released || errors.Is(err, ErrOutdated) {
		return released, nil
	}
	return false, fmt.Errorf("removing the finalizer: %w", err)
}

// Orphaned reports whether the primary is known to be deleted with --cascade=orphan.
func (s *Session) Orphaned() bool { return s.memory.orphaned.Load() }

// NoteOrphaned records that the primary's objects show such a deletion.
func (s *Session) NoteOrphaned() { s.memory.orphaned.Store(true) }

// NamespaceTerminating reads whether the primary's namespace is being deleted.
func (s *Session) NamespaceTerminating() (bool, error) {
	if s.Owner.Primary.Namespace == "" {
		return false, nil
	}
	namespace := &metav1.PartialObjectMetadata{}
	namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	if err := s.Cluster.Live().Get(s.ctx, client.ObjectKey{Name: s.Owner.Primary.Namespace}, namespace); client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading the namespace: %w", err)
	}
	return namespace.DeletionTimestamp != nil, nil
}
