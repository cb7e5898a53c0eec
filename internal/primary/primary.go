// Package primary is a pass's one way to its primary: it reads and confirms it, and keeps
// the workflow's state, finalizer and status on it. It knows nothing of dependents.
package primary

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// Settings describes the primaries of one workflow in one cluster.
type Settings struct {
	// Managers holds the workflow's name, then its previous field managers.
	Managers  []string
	Prototype client.Object
	// StateField is the JSON name of the status field that holds a copy of the state, if any.
	StateField string
	// Finalizer is the name that the author has chosen, if any. Every primary then has it.
	Finalizer          string
	PreviousFinalizers []string
	Cluster            cluster.Cluster
	// Wake asks for a pass. It is nil if nothing is watched.
	Wake func(primary client.ObjectKey)
}

// Kind is what the sessions of all those primaries share.
type Kind struct {
	Settings
	GVK schema.GroupVersionKind
	// HasStatus is true of a custom kind that has one. No other's is written.
	HasStatus bool

	goType reflect.Type
	status reflect.StructField // has no Index if there is none
}

// NewKind fails if the scheme lacks the primary's type.
func NewKind(settings Settings) (*Kind, error) {
	gvk, err := kinds.Resolve(settings.Prototype, settings.Cluster.Client().Scheme())
	k := &Kind{Settings: settings, GVK: gvk, HasStatus: WritesStatus(settings.Prototype, gvk), goType: reflect.TypeOf(settings.Prototype).Elem()}
	k.status, _ = kinds.Field(k.goType, "status")
	return k, err
}

// Session is one pass's dealings with its primary.
type Session struct {
	*Kind
	// View is the primary as the author's functions see it, and Fingerprint a hash of that.
	View        client.Object
	Fingerprint uint64
	Owner       stamp.Owner
	Deleting    bool

	ctx         context.Context
	memory      *Memory
	given       string // the version that the caller gave
	viewed      string // the version that View was made from
	first       version
	latest      atomic.Pointer[version] // with our own writes
	shown       client.Object           // whose state Stored gives for View; nil if it has none
	requesting  sync.Mutex              // one request for the primary at a time
	confirmings                         // see confirm.go
}

// version is one version of the primary.
type version struct {
	stored client.Object // as the API server has it
	object client.Object // the same, unless its state has been wiped

	parse sync.Once
	state state
	err   error
}

// Open makes s a session for the newest that is known of the primary. cached is true if
// given comes untouched from a cache, so that its resourceVersion stands for its content.
func (k *Kind) Open(ctx context.Context, s *Session, m *Memory, given client.Object, cached bool) error {
	s.Kind, s.ctx, s.memory, s.given = k, ctx, m, given.GetResourceVersion()
	stored, err := s.newest(given)
	if err != nil {
		return err
	}
	latest := s.withState(stored)
	s.first.stored, s.first.object = stored, latest
	s.latest.Store(&s.first)
	s.Deleting = latest.GetDeletionTimestamp() != nil && k.Cluster.Mode() != cluster.Offline
	m.noteOrphaning(latest)

	if cached || latest.GetDeletionTimestamp() != nil || latest.GetGeneration() > given.GetGeneration() {
		given = latest
	}
	s.View, s.viewed = k.view(given), given.GetResourceVersion()
	if dropState(s.View) || k.stateText(latest) != "" {
		s.shown = latest
	}
	if !cached || m.hashed != s.viewed {
		if m.fingerprint, err = content.Hash(s.View); err != nil {
			return fmt.Errorf("encoding the primary: %w", err)
		}
		if m.hashed = ""; cached {
			m.hashed = s.viewed
		}
	}
	s.Fingerprint = m.fingerprint
	s.Owner = stamp.Owner{Managers: k.Managers, Version: k.GVK.Version, Primary: stamp.Primary{
		Group: k.GVK.Group, Kind: k.GVK.Kind, Namespace: given.GetNamespace(), Name: given.GetName(), UID: given.GetUID(),
	}}
	return nil
}

// newest prefers what is remembered to what is given, but reads the primary live if that may have been undone.
func (s *Session) newest(given client.Object) (client.Object, error) {
	latest, doubted := s.memory.newest(given)
	if !doubted && (latest == given || s.Wake != nil) {
		return latest, nil
	}
	live, err := s.read(latest)
	if errors.Is(err, ErrGone) {
		return latest, nil
	} else if err != nil {
		return nil, err
	}
	s.remember(live)
	latest, _ = s.memory.newest(given)
	return latest, nil
}

// First returns the primary as the pass found it. It must not be changed.
func (s *Session) First() client.Object { return s.first.object }

// Latest returns the primary with the pass's own writes. It must not be changed.
func (s *Session) Latest() client.Object { return s.latest.Load().object }

// Paused reports whether the primary has the annotation that holds everything.
func (s *Session) Paused() bool { return content.Annotation(s.View, stamp.PausedAnnotation) == "true" }

var errUnchanged = errors.New("there is nothing to write")

// edit patches the primary's metadata, over whatever others write meanwhile. That also
// puts back a state that has been wiped.
func (s *Session) edit(change func(latest *version, next client.Object) error) error {
	s.requesting.Lock()
	defer s.requesting.Unlock()
	for range 5 {
		latest := s.latest.Load()
		next := latest.object.DeepCopyObject().(client.Object)
		if err := errors.Join(s.ctx.Err(), change(latest, next)); errors.Is(err, errUnchanged) {
			return nil
		} else if err != nil {
			return err
		}
		var err error
		if s.Cluster.Mode().Writes() { // the primary of a dry run need not exist
			patch := client.MergeFromWithOptions(latest.stored, client.MergeFromWithOptimisticLock{})
			err = s.Cluster.Client().Patch(s.ctx, next, patch, client.FieldOwner(s.Managers[0]))
		}
		switch {
		case err == nil:
			s.note(next)
			return nil
		case apierrors.IsNotFound(err):
			s.gone.Store(true)
			return ErrGone
		case !apierrors.IsConflict(err):
			return fmt.Errorf("writing to the primary: %w", err)
		}
		if err := s.refresh(); err != nil {
			return err
		}
	}
	return &report.Wait{Reason: "the primary keeps changing"}
}

// note takes a response of the API server.
func (s *Session) note(primary client.Object) {
	s.latest.Store(&version{stored: primary, object: s.withState(primary)})
	s.remember(primary)
}

func (s *Session) remember(primary client.Object) {
	var wake func()
	if wakeKey, key := s.Wake, client.ObjectKeyFromObject(primary); wakeKey != nil {
		wake = func() { wakeKey(key) }
	}
	s.memory.remember(primary, wake)
}
