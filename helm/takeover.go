package helm

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/helm/internal/chart"
)

// takeOver returns the record that carries on Helm's last revision. If the chart or
// the values are not those that helm installed, that is an upgrade. It writes nothing.
func (r *release[P]) takeOver(base *record, history *helmHistory) (*record, *output, error) {
	if !r.chart.Adopt {
		return nil, nil, fmt.Errorf("helm has installed the release %s; set Adopt to take it over", r.key)
	}
	if history.busy {
		return nil, nil, dependent.Wait("helm is at work on the release %s; if it has stopped, run helm rollback", r.key)
	}
	out, err := r.renderAsLive(history.revision, &ownObjects{})
	if err != nil {
		return nil, nil, err
	}
	if !history.installed(out) && history.revision == 1 { // its install saw none of its own objects
		if first, err := r.renderAsLive(1, &ownObjects{frozen: true}); mayPass(err) {
			return nil, nil, err
		} else if err == nil && history.installed(first) {
			out = first
		}
	}
	event := ""
	if !history.installed(out) || history.failed {
		if out, err = r.render(history.revision+1, out.generated, &ownObjects{}); err != nil {
			return nil, nil, err
		}
		event = upgrade
	}
	out.generatedAnew = true
	next := base.with(out, event)
	next.TakingOver = true
	for _, h := range out.hooks {
		live, err := r.read(idOf(h.Object))
		if err != nil {
			return nil, nil, err
		} else if live != nil && history.ranHook(live) {
			next.HelmHooks = append(slices.Clone(next.HelmHooks), live.GetUID())
		}
	}
	r.warnOfLeftovers(history, out)
	return next, out, nil
}

// renderAsLive renders a revision of Helm's with the generated values that its live objects have.
func (r *release[P]) renderAsLive(revision int, own *ownObjects) (*output, error) {
	trial, err := r.render(revision, nil, own)
	if err != nil {
		return nil, err
	}
	found, err := r.survey(trial)
	if err != nil || len(trial.generated) == 0 {
		return trial, err
	}
	for _, h := range trial.hooks {
		if live, err := r.read(idOf(h.Object)); err != nil {
			return nil, err
		} else if live != nil {
			found.live = append(found.live, live)
		}
	}
	l := &lookups[P]{release: r, own: own}
	generated, err := dependent.Call(r.s, "Render", func() (chart.Generated, error) {
		return r.chart.renderer.chart.Recover(r.s.Context(), r.input(revision, nil, l), found.live)
	})
	if err != nil {
		return nil, fmt.Errorf("the release %s is not taken over: %w", r.key, err)
	}
	return r.render(revision, generated, own)
}

// warnOfLeftovers names what helm has installed and the chart no longer renders. It never becomes ours.
func (r *release[P]) warnOfLeftovers(history *helmHistory, out *output) {
	left := maps.Clone(history.objects)
	for _, obj := range out.objects {
		delete(left, nameOf(obj))
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(left)) {
		errs = append(errs, errors.New(name))
	}
	if errs != nil {
		r.s.Eventf(corev1.EventTypeWarning, "LeftBehind", "helm installed these, and the chart no longer has them, so remove them by hand: %v", dependent.Join(errs...))
	}
}

// relabelHelmSecrets hides the release from helm, so that nobody uninstalls what is now ours.
// The latest goes last: after a crash, helm must not take an older one for the release.
func (r *release[P]) relabelHelmSecrets() error {
	secrets, err := r.listHelmSecrets()
	for i := 0; i < len(secrets) && err == nil; i++ {
		next := secrets[i].DeepCopy()
		if err = unstructured.SetNestedField(next.Object, "espalier", "metadata", "labels", "owner"); err == nil {
			err = r.update(&secrets[i], next)
		}
	}
	return err
}
