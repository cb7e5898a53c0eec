package primary

import (
	"cmp"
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

// HasDefaultFinalizer reports whether the primary has one that no other operator can have put there.
func (k *Kind) HasDefaultFinalizer(primary client.Object) bool {
	return slices.ContainsFunc(primary.GetFinalizers(), k.isDefaultFinalizer)
}

func (k *Kind) isDefaultFinalizer(finalizer string) bool {
	manager, is := strings.CutPrefix(finalizer, stamp.FinalizerPrefix)
	return is && slices.Contains(k.Managers, manager)
}

func (k *Kind) isOurFinalizer(finalizer string) bool {
	return finalizer == k.Finalizer || k.isDefaultFinalizer(finalizer) || slices.Contains(k.PreviousFinalizers, finalizer)
}

// isReplaced reports whether a finalizer is ours, under a name that the author has given up.
func (k *Kind) isReplaced(finalizer string) bool {
	return k.isOurFinalizer(finalizer) && finalizer != k.Finalizer && (k.Finalizer != "" || !k.isDefaultFinalizer(finalizer))
}

// FinalizerDue reports whether Finalize has work, whatever the dependents need.
func (s *Session) FinalizerDue() bool {
	return s.Finalizer != "" && !s.Finalized() || slices.ContainsFunc(s.Latest().GetFinalizers(), s.isReplaced)
}

// Finalized reports whether the primary has our finalizer now.
func (s *Session) Finalized() bool { return s.HasFinalizer(s.Latest()) }

// Finalize makes sure that the primary cannot go before its dependents are removed.
// It must come before anything is created that the garbage collector will not take.
// An earlier name is replaced in the same write, so that the primary is never without one.
func (s *Session) Finalize() error {
	if s.Finalized() && !s.FinalizerDue() {
		return nil
	}
	return s.edit(func(_ *version, next client.Object) error {
		switch deleting := next.GetDeletionTimestamp() != nil; {
		case s.HasFinalizer(next) && (deleting || !s.FinalizerDue()):
			return errUnchanged
		case deleting:
			return ErrGone
		}
		next.SetFinalizers(slices.DeleteFunc(next.GetFinalizers(), s.isReplaced))
		controllerutil.AddFinalizer(next, cmp.Or(s.Finalizer, stamp.FinalizerPrefix+s.Managers[0]))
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
