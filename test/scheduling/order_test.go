package scheduling

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow/schedule"
)

func TestChangedPrimariesComeFirst(t *testing.T) {
	t.Parallel()
	w, names := newOrderedWorld(t), numbered(100)
	unchanged, changed := names[:90], names[90:] // Last in the list.
	w.create(nil, names...)
	o, err := schedule.WithStandby(w.managerOptions())
	harness.Must(t, err)
	leader := w.start(o, options{}, idle)
	leader.awaitPasses(len(names))

	standby := w.start(o, options{}, idle)
	p := standby.Proxy
	standby.awaitCached(1, names...)
	w.patch(`{"spec":{"size":2},"status":{"observedGeneration":2}}`, unchanged...)
	w.patch(`{"spec":{"size":2}}`, changed...)
	standby.awaitCached(2, names...)
	standby.awaitQueued()
	if n := len(standby.passes()); n > 0 {
		t.Errorf("the standby ran %d passes", n)
	}
	if sent := p.Reset(); len(sent.Counted())+len(sent.Events()) > 0 {
		t.Errorf("the standby sent\n%v%v", sent.Counted(), sent.Events())
	}
	leader.Stop()
	standby.assertFirst("standby", changed, names)
	if lists := p.Requests().Where(func(r proxy.Request) bool { return r.Class == proxy.Informer }); len(lists) > 0 {
		t.Errorf("the standby was not warm; once elected it sent\n%v", lists)
	}

	standby.Stop()
	restarted := w.start(w.managerOptions(), options{}, idle)
	restarted.assertFirst("restart", changed, names)
	if n := len(restarted.passes()); n != len(names) {
		t.Errorf("the restart took %d passes, want %d", n, len(names))
	}
}

func TestEditsGoBeforeOwnedObjectsEvents(t *testing.T) {
	t.Parallel()
	w, release := newWorld(t), make(chan struct{})
	w.create(nil, "a-first", "b-routine", "c-woken", "d-edited")
	r := w.start(w.managerOptions(), options{MaxConcurrency: 1}, func(ctx context.Context, _ ctrl.Manager, _ string) error {
		select {
		case <-release:
		case <-ctx.Done():
		}
		return nil
	})
	r.awaitPasses(1)

	owner, owned := w.widget("c-woken"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: "owned"}}
	harness.Must(t, w.Client.Get(t.Context(), client.ObjectKeyFromObject(owner), owner))
	harness.Must(t, ctrl.SetControllerReference(owner, owned, r.mgr.GetScheme()))
	harness.Must(t, w.Client.Create(t.Context(), owned))
	w.patch(`{"spec":{"size":2}}`, "d-edited")
	r.awaitQueued()
	close(release)
	if got, want := r.awaitPasses(4), []string{"a-first", "d-edited", "c-woken", "b-routine"}; !slices.Equal(got, want) {
		t.Errorf("order is %v, want %v", got, want)
	}
}
