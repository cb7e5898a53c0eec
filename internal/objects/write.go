package objects

import (
	"cmp"
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
	"github.com/espalier/espalier/matcher"
)

// converge brings one object to what is wanted.
func (w *work) converge(t *want) error {
	if t.err != nil {
		return t.err
	}
	if !w.item(t.key).ours {
		live := t.found
		if expired, err := w.hasExpired(t, live); expired {
			return err
		}
		if live == nil {
			return w.create(t)
		}
		if err := w.acquire(t.key, live); err != nil {
			return err
		}
	}
	live := w.ownAt(t.key)
	if expired, err := w.hasExpired(t, live); expired {
		return err
	}
	if live.GetDeletionTimestamp() != nil {
		if _, recorded := stamp.Read(live, w.kind); !recorded {
			return &report.Wait{Reason: terminating(live).Error()} // its events lead to no primary, so it is polled
		}
		return terminating(live)
	}
	if w.desire.ReadCurrent && w.shownOwn.ownAt(t.key) != live {
		return errAgain // Desired has not seen this version, and may have generated a value that it already has
	}
	if err := w.finalizeFor(t.key); err != nil {
		return err
	}

	once := w.treatment(t.key).CreateOnce
	if !once {
		if err := w.update(t, live); err != nil {
			return err
		}
		live = w.ownAt(t.key)
	}
	// An apply cannot take away an owner reference that another manager set.
	if once || !w.collected(t.key) && w.owner.Primary.Collectable(live) {
		var err error
		if live, err = w.putMarks(live); err != nil {
			return err
		}
	}
	live, err := w.labelForShard(live)
	if err == nil {
		w.settle(t, live)
	}
	return err
}

// findAll looks for all that is not the part's yet, so that one read of the primary can follow it all.
func (w *work) findAll(wants []want) {
	for i := range wants {
		if t := &wants[i]; t.err == nil && !w.item(t.key).ours && w.primary.Stopped() == nil {
			if live, err := w.find(t.key); err != nil {
				t.err = err
			} else {
				t.found = live
			}
		}
	}
	w.saw()
}

// find looks for an object under a name that is not the part's yet.
func (w *work) find(key client.ObjectKey) (client.Object, error) {
	if live, fresh := w.read[key]; fresh {
		delete(w.read, key)
		return live, nil
	}
	return w.store.Get(w.Context, key, w.item(key).foreign)
}

// settle notes that live is as t wants it.
func (w *work) settle(t *want, live client.Object) {
	it := w.item(t.key)
	it.uid, it.foreign, it.former, it.written = hashUID(live), false, nil, true
	if seen := content.HashVersions(0, live); seen != it.seen {
		it.seen, it.ready = seen, false
	}
	if t.desired != nil {
		it.settled = t.fingerprint()
		it.matched, it.given = content.HashVersions(it.settled, live), 0
	}
	if t.given != 0 {
		it.given = content.HashVersions(t.given, live)
	}
	w.setOwn(t.key, live)
}

func (w *work) create(t *want) error {
	it := w.item(t.key)
	if err := w.claim(t.key, ""); err != nil {
		return err
	}
	if err := w.Gate.AdmitAtOnce(); err != nil && it.uid != 0 {
		return report.WaitForEvent("it does not exist, and %v", err)
	} else if err != nil {
		return err
	}
	var why cause
	replaces := it.former != nil // and so has been counted as a write already
	switch {
	case replaces:
	case it.uid != 0:
		why = cause{deleted: true}
	case it.fight != nil && w.desire.SameCause:
		why = cause{unstable: true, field: "metadata.name"}
	}
	if err := w.avoidFight(t.key, why); err != nil {
		return err
	}
	if it.uid != 0 || it.tried {
		if err := w.confirm(); err != nil { // an object that has vanished may be the first sign of its deletion
			return err
		}
	}
	if err := w.mayCreate(t.key); err != nil {
		return err
	}
	if !w.collected(t.key) {
		if err := w.primary.Finalize(); err != nil {
			return err
		}
		if err := w.primary.ConfirmHandover(); err != nil { // another replica may have released the primary
			return err
		}
	}
	initial, err := w.inheritInitialOnly(t.desired, it.former)
	if err != nil {
		return err
	}
	live, err := w.write(t, func(ctx context.Context) (apply.Written, error) { return w.writer().Create(ctx, initial) })
	if live != nil && replaces {
		w.noteChange(report.Created, t.key, "")
	} else if live != nil {
		w.noteChange(report.Created, t.key, w.countWrite(t.key, why))
	}
	it.tried = err != nil
	if err == nil {
		w.settle(t, live)
	}
	return err
}

func (w *work) update(t *want, live client.Object) error {
	it, reapply := w.item(t.key), w.reapplyDue()
	if t.desired == nil || it.matched == content.HashVersions(t.fingerprint(), live) && !reapply {
		w.result.MatchHits++
		return nil
	}
	verdict, changed, err := w.compare(t, live)
	if err != nil {
		return err
	}
	writer := w.writer()
	takenOver := len(writer.PreviousManagers) > 0 && w.takenOver(writer, live)
	if takenOver {
		writer.PreviousManagers = nil
	}
	if verdict.Matches() && !reapply && !writer.NeedsTakeover(live) {
		return nil
	}

	if changed || writer.NeedsTakeover(live) {
		if admitted, err := w.Gate.Admit(func() error { return w.readiness(live) }); !admitted {
			return cmp.Or(w.holdBack(t, live), err)
		}
	}
	why := w.causeOf(verdict, it, live)
	if err := w.avoidFight(t.key, why); err != nil {
		return err
	}
	if err := w.confirmClaim(live); err != nil {
		return err
	}
	if changed {
		it.settled = 0 // the write may be taken although it fails, and then a revert is a change too
	}
	written, err := w.write(t, func(ctx context.Context) (apply.Written, error) {
		return writer.Update(ctx, t.desired, live, apply.UpdateOptions{
			Sole: !it.proven && live.GetUID() != "" && w.pass.Cluster.Mode().Writes(),
			Lock: !it.proven || w.desire.ReadCurrent || w.collected(t.key), Recreate: w.treatment(t.key).Recreate && it.proven,
			Changed: changed,
		})
	})
	if written != nil && written.GetResourceVersion() != live.GetResourceVersion() {
		w.noteChange(report.Updated, t.key, w.countWrite(t.key, why.withChangedField(live, written, content.FirstDifference)))
	}
	if errors.Is(err, apply.ErrReplace) {
		return w.replace(t, live, why)
	}
	// After a rollback, the earlier operator may have written what we want now. The apply has then
	// only shared its fields. That is taken over now, and not at the next restart.
	if err == nil && takenOver && written != nil && w.pass.Cluster.Mode().Writes() && !w.takenOver(w.writer(), written) {
		_, err = w.write(t, func(ctx context.Context) (apply.Written, error) {
			return w.writer().Update(ctx, t.desired, written, apply.UpdateOptions{Lock: true})
		})
	}
	return err
}

// compare also reports whether what is desired has changed since live was written.
func (w *work) compare(t *want, live client.Object) (_ matcher.Verdict, changed bool, _ error) {
	it := w.item(t.key)
	var remembered matcher.Record
	if it.record != nil && it.uid == hashUID(live) {
		remembered = *it.record
	}
	verdict, err := t.desired.Compare(live, w.owner.Workflow(), remembered)
	return verdict, verdict.Changed && it.settled != t.fingerprint(), err // someone may have removed the digest
}

// holdBack leaves an object's content as it is. Descendants read that.
func (w *work) holdBack(t *want, live client.Object) error {
	it := w.item(t.key)
	if _, recorded := stamp.Read(live, w.kind); recorded && it.proven {
		it.uid = hashUID(live)
	} else if it.uid == hashUID(live) && !recorded { // someone has stripped our marks, and the next process would not know it
		marked, err := w.putMarks(live)
		if err != nil {
			return err
		}
		w.setOwn(t.key, marked)
	}
	it.pending, it.ready = true, false
	if t.found != nil { // its record does not lead here yet
		it.foreign, w.result.Unwatched = true, true
		w.followed = append(w.followed, cluster.Named(t.key))
	}
	return nil
}

// takenOver reports whether the previous managers' fields are ours already. It goes by our marks where
// a cache has stripped the managedFields.
func (w *work) takenOver(writer apply.Writer, live client.Object) bool {
	if len(live.GetManagedFields()) > 0 {
		return writer.TakenOver(live)
	}
	record, _ := stamp.Read(live, w.kind)
	return record.Workflow == w.owner.Workflow() && matcher.Recorded(live).Digest != ""
}

func (w *work) writer() apply.Writer {
	return apply.Writer{
		Client: w.pass.Cluster.Client(), Reader: w.pass.Cluster.Live(), New: w.store.New,
		Manager: w.owner.Workflow(), PreviousManagers: w.owner.Managers[1:], Owner: w.owner.Primary.UID,
	}
}

// write sends an apply and returns the last response, if there was one.
func (w *work) write(t *want, send func(context.Context) (apply.Written, error)) (client.Object, error) {
	var written apply.Written
	err := w.send(t.key, func(ctx context.Context) (_ client.Object, err error) {
		written, err = send(ctx)
		return written.Object, err
	})
	if written.Object != nil {
		it := w.item(t.key)
		if it.uid, it.record = hashUID(written.Object), nil; written.Remember != (matcher.Record{}) {
			it.record = &written.Remember
		}
		it.own(true)
		w.setOwn(t.key, written.Object)
	}
	if errors.Is(err, apply.ErrStale) {
		return written.Object, w.readAgain(t.key)
	}
	return written.Object, w.hide(err)
}
