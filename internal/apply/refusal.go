package apply

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/matcher"
)

// afterRefusal handles an apply that was refused as invalid: it clears leftovers if that is all
// it takes, and otherwise decides whether the object may be replaced.
func (u *update) afterRefusal(ctx context.Context, refusal error) error {
	if !namesFields(refusal) {
		return refusal
	}
	fresh, err := u.read(ctx)
	if err != nil {
		return err
	}
	var merged *unstructured.Unstructured // what the apply would have made
	accepted, cleared, err := u.desired.WithoutLeftovers(fresh, u.Manager,
		func(obj *unstructured.Unstructured) ([]metav1.StatusCause, error) {
			merged = cmp.Or(merged, obj)
			err := u.tryInPlace(ctx, fresh, obj)
			if causes := causesOf(err); len(causes) > 0 && !isStale(err) {
				return causes, nil
			}
			return nil, err
		})
	switch {
	case isStale(err):
		return err
	case err != nil:
		return &refused{refusal: refusal, while: "a dry run failed", other: err}
	case cleared > 0 || accepted != nil && apierrors.HasStatusCause(refusal, metav1.CauseTypeTypeInvalid):
		// The latter is the null that the server leaves when it prunes a map's last key.
		// The leftover goes in the same write that brings our content, or defaulting would restore it.
		patch, err := changeTo(fresh).Data(accepted)
		if err != nil {
			return err
		}
		if err := u.patch(ctx, patch); err != nil {
			return err
		}
		return u.takeOverAndApply(ctx)
	case accepted == nil:
		if err := u.checkOthers(ctx, fresh, merged, refusal); err != nil {
			return err
		}
	}
	switch {
	case !u.Recreate:
		return &refused{refusal: refusal, advice: "revert it, or set Recreate"}
	case accepted != nil || !u.Changed:
		return refusal
	case len(fresh.GetManagedFields()) == 0:
		return &refused{refusal: refusal, theirs: "it has no managedFields to tell whose change that is, so it is not recreated"}
	}
	return u.checkReplacement(ctx, fresh, refusal)
}

// checkReplacement returns ErrReplace only if the desired object is valid and this one cannot become it.
func (u *update) checkReplacement(ctx context.Context, fresh *unstructured.Unstructured, refusal error) error {
	replacement, err := u.desired.Object(fresh)
	if err != nil {
		return err
	}
	// A replace keeps what the server set, but none of what others added.
	for _, name := range []string{"uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "finalizers"} {
		if value, ok, _ := unstructured.NestedFieldNoCopy(fresh.Object, "metadata", name); ok {
			if err := unstructured.SetNestedField(replacement.Object, value, "metadata", name); err != nil {
				return err
			}
		}
	}
	if status, ok := fresh.Object["status"]; ok {
		replacement.Object["status"] = status
	}
	switch err := u.tryInPlace(ctx, fresh, replacement); {
	case isStale(err):
		return err
	case err != nil && !namesFields(err):
		return &refused{refusal: refusal, while: "a dry run failed", other: err}
	case !shareAField(refusal, err):
		// A replace can be invalid just for lacking what the server filled in, such as a Job's selector.
		return &refused{refusal: refusal, advice: "a field that someone else set is in the way"}
	}
	return u.checkSuccessor(ctx, refusal)
}

// checkSuccessor returns ErrReplace if nothing but its name keeps a new object out.
func (u *update) checkSuccessor(ctx context.Context, refusal error) error {
	successor, err := u.desired.Object(nil)
	if err != nil {
		return err
	}
	putRecord(successor, matcher.Record{Digest: u.desired.Digest()})
	switch err := u.Client.Create(ctx, successor, client.DryRunAll, client.FieldOwner(u.Manager)); {
	case err == nil:
		return ErrStale // it has gone
	case apierrors.IsAlreadyExists(err):
		return &refused{refusal: refusal, replace: true}
	default:
		return &refused{refusal: refusal, while: "a replacement would be refused", other: err}
	}
}

// tryInPlace asks by a dry run whether from could become to. It patches, so that an operator
// needs no update verb.
func (u *update) tryInPlace(ctx context.Context, from, to *unstructured.Unstructured) error {
	return u.Client.Patch(ctx, to.DeepCopy(), changeTo(from), client.DryRunAll, client.FieldOwner(u.clearingManager()))
}

func changeTo(from client.Object) client.Patch {
	return client.MergeFromWithOptions(from, client.MergeFromWithOptimisticLock{})
}

// namesFields reports whether validation refused the request. A policy can answer Invalid too,
// but its causes name no field.
func namesFields(err error) bool {
	causes := causesOf(err)
	return len(causes) > 0 && !slices.ContainsFunc(causes, func(c metav1.StatusCause) bool { return c.Field == "" })
}

func shareAField(a, b error) bool {
	return slices.ContainsFunc(causesOf(a), func(c metav1.StatusCause) bool {
		return slices.ContainsFunc(causesOf(b), func(d metav1.StatusCause) bool { return c.Field == d.Field })
	})
}
