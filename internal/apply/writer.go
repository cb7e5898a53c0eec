// Package apply writes one object's content by forced server-side apply. It never deletes.
//
// A create or an update is one request in the ordinary case. More follow only to store a
// residue, to take over from an earlier field manager, or after the server refuses one.
package apply

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/matcher"
)

var (
	// ErrStale says that the object on the server is not the one that was read: it has changed,
	// appeared, gone or been replaced. Read it again.
	ErrStale = errors.New("the object has changed since it was read")
	// ErrReplace says that a valid change cannot be made in place, and that a new object would
	// be accepted. Only an update with [UpdateOptions.Recreate] returns it.
	ErrReplace = errors.New("the object must be replaced")
)

// impossibleVersion makes an apply a create: the server ignores it for an absent object, and no
// existing one has it.
var impossibleVersion = strconv.FormatInt(math.MaxInt64, 10)

// Writer writes objects of one kind as one field manager.
type Writer struct {
	// Client is only written through, since its reads may be cached.
	Client client.Client
	// Reader reads live: after a refusal, and for a takeover if the cache strips managedFields.
	Reader client.Reader
	// Manager is our field manager.
	Manager string
	// PreviousManagers are the field managers whose fields become ours.
	PreviousManagers []string
	// Owner is the UID of the primary.
	Owner types.UID
	// New returns an empty object, typed or unstructured, to decode a response into.
	New func() client.Object
}

// Written is the outcome of the requests that succeeded, also when a later one failed.
type Written struct {
	// Object is the last response, or nil if nothing was written.
	Object client.Object
	// Remember is non-zero only if our annotations did not survive on the object.
	Remember matcher.Record
}

// UpdateOptions says how far an update may go.
type UpdateOptions struct {
	// Lock makes the update conditional on the resourceVersion that was read.
	Lock bool
	// Sole makes us the only owner of the desired fields, of an object that someone else has written.
	Sole bool
	// Recreate allows ErrReplace.
	Recreate bool
	// Changed says that the desired object has changed. Drift alone never leads to ErrReplace.
	Changed bool
}

// Create creates the object, or returns ErrStale if it exists.
func (w Writer) Create(ctx context.Context, d *matcher.Desired) (Written, error) {
	response, err := w.apply(ctx, d, nil, "", false)
	if NeedsPlainCreate(err) {
		return w.createPlainly(ctx, d)
	} else if err != nil {
		return Written{}, explain(d, nil, err)
	}
	return w.storeResidue(ctx, d, response)
}

// Update brings live, which it does not change, to the desired content.
func (w Writer) Update(ctx context.Context, d *matcher.Desired, live client.Object, o UpdateOptions) (Written, error) {
	want, err := d.Object(nil)
	if err != nil {
		return Written{}, err
	}
	u := update{Writer: w, UpdateOptions: o, desired: d, kind: want.GroupVersionKind(), live: live}
	if err := u.run(ctx); err != nil {
		return Written{Object: u.written}, explain(d, u.live, err)
	}
	return w.storeResidue(ctx, d, u.written)
}

// An update is the state of one call of Update.
type update struct {
	Writer
	UpdateOptions
	desired *matcher.Desired
	kind    schema.GroupVersionKind
	live    client.Object // the latest that is known of the object
	written client.Object // the last response to a write
	allOurs bool          // it has no managedFields, and nothing in it but our last apply
}

func (u *update) run(ctx context.Context) error {
	if (len(u.PreviousManagers) > 0 || u.Sole) && len(u.live.GetManagedFields()) == 0 {
		fresh, err := u.read(ctx)
		if err != nil {
			return err
		}
		u.live = fresh
	}
	if u.Changed && len(u.live.GetManagedFields()) == 0 {
		u.allOurs = isAllApplied(u.live, u.kind)
		u.Lock = u.Lock || u.allOurs
	}
	refusal := u.takeOverAndApply(ctx)
	if !apierrors.IsInvalid(refusal) || isStale(refusal) {
		return refusal
	}
	return u.afterRefusal(ctx, refusal)
}

// maxRounds bounds the applies of a takeover, which needs one for each API version.
const maxRounds = 5

func (u *update) takeOverAndApply(ctx context.Context) error {
	for round := 0; round == 0 || round < maxRounds && u.hasPrevious(u.live); round++ {
		if err := u.takeOver(ctx); err != nil {
			return err
		}
		if u.Sole && round == 0 {
			if err := u.ownAlone(ctx); err != nil {
				return err
			}
		}
		if err := u.checkHeadless(ctx); err != nil {
			return err
		}
		// The last residue is the best guess at the next, and a right guess saves the second write.
		response, err := u.apply(ctx, u.desired, u.live, matcher.Recorded(u.live).Residue, u.Lock)
		if err != nil {
			return err
		}
		u.live, u.written, u.PreviousManagers = response, response, nil
		if u.allOurs {
			u.PreviousManagers = []string{untrackedManager}
		}
	}
	return u.ownUntracked(ctx)
}

// read returns the object with nothing stripped, provided that it is still the one that was judged.
func (u *update) read(ctx context.Context) (*unstructured.Unstructured, error) {
	fresh := &unstructured.Unstructured{}
	fresh.SetGroupVersionKind(u.kind)
	if err := u.Reader.Get(ctx, client.ObjectKeyFromObject(u.live), fresh); err != nil {
		return nil, err
	}
	if fresh.GetUID() != u.live.GetUID() || matcher.Recorded(fresh).Digest != matcher.Recorded(u.live).Digest ||
		u.Lock && fresh.GetResourceVersion() != u.live.GetResourceVersion() {
		return nil, ErrStale
	}
	return fresh, nil
}

// storeResidue records what an apply could not achieve. It goes by the response alone, in which
// our forced apply has just had the last word, so no one else's edit can pass for residue.
func (w Writer) storeResidue(ctx context.Context, d *matcher.Desired, response client.Object) (Written, error) {
	residue, err := d.Residue(response, w.Manager)
	if err != nil {
		return Written{Object: response}, err
	}
	record := matcher.Record{Digest: d.Digest(), Residue: residue}
	if stored := matcher.Recorded(response); stored.Digest == record.Digest && stored != record {
		second, err := w.applyAgain(ctx, d, response, residue)
		if err != nil {
			return Written{Object: response}, explain(d, response, err)
		}
		response = second
	}
	if matcher.Recorded(response) == record {
		return Written{Object: response}, nil
	}
	return Written{Object: response, Remember: record}, nil
}

// maxConflicts bounds the tries of applyAgain.
const maxConflicts = 5

// applyAgain follows an apply at once. It must not put back an owner reference that the garbage
// collector has just taken off, and so is conditional; a controller's first status often gets in between.
func (w Writer) applyAgain(ctx context.Context, d *matcher.Desired, first client.Object, residue string) (client.Object, error) {
	owner := metav1.GetControllerOfNoCopy(first)
	for live, tries := first, 1; ; tries++ {
		second, err := w.apply(ctx, d, live, residue, owner != nil)
		if !apierrors.IsConflict(err) || owner == nil || tries == maxConflicts {
			return second, err
		}
		live = w.target(first)
		if err := w.Reader.Get(ctx, client.ObjectKeyFromObject(first), live); err != nil {
			return nil, err
		}
		if now := metav1.GetControllerOfNoCopy(live); now == nil || now.UID != owner.UID || live.GetUID() != first.GetUID() {
			return nil, ErrStale
		}
	}
}

// apply sends one apply: an update of live, or a create if that is nil.
func (w Writer) apply(ctx context.Context, d *matcher.Desired, live client.Object, residue string, lock bool, options ...client.PatchOption) (client.Object, error) {
	body, err := d.Object(live)
	if err != nil {
		return nil, err
	}
	putRecord(body, matcher.Record{Digest: d.Digest(), Residue: residue})
	claimAlias(body)
	if live == nil {
		body.SetResourceVersion(impossibleVersion)
	} else {
		body.SetUID(live.GetUID())
		if lock {
			body.SetResourceVersion(live.GetResourceVersion())
		}
	}
	// An apply refuses unknown fields anyway. Field validation would only have the server parse
	// it a second time, for repeated keys, which ours cannot have.
	options = append(options, client.FieldOwner(w.Manager), client.ForceOwnership, client.FieldValidation(metav1.FieldValidationIgnore))
	for version := body.GetResourceVersion(); ; {
		response := w.target(body)
		response.SetResourceVersion(version)
		if err := w.Client.Patch(ctx, response, applyPatch{body}, options...); err == nil || !dropRefusedNulls(body, err) {
			return response, err
		}
	}
}

// putRecord writes the annotations by which the object is matched later.
func putRecord(body *unstructured.Unstructured, record matcher.Record) {
	annotations := body.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[matcher.DigestAnnotation] = record.Digest
	if record.Residue != "" {
		annotations[matcher.ResidueAnnotation] = record.Residue
	}
	body.SetAnnotations(annotations)
}

// target returns an empty object that addresses a request about obj and receives the response.
func (w Writer) target(obj client.Object) client.Object {
	target := w.New()
	target.SetNamespace(obj.GetNamespace())
	target.SetName(obj.GetName())
	if u, ok := target.(*unstructured.Unstructured); ok && u.GetKind() == "" {
		u.SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
	}
	return target
}

// applyPatch sends unstructured content while the response is decoded into any type.
type applyPatch struct{ body *unstructured.Unstructured }

func (applyPatch) Type() types.PatchType { return types.ApplyPatchType }

// Data takes the resourceVersion from the target, where the fake client puts a new object's.
func (p applyPatch) Data(target client.Object) ([]byte, error) {
	p.body.SetResourceVersion(target.GetResourceVersion())
	return json.Marshal(p.body.Object)
}
