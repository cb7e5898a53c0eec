package helm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/dependent"
)

// release is a Chart in one call of its methods.
type release[P client.Object] struct {
	chart   *Chart[P]
	s       *dependent.Scope
	primary P
	state   *dependent.State[state]
	objects *dependent.Manifests[P]

	key    client.ObjectKey
	values map[string]any
	server dependent.Server
	record *record
	// desired is what objects is to write. Nil stands for whatever it has.
	desired []client.Object
	// imagined names the first hook that a dry run has taken to succeed.
	imagined string
}

func (c *Chart[P]) open(s *dependent.Scope, primary P) (r *release[P], err error) {
	r = &release[P]{chart: c, s: s, primary: primary}
	r.objects = r.newObjects()
	r.state, err = dependent.LoadState[state, P](s, c)
	return r, err
}

// name finds the release's namespace and name.
func (r *release[P]) name() (err error) {
	if r.chart.Release != nil {
		r.key, err = dependent.Call(r.s, "Release", func() (client.ObjectKey, error) { return r.chart.Release(r.primary), nil })
	}
	r.key.Namespace, r.key.Name = cmp.Or(r.key.Namespace, r.primary.GetNamespace()), cmp.Or(r.key.Name, r.primary.GetName())
	switch was, known := r.state.Value.release(); {
	case err != nil:
		return err
	case r.key.Namespace == "":
		return reconcile.TerminalError(errors.New("its primary has no namespace, so its Release must return one"))
	case known && was != r.key:
		return reconcile.TerminalError(fmt.Errorf("its release is %s, and cannot become %s; revert that, or switch it off first", was, r.key))
	}
	return nil
}

// gather reads what a render needs, besides the record.
func (r *release[P]) gather() (err error) {
	if err := r.name(); err != nil {
		return err
	}
	if r.chart.Values != nil {
		if r.values, err = dependent.Call(r.s, "Values", func() (map[string]any, error) { return r.chart.Values(r.s, r.primary) }); err != nil {
			return err
		}
	}
	r.server, err = r.s.Server()
	return err
}

func (r *release[P]) converge() error {
	if err := r.gather(); err != nil {
		return err
	}
	if r.s.Offline() {
		return r.template()
	}
	stored, err := r.watchRecord()
	if err != nil {
		return err
	}
	next, out, err := r.revise(stored)
	if err == nil {
		err = r.check(out)
	}
	if err != nil {
		return err
	}
	if r.s.Wants(out.digest); !out.renewAt.IsZero() {
		r.s.RecheckAfter(out.renewAt.Sub(r.s.Now()))
	}
	planned, err := r.createCRDs(out.crds)
	if err != nil {
		return err
	}
	desired := r.marked(slices.Concat(planned, out.objects))

	if next != stored {
		if err := r.admit(stored, next); err != nil {
			if dependent.IsWait(err) && !out.generatedAnew && !next.TakingOver && len(out.hooksFor("pre-"+next.Pending)) == 0 {
				return dependent.Join(r.write(desired), err) // each object waits by itself, so the others are still repaired
			}
			return err
		}
	}
	if err := r.commit(stored, next, out); err != nil {
		return err
	}
	return r.carryOut(out, desired)
}

// admit asks for a slot or a turn, unless the release is new.
func (r *release[P]) admit(stored, next *record) error {
	if next.Pending == install && !stored.describesRelease() {
		return r.s.Admit(dependent.Create, nil)
	}
	return r.s.Admit(dependent.Update, r.inspectObjects)
}

// commit stores all that must be known before anything of the output is written.
func (r *release[P]) commit(stored, next *record, out *output) error {
	if err := r.s.Finalize(); err != nil {
		return err
	}
	state := &r.state.Value
	state.note(r.key, out.hooks)
	r.record = stored
	if err := r.state.Save(); err != nil || next == stored {
		return err
	}
	if err := r.store(next); err != nil {
		return err
	}
	r.warnOfLookups(stored, next)
	if state.LeftToHelm = false; state.Removing {
		state.Removing, state.Installed = false, false
	}
	return cmp.Or(r.state.SaveDone(), r.awaitCache())
}

// carryOut runs the hooks that the record asks for, and writes the objects between them.
func (r *release[P]) carryOut(out *output, desired []client.Object) error {
	rec, state := r.record, &r.state.Value
	pre, post := out.hooksFor("pre-"+rec.Pending), out.hooksFor("post-"+rec.Pending)
	unfinished := rec.Pending != "" || rec.TakingOver
	if unfinished {
		if err := r.state.Confirm(); err != nil {
			return err
		}
	}
	if err := r.beginRun(rec.ID, len(pre)+len(post) > 0, out.hooks); err != nil {
		return err
	}
	if err := r.runHooks("pre-"+rec.Pending, pre, 0); err != nil {
		return err
	}
	verdict := r.write(desired)
	if !r.objects.Written(r.s) {
		return verdict
	}
	if rec.TakingOver {
		err := r.relabelHelmSecrets()
		if err == nil && len(post) > 0 { // it is ours now, however long those take
			err = r.storeProgress(rec.Pending)
		}
		if err != nil {
			return dependent.Join(err, verdict)
		}
	}
	if err := r.runHooks("post-"+rec.Pending, post, len(pre)+1); err != nil {
		return dependent.Join(err, verdict)
	}
	if unfinished {
		if err := r.storeProgress(""); err != nil {
			return dependent.Join(err, verdict)
		}
	}
	state.Installed, state.Run = true, nil
	return dependent.Join(r.state.SaveDone(), r.unlessImagined(), verdict)
}

// storeProgress stores that the objects are written and any takeover has ended, and what is still pending.
func (r *release[P]) storeProgress(pending string) error {
	if r.s.DryRun() {
		return nil
	}
	next := *r.record
	next.Pending, next.TakingOver = pending, false
	if err := r.store(&next); err != nil {
		return err
	}
	_ = r.awaitCache() // the next run only waits if it lags
	return nil
}

// template gives the commands render and rbac what helm template would print.
func (r *release[P]) template() error {
	out, err := r.render(1, nil, &ownObjects{})
	if err == nil {
		err = r.check(out)
	}
	if err != nil {
		return err
	}
	var all []client.Object
	seen := map[objectID]bool{} // two hooks may have one name
	for _, obj := range out.all() {
		if id := idOf(obj); !seen[id] {
			seen[id], all = true, append(all, obj)
		}
	}
	return r.write(all)
}

func (r *release[P]) inspect() error {
	if r.s.ValueOnly() {
		return r.inspectObjects()
	}
	if err := r.gather(); err != nil {
		return err
	}
	stored, err := r.watchRecord()
	if err != nil {
		return err
	}
	var out *output
	if stored.describesRelease() {
		out, err = r.renderAgain(stored)
	} else {
		out, err = r.render(1, nil, &ownObjects{})
	}
	if err != nil {
		return err
	}
	// What a change would add is not missing yet.
	if !stored.describesRelease() || out.digest == stored.digest {
		r.desired = r.marked(out.objects)
	}
	if err := r.inspectObjects(); err != nil || !stored.describesRelease() || stored.Pending == "" {
		return err
	}
	return r.s.NoPoll(dependent.Wait("its %s has not finished", stored.Pending))
}
