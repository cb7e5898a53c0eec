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

// nameSurplus adds to each refusal the primary's objects of the same kind that are no longer wanted. One may
// hold what only one can have, such as a node port, and is not pruned before its successor exists.
func (w *work) nameSurplus(errs []error) {
	if !slices.ContainsFunc(errs, isRefusal) {
		return
	}
	var names []string
	for part := range w.pass.parts {
		if w.pass.parts[part].kind != w.part.kind {
			continue
		}
		for _, obj := range w.pass.indexed(nil, part) {
			if key := client.ObjectKeyFromObject(obj); !w.wants(obj) && w.pass.isSurplus(part, key) {
				names = append(names, kinds.Describe(w.kind, key))
			}
		}
	}
	if names == nil {
		return
	}
	hint := "; if the old " + strings.Join(report.FirstFew(names, 3), ", ") + " holds what this one needs, edit or delete that"
	for i, err := range errs {
		if isRefusal(err) {
			errs[i] = report.Reworded(err, err.Error()+hint)
		}
	}
}

func (p *Pass) isSurplus(part int, key client.ObjectKey) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.parts[part].Retired || p.releases(part, key)
}

// isRefusal recognises the answers of validation, webhooks and quotas.
func isRefusal(err error) bool {
	refusal, is := errors.AsType[*apierrors.StatusError](err)
	return is && slices.Contains([]int32{http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity}, refusal.Status().Code)
}
