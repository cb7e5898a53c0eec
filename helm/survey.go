package helm

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// findings is what exists already of a release that has no record.
type findings struct {
	live []*unstructured.Unstructured
	// helmRuns and weRun say who has written an object that a removal would not have left.
	helmRuns, weRun bool
	// ourData is a claim or a Secret of ours, and helmsSecret one of Helm's. They may hold generated values.
	ourData, helmsSecret bool
}

// survey reads the objects of an output live. It fails if one is in the way, so that no hook runs and nothing is half taken over.
func (r *release[P]) survey(out *output) (found findings, _ error) {
	for _, obj := range out.objects {
		id := idOf(obj)
		live, err := r.read(id)
		if err != nil {
			return found, err
		} else if live == nil {
			continue
		}
		retained, err := r.retains(live)
		if err != nil {
			return found, err
		}
		found.live = append(found.live, live)
		switch {
		case r.isMarked(live):
			found.weRun = found.weRun || !retained
			found.ourData = found.ourData || id.is(claimKind) || id.is(secretKind)
		case r.isHelms(live) && r.chart.Adopt:
			found.helmRuns = found.helmRuns || !isKept(live)
			found.helmsSecret = found.helmsSecret || id.is(secretKind)
		case r.isHelms(live):
			return found, r.inTheWay(id, "belongs to the release that helm installed; set Adopt to take it over")
		case live.GetAnnotations()[recordAnnotation] == "" && metav1.GetControllerOf(live) == nil: // the part judges the others
			return found, r.inTheWay(id, fmt.Sprintf("is not ours, nor do its meta.helm.sh annotations name the release %s; remove it", r.key))
		}
	}
	return found, nil
}

func (r *release[P]) inTheWay(id objectID, why string) error {
	_, _ = r.watch(id) // only so that its removal is seen before the next retry
	return fmt.Errorf("%s exists and %s", id, why)
}
