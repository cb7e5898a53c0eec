package soak_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster/proxy"
)

// wish is what a user has asked of the App of one name.
type wish struct {
	uid     types.UID
	wanted  world
	cascade metav1.DeletionPropagation // empty unless it is deleted
}

func wishOf(app *App) wish { return wish{uid: app.UID, wanted: wantedBy(app, "", "")} }

// letsGo reports whether a thing may be deleted. owner is empty for one that does not say whose it is.
func (w wish) letsGo(id string, owner types.UID, olderGraph bool) bool {
	switch _, wanted := w.wanted[id]; {
	case owner != "" && owner != w.uid: // not taken up
		return false
	case w.cascade != "":
		return w.cascade != orphan
	default:
		return !wanted && (!olderGraph || !strings.HasSuffix(id, "-claim"))
	}
}

// deletes judges each delete by the operator. No read can rule out a change just after it, so
// a thing may go if its user let it go at any time since the pass began. What a cache said
// before that is no excuse.
type deletes struct {
	judged atomic.Int64

	mu     sync.Mutex
	wishes map[string][]wish // by App: all that have held since its last pass began
	passed map[string]bool   // the Apps for which this operator has begun a pass
	older  bool              // whether this operator has the older graph
}

// change lets no pass begin, and no delete be judged, between a write and the note of it.
func (d *deletes) change(app string, write func() wish) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.wishes[app] = append(d.wishes[app], write())
}

// last is for a write that has changed nothing.
func (d *deletes) last(app string) wish { return d.wishes[app][len(d.wishes[app])-1] }

func (d *deletes) operatorStarts(older bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.passed, d.older = map[string]bool{}, older
}

func (d *deletes) passBegins(app string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	wishes := d.wishes[app]
	d.wishes[app], d.passed[app] = wishes[max(0, len(wishes)-1):], true
}

func (d *deletes) hasPassed(app string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.passed[app]
}

func (s *soak) judgeDelete(id string, owner types.UID) {
	d := &s.deletes
	d.mu.Lock()
	defer d.mu.Unlock()
	d.judged.Add(1)
	if wishes := d.wishes[s.appOf(id)]; !slices.ContainsFunc(wishes, func(w wish) bool { return w.letsGo(id, owner, d.older) }) {
		s.harm.add("lost: the operator deleted %s, of %q; the wishes during its pass: %v", id, owner, wishes)
	}
}

// interceptDelete is a hook of the proxy.
func (s *soak) interceptDelete(r proxy.Request, forward func() int) error {
	if r.Verb != "delete" || !r.IsWrite() {
		return nil
	}
	obj := map[string]client.Object{
		"configmaps": &corev1.ConfigMap{}, "secrets": &corev1.Secret{},
		"persistentvolumeclaims": &corev1.PersistentVolumeClaim{}, "clusterroles": &rbacv1.ClusterRole{},
	}[r.Resource]
	if obj == nil {
		s.harm.add("the operator sent %v", r)
		return nil
	}
	_ = s.c.Client.Get(s.t.Context(), client.ObjectKey{Namespace: r.Namespace, Name: r.Name}, obj) // else the name is enough
	obj.SetName(r.Name)
	if code := forward(); code == http.StatusOK || code == http.StatusAccepted {
		s.judgeDelete(idOf(obj), ownerOf(obj))
		s.judgeDrain(obj)
	}
	return nil
}
