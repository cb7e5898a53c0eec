package pass

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/espalier/espalier/internal/stamp"
)

// primaryRecord is one version of the primary.
type primaryRecord struct {
	stored client.Object // as the API server has it
	object client.Object // the same, unless its state has been wiped
	parse  sync.Once
	state  state
	err    error
}

// HasFinalizer reports whether the workflow has cleaning up to do for the primary.
func (e *Engine) HasFinalizer(primary client.Object) bool {
	return slices.ContainsFunc(primary.GetFinalizers(), e.isOurFinalizer)
}

func (e *Engine) isOurFinalizer(finalizer string) bool {
	manager, is := strings.CutPrefix(finalizer, stamp.FinalizerPrefix)
	return is && slices.Contains(e.Managers, manager)
}

func (p *Pass) hasFinalizer() bool { return p.HasFinalizer(p.Latest()) }

// Finalize makes sure that the primary cannot go before the node is removed.
// It must come before anything is created that the garbage collector will not take.
func (s *Step) Finalize() error {
	if err := s.pass.finalize(s); err != nil {
		return err
	}
	s.memo.finalized = true
	return nil
}

func (p *Pass) finalize(by *Step) error {
	if p.hasFinalizer() {
		return nil
	}
	return p.edit(by, func(_ *primaryRecord, next client.Object) error { return p.addFinalizer(next) })
}

func (p *Pass) addFinalizer(next client.Object) error {
	switch {
	case p.HasFinalizer(next):
		return errUnchanged
	case next.GetDeletionTimestamp() != nil:
		return ErrPrimaryGone
	}
	controllerutil.AddFinalizer(next, stamp.FinalizerPrefix+p.Managers[0])
	return nil
}

func (p *Pass) release() error {
	err := p.edit(nil, func(_ *primaryRecord, next client.Object) error {
		if !p.HasFinalizer(next) {
			return errUnchanged
		}
		if p.outdated.Load() {
			return errOutdated
		}
		next.SetFinalizers(slices.DeleteFunc(next.GetFinalizers(), p.isOurFinalizer))
		return nil
	})
	if p.released = err == nil || errors.Is(err, ErrPrimaryGone); p.released || errors.Is(err, errOutdated) {
		p.memory.released.Store(p.released)
		return nil
	}
	return fmt.Errorf("removing the finalizer: %w", err)
}

var errUnchanged = errors.New("there is nothing to write")

// edit patches the primary's metadata, over whatever others write meanwhile.
func (p *Pass) edit(by *Step, change func(latest *primaryRecord, next client.Object) error) (err error) {
	ctx := p.ctx
	if by != nil {
		ctx = by.Context()
	}
	p.writing.Lock()
	defer p.writing.Unlock()
	for range 5 {
		latest := p.latest.Load()
		next := latest.object.DeepCopyObject().(client.Object)
		if err := errors.Join(ctx.Err(), change(latest, next)); errors.Is(err, errUnchanged) {
			return nil
		} else if err != nil {
			return err
		}
		if p.input.Preview != Real {
			p.Wrote(next)
			return nil
		}
		patch := client.MergeFromWithOptions(latest.stored, client.MergeFromWithOptimisticLock{})
		switch err = p.Hub.Client().Patch(ctx, next, patch, client.FieldOwner(p.Managers[0])); {
		case err == nil:
			p.Wrote(next)
			return nil
		case apierrors.IsNotFound(err):
			p.gone.Store(true)
			return ErrPrimaryGone
		case !apierrors.IsConflict(err):
			return fmt.Errorf("writing to the primary: %w", err)
		}
		if err := p.Refresh(); err != nil {
			return err
		}
	}
	return &Wait{Reason: "the primary keeps changing"}
}

// Latest returns the primary with the pass's own writes. It must not be changed.
func (p *Pass) Latest() client.Object { return p.latest.Load().object }

// Wrote notes the response to a write of the primary.
func (p *Pass) Wrote(primary client.Object) {
	p.latest.Store(&primaryRecord{stored: primary, object: p.recordOf(primary)})
	p.remember(primary)
}

func (p *Pass) remember(primary client.Object) {
	var wake func()
	if p.Hub.Watches() {
		engine, key := p.Engine, client.ObjectKeyFromObject(primary)
		wake = func() { engine.Wake(key) }
	}
	p.memory.remember(primary, wake)
}
