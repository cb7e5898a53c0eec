package objects

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
)

// nameSurplus adds a hint to each refusal: the primary's objects of the same kind that are no longer wanted.
// One of them may hold something unique, such as a node port, and it is not pruned before its successor exists.
func (w *work) nameSurplus(errs []error) {
	if !slices.ContainsFunc(errs, mayBeDueToAnother) {
		return
	}
	var names []string
	for _, obj := range w.unwanted() {
		names = append(names, kinds.Describe(w.kind, client.ObjectKeyFromObject(obj)))
	}
	for _, key := range w.othersSurplus() {
		names = append(names, kinds.Describe(w.kind, key))
	}
	if names == nil {
		return
	}
	hint := "; if the old " + strings.Join(report.FirstFew(names, 3), ", ") + " holds what this one needs, edit or delete that"
	for i, err := range errs {
		if mayBeDueToAnother(err) {
			errs[i] = report.Reworded(err, err.Error()+hint)
		}
	}
}

// partObject is an object of a part.
type partObject struct {
	part int
	key  client.ObjectKey
}

// othersSurplus returns the objects of this kind that other parts have and no longer want. The candidates
// are listed once in a pass, and each is dropped from that list when it turns out to be wanted.
func (w *work) othersSurplus() (keys []client.ObjectKey) {
	p, kind := w.pass, w.part.kind
	p.mu.Lock()
	defer p.mu.Unlock()
	all, listed := p.maybeSurplus[kind]
	for part := 0; part < len(p.parts) && !listed; part++ {
		if p.parts[part].kind == kind {
			for _, obj := range p.packed(nil, part) {
				all = append(all, partObject{part, client.ObjectKeyFromObject(obj)})
			}
		}
	}
	all = slices.DeleteFunc(all, func(h partObject) bool {
		surplus, m := p.parts[h.part].Retired || p.releases(h.part, h.key), p.memory.parts[h.part]
		if surplus && h.part != w.Part && !hasKey(w.memory.keys, h.key) {
			keys = append(keys, h.key)
		}
		return !surplus && m != nil && m.namedFor == p.primary.Fingerprint
	})
	p.maybeSurplus = put(p.maybeSurplus, kind, all)
	return keys
}

// mayBeDueToAnother recognises the refusals that another object can cause: those of validation, which allocates
// ports and addresses, and of webhooks and quotas. Only the server's text tells those two from the rest.
func mayBeDueToAnother(err error) bool {
	refusal, _ := errors.AsType[*apierrors.StatusError](err)
	return apierrors.IsInvalid(err) || isRefusal(err) && (strings.Contains(refusal.Error(), "admission webhook") || strings.Contains(refusal.Error(), "exceeded quota"))
}

// isRefusal recognises the answers of validation, webhooks and quotas.
func isRefusal(err error) bool {
	refusal, is := errors.AsType[*apierrors.StatusError](err)
	return is && slices.Contains([]int32{http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity}, refusal.Status().Code)
}
