package workflow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/preview"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// Plan returns what the next pass for the primary would do. The first change of each
// object that is created, updated or recreated has a unified diff of its YAML. The primary
// need not be the stored one, nor exist.
//
// It is a pass whose writes are dry runs, so it needs the operator's permissions. It
// runs no Task, BeforeRemove or status hook, changes no External, and calls only Inspect
// of a kind of your own. Where that hides what would follow, the outcome is Unknown; what
// a Blocked dependent would do is unknown too. It shows the changes that need a slot in a [Rollout] as if the primary had one.
func (w *Workflow[P]) Plan(ctx context.Context, c client.Client, primary P) (Result, error) {
	dry := preview.DryRun(c)
	r, err := w.through(cluster.Through(dry, cluster.DryRun), nil)
	if err != nil {
		return Result{}, err
	}
	p, err := r.preview(ctx, primary)
	if err != nil {
		return Result{}, err
	}
	result, secrets := resultOf(p.Summary()), dry.Secrets(primary)
	result.RequeueAfter, result.NeedsSlot = 0, p.Engine.WantsSlot()
	for n := range result.Outcomes {
		o := &result.Outcomes[n]
		o.hide(secrets)
		shown := map[report.Subject]bool{}
		for i := range o.Changes {
			change := &o.Changes[i]
			subject := report.Subject{Kind: change.Kind, Key: change.Key}
			if change.Kind.Empty() || shown[subject] {
				continue
			}
			shown[subject] = true
			if change.Diff, err = dry.Diff(change.Kind.GroupKind(), change.Key, secrets); err != nil {
				return Result{}, w.named(fmt.Errorf("%s: %s: %w", o.Name, change.subject(), err))
			}
		}
	}
	return result, nil
}

// hide takes out the spellings of Secrets' values that a pass does not know of.
func (o *Outcome) hide(secrets preview.Secrets) {
	if o.Reason = secrets.Hide(o.Reason); o.Err != nil {
		o.Err = report.Reworded(o.Err, secrets.Hide(o.Err.Error()))
	}
}

// preview runs a pass against a cluster that changes nothing. That is all that makes it a dry run.
func (r *Reconciler[P]) preview(ctx context.Context, primary P) (*pass.Pass, error) {
	w := r.w
	switch {
	case isNil(primary) || primary.GetName() == "":
		return nil, w.named(errNameless)
	case !w.Selects(primary) && primary.GetDeletionTimestamp() == nil:
		return nil, w.named(errors.New("the labels of " + primary.GetName() + " do not match its Selector"))
	}
	primary = primary.DeepCopyObject().(P)
	if !w.Selects(primary) && !r.finishes(primary) {
		primary.SetFinalizers(nil) // they are another operator's, so the pass has nothing to do
	}
	if primary.GetUID() == "" {
		primary.SetUID("00000000-0000-0000-0000-000000000000") // an owner reference needs one
	}
	if annotations := primary.GetAnnotations(); r.runner.Primaries.Cluster.Mode() == cluster.Offline {
		maps.DeleteFunc(annotations, func(key, _ string) bool { return strings.HasPrefix(key, stamp.StatePrefix) })
		primary.SetAnnotations(annotations)
	}
	p, err := r.runner.Run(ctx, &pass.Memory{}, primary, false)
	if p != nil {
		p.Engine.End()
	}
	return p, err
}
