package helm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/espalier/espalier/dependent"
)

// A revision is what one helm install or helm upgrade would have rendered. It is rendered again from what its
// record has of that moment, so nothing that it has written itself can change it. Only when that gives
// another output is there a next revision, which sees the release's objects as they are then.

// revise returns the output that is wanted, and its record. That is stored itself if there is nothing new to store.
func (r *release[P]) revise(stored *record) (*record, *output, error) {
	if !stored.describesRelease() || r.state.Value.Removing {
		return r.firstRevision(stored)
	}
	if outdated, err := r.isOutdated(stored); err != nil {
		return nil, nil, err
	} else if outdated {
		left := *stored
		left.Removed = true
		return r.firstRevision(&left)
	}

	out, err := r.renderAgain(stored)
	switch {
	case err == nil && out.digest == stored.digest && !out.generatedAnew:
		return stored, out, nil
	case err == nil && (out.digest == stored.digest || stored.Pending == install):
		return stored.with(out, stored.Pending), out, nil
	case err != nil && (stored.Pending == install || mayPass(err)):
		return nil, nil, err
	}
	// A template that fails may only lack an object that the last revision did not look up.
	if out, err = r.render(stored.Revision+1, stored.generated, &ownObjects{}); err != nil {
		return nil, nil, err
	}
	return stored.with(out, upgrade), out, nil
}

// isOutdated is for a record that the state does not vouch for, such as an orphaned one. Since it
// was written, the release may have gone back to helm, or its objects may have been deleted.
func (r *release[P]) isOutdated(stored *record) (bool, error) {
	if r.state.Value.Installed || stored.TakingOver || stored.Pending != "" && len(r.state.Value.IDs) > 0 {
		return false, nil
	}
	if history, err := r.readHelmHistory(); err != nil || history != nil || stored.Pending != "" {
		return history != nil, err
	}
	out, err := r.renderAgain(stored)
	if err != nil && !mayPass(err) {
		return false, nil // the next render says why
	} else if err != nil {
		return false, err
	}
	found, err := r.survey(out)
	return !found.weRun && len(found.live) < len(out.objects), err
}

// mayPass reports whether a render has failed for another reason than its input.
func mayPass(err error) bool {
	return dependent.IsWait(err) || errors.As(err, new(*lookupError)) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

// firstRevision is for a release that has no record: a new one, Helm's, or one that has lost it.
func (r *release[P]) firstRevision(stored *record) (*record, *output, error) {
	base, own := &record{}, &ownObjects{}
	if stored != nil {
		base = &record{secret: stored.secret, generated: stored.generated, Claims: stored.Claims, Secrets: stored.Secrets, HelmHooks: stored.HelmHooks}
		own.earlier = stored.ownSecrets()
	}
	history, err := r.readHelmHistory()
	if err != nil {
		return nil, nil, err
	} else if history != nil {
		return r.takeOver(base, history)
	}
	out, err := r.render(1, base.generated, own)
	if err != nil {
		return nil, nil, err
	}
	found, err := r.survey(out)
	switch {
	case err != nil:
		return nil, nil, err
	case found.helmRuns:
		return r.takeOver(base, &helmHistory{revision: 1})
	case found.helmsSecret: // helm uninstall has kept it
		if out, err = r.renderAsLive(1, own); err != nil {
			return nil, nil, err
		}
	}

	state := &r.state.Value
	_, known := state.release()
	removed := state.Removing || stored != nil && stored.Removed
	if stored == nil && out.generatedAnew && !removed && (state.Installed || state.Run != nil || found.weRun || found.ourData) {
		return nil, nil, fmt.Errorf("%s has vanished, and had the values that the chart generated, such as passwords; "+
			"restore it, or create an empty Secret of that name to have new ones made", r.secretID())
	}
	if removed || !state.Installed && (known || !found.weRun) {
		return base.with(out, install), out, nil
	}
	if out, err = r.render(2, out.generated, own); err != nil {
		return nil, nil, err
	}
	out.generatedAnew = true
	return base.with(out, upgrade), out, nil
}

// with returns the record of an output. If that is a new one, the hooks of the event are to run.
func (rec *record) with(out *output, event string) *record {
	next := *rec
	next.Revision, next.Own, next.Unserved, next.Refused = out.revision, out.own, out.unserved, out.refused
	if next.generated = out.generated; out.digest == rec.digest {
		return &next
	}
	next.ID, next.digest, next.Pending = strings.ToLower(rand.Text()[:10]), out.digest, event
	if event == upgrade && len(out.hooksFor("pre-upgrade"))+len(out.hooksFor("post-upgrade")) == 0 {
		next.Pending = ""
	}
	next.DeleteHooks = slices.DeleteFunc(slices.Clone(out.hooks), func(h hook) bool { return !h.runsOnDelete() })
	next.Claims, next.Secrets = union(rec.Claims, claimsOf(out)), union(rec.Secrets, secretsOf(out))
	return &next
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
