package soak_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
)

// witness watches for the harm that a later repair would hide from the model.
type witness struct {
	stop func()
	harm *harm

	mu       sync.Mutex
	seen     sightings
	released map[types.UID]types.UID // by object, the orphaning App whose reference it has lost
}

// sightings is what the witness knows.
type sightings struct {
	retained  map[string]bool
	passwords map[types.UID]string // by App
	deleted   map[types.UID]metav1.DeletionPropagation
}

func newSightings() sightings {
	return sightings{map[string]bool{}, map[types.UID]string{}, map[types.UID]metav1.DeletionPropagation{}}
}

func (s *soak) startWitness(seen sightings) {
	w := &witness{harm: &s.harm, seen: seen, released: map[types.UID]types.UID{}}
	c, err := cache.New(s.c.Config, cache.Options{Scheme: s.c.Client.Scheme(), DefaultNamespaces: map[string]cache.Config{s.namespace: {}}})
	harness.Must(s.t, err)
	for _, kind := range []client.Object{&corev1.ConfigMap{}, &corev1.Secret{}, &corev1.ServiceAccount{}} {
		informer, err := c.GetInformer(s.t.Context(), kind)
		harness.Must(s.t, err)
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { w.see(obj, false) },
			UpdateFunc: w.seeChange,
			DeleteFunc: func(obj any) { w.see(obj, true) },
		})
		harness.Must(s.t, err)
	}
	apps, err := c.GetInformer(s.t.Context(), &App{})
	harness.Must(s.t, err)
	_, err = apps.AddEventHandler(s.judgeSlots())
	harness.Must(s.t, err)
	ctx, cancel := context.WithCancel(s.t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- c.Start(ctx) }()
	w.stop = sync.OnceFunc(func() {
		cancel()
		harness.Must(s.t, <-stopped)
	})
	s.t.Cleanup(w.stop)
	c.WaitForCacheSync(ctx)
	s.witness = w
}

func isPassword(obj client.Object) bool { return strings.HasSuffix(obj.GetName(), "-password") }

func isArchive(obj client.Object) bool { return strings.Contains(obj.GetName(), "-archive-") }

func (w *witness) seeChange(before, after any) {
	w.see(after, false)
	old, obj := before.(client.Object), after.(client.Object)
	if secret, is := obj.(*corev1.Secret); is && isPassword(obj) && string(secret.Data["text"]) != string(old.(*corev1.Secret).Data["text"]) {
		w.harm.add("lost: the content of %s", idOf(obj))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// One that the garbage collector never released, since it had yet to see it, is not the operator's loss.
	switch was, is := controllerOf(old), controllerOf(obj); {
	case is == "" && w.seen.deleted[was] == orphan:
		w.released[obj.GetUID()] = was
	case is != "" && is == w.released[obj.GetUID()]:
		w.harm.add("lost: orphaned %s has its owner reference again", idOf(obj))
	}
}

func (w *witness) see(obj any, deleted bool) {
	if missed, is := obj.(toolscache.DeletedFinalStateUnknown); is {
		obj = missed.Obj
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch obj := obj.(type) {
	case *corev1.ConfigMap:
		if !isArchive(obj) {
			return
		}
		w.seen.retained[obj.Name] = true
		if deleted || obj.DeletionTimestamp != nil || len(obj.OwnerReferences) > 0 || obj.Data["text"] != archived {
			w.harm.add("retained %s: deleted %t, owners %v, data %v", obj.Name, deleted, obj.OwnerReferences, obj.Data)
		}
	case *corev1.ServiceAccount:
		if err := checkAccount(obj); obj.Name != "default" && (err != nil || deleted) {
			w.harm.add("lost: account %s: deleted %t, %v", obj.Name, deleted, err)
		}
	case *corev1.Secret:
		app := controllerOf(obj)
		if !isPassword(obj) || app == "" {
			return
		}
		w.notePassword(app, obj.Name, string(obj.Data["text"]))
		// A new operator that has yet to hear of an App's deletion cannot tell a collected password
		// from one that was never made. The one that it makes is collected too, as the model checks.
		if deleted && w.seen.deleted[app] != "" {
			delete(w.seen.passwords, app)
		}
	}
}

func (w *witness) notePassword(app types.UID, name, text string) {
	if first, has := w.seen.passwords[app]; has && first != text {
		w.harm.add("doubled: App %s got a second %s", app, name)
	}
	w.seen.passwords[app] = text
}

func (w *witness) expectPassword(app *App, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.notePassword(app.UID, app.Name+"-password", text)
}

func (w *witness) expectDeletion(app types.UID, cascade metav1.DeletionPropagation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen.deleted[app] = cascade
}

func (w *witness) sightings() sightings {
	w.mu.Lock()
	defer w.mu.Unlock()
	return sightings{maps.Clone(w.seen.retained), maps.Clone(w.seen.passwords), maps.Clone(w.seen.deleted)}
}

// archives returns the name of every retained object that there ever was.
func (w *witness) archives() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.seen.retained))
}
