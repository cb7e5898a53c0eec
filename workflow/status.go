package workflow

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
)

// errOutdated says that the primary changed before its status could be written.
var errOutdated = errors.New("the primary has changed")

// report tells the world of a pass, through logs, status and Events.
func (r *Reconciler[P]) report(ctx context.Context, t *tracked, p *pass.Pass, before client.Object) error {
	digest, ran, news := p.Digest()
	news = news || ran && (r.w.hook != nil || p.Terminating())
	if !news && t.digest == digest && t.version != "" && t.version == p.Latest().GetResourceVersion() && p.SkipHook() {
		return nil
	}
	t.version = ""
	if p.OnlyInLine() && (!r.hasStatus || r.w.statusIsCurrent(p.Latest())) {
		return nil // after a restart, status knows more than a dependent that has not had its turn
	}

	// An edit or a deletion that the pass learnt of on its way gets a pass of its own.
	overtaken := !p.Released() && p.Stopped() != nil
	writes := r.hasStatus && !p.Released() && !overtaken
	filled := p.Latest()
	if writes {
		filled = r.runHook(p)
	}
	result := resultOf(p)
	r.logOutcomes(ctx, p)
	r.warnOfLeft(t, p, before)
	r.announce(t, p, before, result, overtaken)
	if writes {
		if err := r.writeStatus(ctx, p, filled, result); err != nil {
			return fmt.Errorf("writing status: %w", err)
		}
	}
	if !overtaken {
		t.digest, t.version = digest, p.Latest().GetResourceVersion()
	}
	return nil
}

// runHook returns the primary with the author's status fields filled in.
func (r *Reconciler[P]) runHook(p *pass.Pass) client.Object {
	if r.w.hook == nil {
		return p.Latest()
	}
	filled, result := p.Latest().DeepCopyObject().(P), resultOf(p)
	if !p.RunHook(func(s *pass.Step) error { return r.w.hook((*dependent.Scope)(s.Handle()), filled, result) }) {
		return p.Latest()
	}
	return filled
}

// writeStatus writes filled's status, with our conditions, if the primary's differs.
func (r *Reconciler[P]) writeStatus(ctx context.Context, p *pass.Pass, filled client.Object, result Result) error {
	next, changed, err := r.nextStatus(p, filled, result)
	if err != nil || !changed {
		return err
	}
	// The resourceVersion keeps other writers' conditions from being lost.
	err = r.engine.Hub.Client().Status().Update(ctx, next, client.FieldOwner(r.w.name))
	if err == nil {
		p.Wrote(next)
		return nil
	}
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return err
	}
	switch refreshErr := p.Refresh(); {
	case errors.Is(refreshErr, pass.ErrPrimaryGone):
		return nil
	case refreshErr != nil:
		return refreshErr
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%s has no status subresource; enable it in the CRD", r.engine.PrimaryKind().Kind)
	}
	return errOutdated
}

func (r *Reconciler[P]) nextStatus(p *pass.Pass, filled client.Object, result Result) (_ client.Object, changed bool, _ error) {
	before, err := r.w.statusOf(p.Latest())
	status := maps.Clone(before)
	if err == nil && filled != p.Latest() {
		status, err = r.w.statusOf(filled)
	}
	if err != nil {
		return nil, false, err
	}
	for _, c := range r.w.conditions(p, result) {
		setCondition(status, before, c, p.Generation(), r.engine.Clock.Now())
	}
	if r.w.conditionPrefix == "" {
		status["observedGeneration"] = p.Generation()
	}
	r.w.copyState(status, p)
	if reflect.DeepEqual(before, status) {
		return nil, false, nil
	}

	// Through the primary's own type, which drops what it has no field for.
	content, err := kinds.Content(kinds.WithoutManagedFields(p.Latest()))
	if err != nil {
		return nil, false, err
	}
	content = maps.Clone(content)
	content["status"] = status
	next := r.w.primary.DeepCopyObject().(client.Object)
	if u, is := next.(runtime.Unstructured); is {
		u.SetUnstructuredContent(content)
	} else if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, next); err != nil {
		return nil, false, err
	}
	after, err := r.w.statusOf(next)
	was, wasErr := json.Marshal(before)
	is, isErr := json.Marshal(after)
	return next, !bytes.Equal(was, is) && len(before)+len(after) > 0, errors.Join(err, wasErr, isErr)
}
