package objects

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
)

// nameSurplus adds to each refusal the primary's objects of the same kind that are no longer wanted. One may
// hold what only one can have, such as a node port, and is not pruned before its successor exists.
func (w *work) nameSurplus(errs []error) {
	if !slices.ContainsFunc(errs, mayBeOverAHolder) {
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
		if mayBeOverAHolder(err) {
			errs[i] = report.Reworded(err, err.Error()+hint)
		}
	}
}

// held is an object of a part.
type held struct {
	part int
	key  client.ObjectKey
}

// othersSurplus lists a kind's objects once in a pass, and drops each that turns out to be wanted.
func (w *work) othersSurplus() (keys []client.ObjectKey) {
	p, kind := w.pass, w.part.kind
	p.mu.Lock()
	defer p.mu.Unlock()
	all, listed := p.maybeSurplus[kind]
	for part := 0; part < len(p.parts) && !listed; part++ {
		if p.parts[part].kind == kind {
			for _, obj := range p.packed(nil, part) {
				all = append(all, held{part, client.ObjectKeyFromObject(obj)})
			}
		}
	}
	if p.maybeSurplus == nil {
		p.maybeSurplus = map[schema.GroupKind][]held{}
	}
	p.maybeSurplus[kind] = slices.DeleteFunc(all, func(h held) bool {
		surplus, m := p.parts[h.part].Retired || p.releases(h.part, h.key), p.memory.parts[h.part]
		if surplus && h.part != w.Part && !hasKey(w.memory.keys, h.key) {
			keys = append(keys, h.key)
		}
		return !surplus && m != nil && m.namedFor == p.primary.Fingerprint
	})
	return keys
}

// mayBeOverAHolder recognises the refusals that can hang on another object: those of validation, which allocates
// ports and addresses, and of webhooks and quotas. Only the server's text tells those two from the rest.
func mayBeOverAHolder(err error) bool {
	return apierrors.IsInvalid(err) || isRefusal(err) && (strings.Contains(err.Error(), "admission webhook") || strings.Contains(err.Error(), "exceeded quota"))
}

// isRefusal recognises the answers of validation, webhooks and quotas.
func isRefusal(err error) bool {
	refusal, is := errors.AsType[*apierrors.StatusError](err)
	return is && slices.Contains([]int32{http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity}, refusal.Status().Code)
}
