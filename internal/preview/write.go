package preview

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"strconv"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/stamp"
)

// Patch implements client.Writer, for applies and merge patches.
func (c *Client) Patch(ctx context.Context, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
	target, err := toUnstructured(c, obj)
	if err != nil {
		return err
	}
	if len(new(client.PatchOptions).ApplyOptions(options).DryRun) > 0 { // the caller's own dry run, which has no effect to show
		if patch.Type() == types.ApplyPatchType && (!c.dryRuns || c.history(idOf(target)).diverged) {
			return nil // the server may not be asked, or has another object
		}
		return c.Client.Patch(ctx, obj, patch, options...)
	}
	body, err := patch.Data(obj)
	if err != nil {
		return err
	}
	write := c.merge
	if patch.Type() == types.ApplyPatchType {
		write = c.apply
	}
	response, err := write(ctx, target, body, options)
	if err == nil {
		err = fill(obj, response)
	}
	if err == nil {
		// Through the caller's type, as the live object came, or a diff would show what that drops.
		response, err = toUnstructured(c, obj)
	}
	if err != nil {
		return err
	}
	c.record(idOf(target), func(h *history) {
		h.diverged = h.diverged || h.live == nil || !sameContent(h.live, response)
		h.written, h.planned = true, response
	})
	return nil
}

func (c *Client) merge(ctx context.Context, target *unstructured.Unstructured, body []byte, options []client.PatchOption) (*unstructured.Unstructured, error) {
	if c.dryRuns && !c.history(idOf(target)).written {
		return target, c.Client.Patch(ctx, target, client.RawPatch(types.MergePatchType, body), options...)
	}
	if err := c.Get(ctx, client.ObjectKeyFromObject(target), target); err != nil {
		return nil, err
	}
	return target, overlay(target, target, body)
}

// overlay makes result what a merge patch would make of before.
func overlay(result, before *unstructured.Unstructured, patch []byte) error {
	text, err := before.MarshalJSON()
	if err == nil {
		text, err = jsonpatch.MergePatch(text, patch)
	}
	if err != nil {
		return err
	}
	return result.UnmarshalJSON(text)
}

func (c *Client) apply(ctx context.Context, target *unstructured.Unstructured, body []byte, options []client.PatchOption) (*unstructured.Unstructured, error) {
	id, sent := idOf(target), &unstructured.Unstructured{}
	if err := sent.UnmarshalJSON(body); err != nil {
		return nil, err
	}
	h := c.history(id)
	c.record(id, func(h *history) { h.applied = sent })
	before := h.live
	if h.written {
		before = h.planned
	}

	// The server has not seen the earlier writes, so it cannot try what builds on them.
	namespace := c.history(objectID{kinds.Namespace, client.ObjectKey{Name: id.key.Namespace}})
	response := target
	var err error
	switch _, owned := stamp.Read(sent, sent.GetKind()); {
	case !owned && before != nil && (!c.dryRuns || h.diverged):
		err = overlay(response, before, body) // it has only some of the fields
	case !c.dryRuns || namespace.written && namespace.live == nil:
		response = simulate(sent, before)
	case h.written && before == nil:
		response = c.successor(ctx, sent)
	case h.diverged:
		response = before.DeepCopy()
		annotations := map[string]string{}
		maps.Copy(annotations, before.GetAnnotations())
		maps.Copy(annotations, sent.GetAnnotations())
		response.SetAnnotations(annotations)
	default:
		if h.written && sent.GetResourceVersion() != "" {
			// The version of an earlier dry run is not the server's.
			again := sent.DeepCopy()
			again.SetResourceVersion(h.live.GetResourceVersion())
			if body, err = again.MarshalJSON(); err != nil {
				return nil, err
			}
		}
		err = c.Client.Patch(ctx, response, client.RawPatch(types.ApplyPatchType, body), options...)
		if err == nil && h.written {
			response, err = c.afterTakeover(ctx, h, response)
		} else if before == nil && apply.NeedsPlainCreate(err) {
			response = sent.DeepCopy()
			response.SetResourceVersion("")
			err = c.Create(ctx, response)
		}
	}
	if err != nil {
		return nil, err
	}

	// A dry run keeps the version, and a descendant may be watching that for changes.
	var version uint64
	if before != nil {
		version, _ = strconv.ParseUint(before.GetResourceVersion(), 10, 64)
	}
	response.SetResourceVersion(strconv.FormatUint(version+1, 10))
	return response, nil
}

// simulate stands in for the response to an apply. before is nil for a creation.
func simulate(sent, before *unstructured.Unstructured) *unstructured.Unstructured {
	response := sent.DeepCopy()
	response.SetGeneration(1)
	if before != nil {
		response.SetGeneration(before.GetGeneration() + 1)
		if status, has := before.Object["status"]; has {
			response.Object["status"] = status
		}
	}
	return response
}

// successor shows what the server would make of an object whose name is still taken,
// by a dry run under another name.
func (c *Client) successor(ctx context.Context, sent *unstructured.Unstructured) *unstructured.Unstructured {
	trial, alias := sent.DeepCopy(), "preview-"+rand.String(16)
	trial.SetName(alias)
	trial.SetUID("")
	trial.SetResourceVersion("")
	fallback := simulate(trial, nil)
	fallback.SetName(sent.GetName())
	manager := cmp.Or(sent.GetLabels()[stamp.WorkflowLabel], alias)
	if !c.dryRuns || c.Apply(ctx, client.ApplyConfigurationFromUnstructured(trial), client.FieldOwner(manager)) != nil {
		return fallback // a few kinds, and some policies, care about the name
	}
	text, err := trial.MarshalJSON()
	if err != nil || trial.UnmarshalJSON(bytes.ReplaceAll(text, []byte(alias), []byte(sent.GetName()))) != nil {
		return fallback
	}
	return trial
}

// Delete implements client.Writer.
func (c *Client) Delete(ctx context.Context, obj client.Object, options ...client.DeleteOption) error {
	left, err := toUnstructured(c, obj)
	if err != nil {
		return err
	}
	id := idOf(left)
	if err := c.Get(ctx, id.key, left); err != nil {
		return err
	}
	h := c.history(id)
	if c.dryRuns && !h.diverged {
		if err := c.Client.Delete(ctx, obj, options...); err != nil {
			return err
		}
	}
	if lingers(left, new(client.DeleteOptions).ApplyOptions(options).PropagationPolicy) {
		left.SetDeletionTimestamp(new(metav1.Now()))
	} else {
		left = nil
	}
	var successor *unstructured.Unstructured
	if h.applied != nil {
		successor = c.successor(ctx, h.applied)
	}
	c.record(id, func(h *history) { h.written, h.diverged, h.planned, h.successor = true, true, left, successor })
	return nil
}

// lingers reports whether an object is still there when its deletion has been accepted.
func lingers(obj *unstructured.Unstructured, policy *metav1.DeletionPropagation) bool {
	switch kind := idOf(obj).kind; {
	case len(obj.GetFinalizers()) > 0, policy != nil && *policy != metav1.DeletePropagationBackground:
		return true
	case kind == kinds.Pod:
		node, _, _ := unstructured.NestedString(obj.Object, "spec", "nodeName")
		phase, _, _ := unstructured.NestedString(obj.Object, "status", "phase")
		grace, _, _ := unstructured.NestedInt64(obj.Object, "spec", "terminationGracePeriodSeconds")
		return node != "" && grace > 0 && phase != "Succeeded" && phase != "Failed"
	default:
		return kind == kinds.Namespace || kind == kinds.Definition
	}
}

func sameContent(a, b *unstructured.Unstructured) bool {
	return content.FirstDifference(essentials(a), essentials(b)) == ""
}
