package owned

import (
	"context"
	"errors"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/matcher"
)

// converge brings one object to what is wanted.
func (r *run) converge(w *want) error {
	if w.err != nil {
		return w.err
	}
	if !r.item(w.key).ours {
		live := w.found
		if expired, err := r.hasExpired(w, live); expired {
			return err
		}
		if live == nil {
			return r.create(w)
		}
		if err := r.acquire(w.key, live); err != nil {
			return err
		}
	}
	live := r.step.OwnAt(w.key)
	if expired, err := r.hasExpired(w, live); expired {
		return err
	}
	if live.GetDeletionTimestamp() != nil {
		if _, recorded := stamp.Read(live, r.kind); !recorded {
			return &pass.Wait{Reason: terminating(live).Error()} // its events lead to no primary, so it is polled
		}
		return terminating(live)
	}
	if r.sawCurrent && !slices.Contains(r.shown, live) {
		return errAgain // Desired may have made up what the object already has
	}
	if !r.collected(w.key) {
		if err := r.step.Finalize(); err != nil {
			return err
		}
	}

	if !r.CreateOnce {
		if err := r.update(w, live); err != nil {
			return err
		}
		live = r.step.OwnAt(w.key)
	}
	// An apply cannot take away an owner reference that another manager set.
	if r.CreateOnce || !r.collected(w.key) && r.owner.Primary.Collectable(live) {
		var err error
		if live, err = r.putMarks(live); err != nil {
			return err
		}
	}
	r.settle(w, live)
	return nil
}

// putMarks gives an object our marks, and leaves its content alone.
func (r *run) putMarks(live client.Object) (client.Object, error) {
	key := client.ObjectKeyFromObject(live)
	if !r.collected(key) {
		if err := r.step.Finalize(); err != nil {
			return nil, err
		}
	}
	if err := r.confirmClaim(live); err != nil {
		return nil, err
	}
	return r.edit(live, func(next client.Object) bool { return r.marks(key).Put(next) || r.ownRecord(next) })
}

// confirmClaim comes before a write that makes an object go with the primary. The garbage
// collector may have taken our reference off, for a primary that the cache still shows.
func (r *run) confirmClaim(live client.Object) error {
	key := client.ObjectKeyFromObject(live)
	if r.collected(key) && !r.owner.Primary.Collectable(live) || !r.item(key).proven && r.owner.Primary.UID != "" {
		return r.step.Confirm()
	}
	return nil
}

// findAll looks for all that is not the step's yet, so that one read of the primary can follow it all.
func (r *run) findAll(wants []want) {
	for i := range wants {
		if w := &wants[i]; w.err == nil && !r.item(w.key).ours && r.step.Stopped() == nil {
			if live, err := r.find(w.key); err != nil {
				w.err = err
			} else {
				w.found = live
			}
		}
	}
	r.step.Saw()
}

// find looks for an object under a name that is not the step's yet.
func (r *run) find(key client.ObjectKey) (client.Object, error) {
	if live, fresh := r.read[key]; fresh {
		delete(r.read, key)
		return live, nil
	}
	live, err := r.store.Get(r.step.Context(), key)
	if live == nil && err == nil && r.item(key).foreign && r.step.Hub().Watches() {
		// A narrowed cache does not see other people's objects.
		return r.store.Read(r.step.Context(), key)
	}
	return live, err
}

// settle notes that live is what w wants.
func (r *run) settle(w *want, live client.Object) {
	it := r.item(w.key)
	it.uid, it.foreign, it.former, it.written = hashUID(live), false, nil, true
	if seen := pass.HashVersions(0, live); seen != it.seen {
		it.seen, it.ready = seen, false
	}
	if w.desired != nil {
		it.settled = w.fingerprint()
		it.matched, it.given = pass.HashVersions(it.settled, live), 0
	}
	if w.given != 0 {
		it.given = pass.HashVersions(w.given, live)
	}
	r.step.SetOwn(w.key, live)
}

func (r *run) create(w *want) error {
	it := r.item(w.key)
	if err := r.step.Claim(w.key, ""); err != nil {
		return err
	}
	var why cause
	replaces := it.former != nil // and so has been counted as a write already
	switch {
	case replaces:
	case it.uid != 0:
		why = cause{deleted: true}
	case it.fight != nil && r.step.SameCause():
		why = cause{unstable: true, field: "metadata.name"}
	}
	if err := r.holdFire(w.key, why); err != nil {
		return err
	}
	if it.uid != 0 || it.tried {
		if err := r.step.Confirm(); err != nil { // an object that has vanished may be the first sign of its deletion
			return err
		}
	}
	if err := r.mayCreate(w.key); err != nil {
		return err
	}
	if !r.collected(w.key) {
		if err := r.step.Finalize(); err != nil {
			return err
		}
		if err := r.step.ConfirmHandover(); err != nil { // another replica may have released the primary
			return err
		}
	}
	initial, err := r.succeeding(w.desired, it.former)
	if err != nil {
		return err
	}
	live, err := r.write(w, func(ctx context.Context) (apply.Written, error) { return r.writer().Create(ctx, initial) })
	if live != nil && replaces {
		r.did(pass.Change{Action: pass.Created, Key: w.key})
	} else if live != nil {
		r.did(pass.Change{Action: pass.Created, Key: w.key, Drift: r.count(w.key, why)})
	}
	if it.tried = err != nil; !it.tried {
		r.settle(w, live)
	}
	return err
}

func (r *run) update(w *want, live client.Object) error {
	it, reapply := r.item(w.key), r.step.ReapplyDue()
	if w.desired == nil || it.matched == pass.HashVersions(w.fingerprint(), live) && !reapply {
		r.step.MatchHits++
		return nil
	}
	var remembered matcher.Record
	if it.record != nil && it.uid == hashUID(live) {
		remembered = *it.record
	}
	verdict, err := w.desired.Compare(live, r.owner.Workflow(), remembered)
	if err != nil {
		return err
	}
	writer := r.writer()
	if len(writer.PreviousManagers) > 0 && r.takenOver(writer, live) {
		writer.PreviousManagers = nil
	}
	if verdict.Matches() && !reapply && !writer.NeedsTakeover(live) {
		return nil
	}

	why := r.causeOf(verdict, it, live)
	if err := r.holdFire(w.key, why); err != nil {
		return err
	}
	if err := r.confirmClaim(live); err != nil {
		return err
	}
	written, err := r.write(w, func(ctx context.Context) (apply.Written, error) {
		return writer.Update(ctx, w.desired, live, apply.UpdateOptions{
			Sole: !it.proven && live.GetUID() != "" && r.step.Preview() == pass.Real,
			Lock: !it.proven || r.sawCurrent || r.collected(w.key), Recreate: r.Recreate && it.proven,
			Changed: verdict.Changed && it.settled != w.fingerprint(), // someone may have removed the digest
		})
	})
	if written != nil && (written.GetResourceVersion() != live.GetResourceVersion() || r.step.Preview() != pass.Real) {
		r.did(pass.Change{Action: pass.Updated, Key: w.key, Drift: r.count(w.key, why.seenIn(live, written, kinds.FirstDifference))})
	}
	if errors.Is(err, apply.ErrReplace) {
		return r.replace(w, live, why)
	}
	return err
}

// takenOver goes by our marks where a cache has stripped the managedFields.
func (r *run) takenOver(writer apply.Writer, live client.Object) bool {
	if len(live.GetManagedFields()) > 0 {
		return writer.TakenOver(live)
	}
	record, _ := stamp.Read(live, r.kind)
	return record.Workflow == r.owner.Workflow() && matcher.Recorded(live).Digest != ""
}

func (r *run) writer() apply.Writer {
	hub := r.step.Hub()
	return apply.Writer{
		Client: hub.Client(), Reader: hub.Live(), New: r.store.New,
		Manager: r.owner.Workflow(), PreviousManagers: r.owner.Managers[1:], Owner: r.owner.Primary.UID,
	}
}

// write sends an apply and returns the last response, if there was one.
func (r *run) write(w *want, send func(context.Context) (apply.Written, error)) (client.Object, error) {
	var written apply.Written
	err := r.send(w.key, func(ctx context.Context) (_ client.Object, err error) {
		written, err = send(ctx)
		return written.Object, err
	})
	if written.Object != nil {
		it := r.item(w.key)
		if it.uid, it.record = hashUID(written.Object), nil; written.Remember != (matcher.Record{}) {
			it.record = &written.Remember
		}
		it.entitle(true)
		r.step.SetOwn(w.key, written.Object)
	}
	if errors.Is(err, apply.ErrStale) {
		return written.Object, r.readAgain(w.key)
	}
	return written.Object, r.step.Redact(err)
}

func (r *run) did(change pass.Change) {
	change.Kind = r.store.GVK()
	r.step.Did(change)
}
