package scenarios_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

const everything = "account binding claim config crd far hook mouse role secret space web"

func named(names ...string) func(*App, client.Object) bool {
	return func(_ *App, obj client.Object) bool { return slices.Contains(names, obj.GetName()) }
}

func TestManifestsFromInstallToDeletion(t *testing.T) {
	for _, narrow := range []bool{false, true} {
		t.Run(fmt.Sprint("narrow=", narrow), func(t *testing.T) {
			b := newBundle(t)
			b.narrow = narrow
			b.setup = []workflow.SetupOption{workflow.MaxConcurrentWrites(1)} // or the two ConfigMaps arrive in any order
			writes := b.install(everything)
			mouse := slices.Index(writes, "apply mouse")
			if mouse < 2 {
				t.Fatalf("the custom resource was not written after its CRD: %q", writes)
			}
			b.equal("the writes", slices.Delete(writes, mouse, mouse+1), "apply mice.NS.example.com", "apply NS-more", "apply account",
				"apply NS-role", "apply config", "apply far", "apply claim", "apply binding", "apply secret", "apply web", "apply NS-hook")

			b.AwaitPass(func() { b.Edit(b.app, func() { b.app.Labels = map[string]string{"unrelated": "edit"} }) })
			b.AssertSilent("after an edit that changes nothing")
			b.AssertRestartIsSilent()

			for name, patch := range map[string]string{"config": `{"data":{"mode":"x"}}`, "mouse": `{"spec":{"buttons":5}}`, "role": `{"rules":[]}`} {
				b.AwaitPass(func() { b.Must(b.Patch(b.object(name), patch)) })
				b.equal("the repair", b.writes(), "apply "+strings.ReplaceAll(b.object(name).GetName(), b.Namespace, "NS"))
			}

			defer b.keeps("space", "claim", "crd")()
			b.Delete(b.app)
			b.AwaitGone(b.app)
			b.equal("the removal", b.writes(), "delete NS-hook", "delete mouse", "delete web", "delete secret", "delete binding",
				"delete config", "delete far", "delete NS-role", "delete account")
		})
	}
}

func TestManifestsWaitForEachStage(t *testing.T) {
	t.Run("a webhook for its workloads to be written, and not ready", func(t *testing.T) {
		b := newBundle(t)
		b.manifests.Ready = func(s *Scope, _ *App, obj client.Object) error {
			if _, is := obj.(*appsv1.Deployment); is && obj.GetObjectKind().GroupVersionKind().Kind == "Deployment" {
				return dependent.Wait("no pod yet")
			}
			return dependent.DefaultReady(s, obj)
		}
		b.start()
		b.give("broken config hook")
		b.AwaitUnready(b.app, "spec.replicas", "each ValidatingWebhookConfiguration waits until each Deployment is written")
		b.equal("the writes", b.writes(), "apply config")
		b.give("config hook web")
		b.AwaitUnready(b.app, "no pod yet")
		b.equal("the writes", b.writes(), "apply web", "apply NS-hook")
	})

	t.Run("a controller for its custom resources to go", func(t *testing.T) {
		b := newBundle(t)
		b.manifests.Retain = func(*App, client.Object) bool { return false }
		b.install("crd mouse web")
		b.Must(b.Patch(b.object("mouse"), `{"metadata":{"finalizers":["`+pin+`"]}}`))
		b.give("")
		b.AwaitUnready(b.app, "Mouse", "held by "+pin)
		b.equal("the writes", b.writes(), "delete mouse")
		b.Must(b.Patch(b.object("mouse"), `{"metadata":{"finalizers":null}}`))
		b.AwaitReady(b.app)
		b.equal("the writes", b.writes(), "delete web", "delete mice.NS.example.com")
		b.awaitState("")
	})
}

func TestManifestsStoreTheirKinds(t *testing.T) {
	t.Run("before anything is written", func(t *testing.T) {
		b := newBundle(t)
		lift := b.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
			if r.Verb == "patch" && r.Resource == "apps" {
				return apierrors.NewBadRequest("refused")
			}
			return nil
		})
		b.start()
		b.give("config secret")
		b.AwaitUnready(b.app, "refused")
		b.equal("the writes", b.writes())
		lift()
		b.AwaitReady(b.app)
		b.awaitState(`"Bundle/kinds":{"kinds":["v1/ConfigMap","v1/Secret"]}`)
	})

	t.Run("and so prune one that left while no operator ran", func(t *testing.T) {
		b := newBundle(t)
		b.install("claim config role")
		defer b.keeps("claim", "config")()
		b.Stop()
		b.give("config secret")
		b.Start()
		b.AwaitReady(b.app)
		b.equal("the writes", b.writes(), "apply secret", "delete NS-role")
		b.awaitState(`"Bundle/kinds":{"kinds":["v1/ConfigMap","v1/PersistentVolumeClaim","v1/Secret"]}`)
		b.AssertRestartIsSilent()
	})

	t.Run("through a replace of the primary", func(t *testing.T) {
		b := newBundle(t)
		b.install("config role")
		b.Edit(b.app, func() { b.app.Annotations, b.app.Finalizers, b.app.Spec.Values["has"] = nil, nil, "config" })
		b.AwaitGone(b.object("role"))
		b.awaitState(`"Bundle/kinds":{"kinds":["v1/ConfigMap"]}`)
	})

	t.Run("and keep one whose object only the server knows of", func(t *testing.T) {
		b := newBundle(t)
		b.install("config")
		release := b.Proxy.HoldWatches("clusterroles")
		b.give("config role")
		release()
		b.AwaitReady(b.app)
		b.change("config")
		defer b.Proxy.HoldWatches("clusterroles")()
		lift := b.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
			if r.Verb == "apply" && r.Resource == "clusterroles" {
				forward()
				return apierrors.NewTimeoutError("the answer is lost", 0)
			}
			return nil
		})
		b.give("config role")
		b.AwaitUnready(b.app, "the answer is lost")
		b.give("config")
		lift()
		b.AwaitGone(b.object("role"))
	})

	t.Run("and try again to drop one", func(t *testing.T) {
		b := newBundle(t)
		b.install("config role")
		var lists atomic.Int32
		b.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
			if r.Verb == "list" && r.Resource == "clusterroles" && lists.Add(1) <= 4 {
				return apierrors.NewBadRequest("refused")
			}
			return nil
		})
		b.give("config")
		b.awaitState(`"Bundle/kinds":{"kinds":["v1/ConfigMap"]}`)
	})

	t.Run("but not one that the operator may not list", func(t *testing.T) {
		b := newBundle(t)
		b.install("role")
		b.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
			if r.Resource == "selfsubjectaccessreviews" {
				return apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no rights"))
			}
			return nil
		})
		b.give("role secret")
		b.AwaitUnready(b.app, "no rights")
		b.Delete(b.app)
		b.AwaitGone(b.app, b.object("role"))
	})
}

func TestBadManifestsRemoveNothing(t *testing.T) {
	b := newBundle(t)
	desired := b.manifests.Desired
	b.manifests.Desired = func(s *Scope, app *App) ([]client.Object, error) {
		fine := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "fine"}}
		bad, is := map[string]client.Object{
			"twice": configMap(app.Namespace, "fine"), "nil": (*corev1.Secret)(nil), "nameless": &corev1.Secret{}, "kindless": &unstructured.Unstructured{},
		}[app.Spec.Values["has"]]
		if is {
			return []client.Object{fine, bad}, nil
		}
		return desired(s, app)
	}
	b.install("config role")
	for _, c := range [][2]string{
		{"unreadable", "unreadable.yaml: it cannot be read as YAML or JSON: line 1"},
		{"config config'", "line 1: it is in config'.yaml already, on line 1"},
		{"twice", "Desired returned ConfigMap " + b.Namespace + "/fine twice"},
		{"nil", "Desired returned nil (item 1)"},
		{"nameless", "Desired returned a Secret with no name (item 1)"},
		{"kindless", "lacks its kind or its apiVersion (item 1)"},
		{"broken", "what it no longer wants stays until all its objects are written"},
		{"mouse", "the API server does not serve it"},
	} {
		b.give(c[0])
		b.AwaitUnready(b.app, c[1])
	}
	b.equal("the writes", b.change("config role"))
}

func TestManifestsDecideForEachObject(t *testing.T) {
	t.Run("Retain", func(t *testing.T) {
		b := newBundle(t)
		b.manifests.Retain = func(app *App, obj client.Object) bool {
			return dependent.DefaultRetain(obj) || named("config")(app, obj)
		}
		b.install("claim config other")
		defer b.keeps("claim", "config")()
		b.Delete(b.app, client.PropagationPolicy(metav1.DeletePropagationForeground))
		b.AwaitGone(b.app, b.object("other"))
		b.app = &App{ObjectMeta: b.Meta("app")}
		b.change("claim config")
	})

	t.Run("an annotation that says keep", func(t *testing.T) {
		b := newBundle(t)
		b.install("config other")
		defer b.keeps("kept")()
		b.change("config kept")
		b.Stop()
		b.Delete(b.app, client.PropagationPolicy(metav1.DeletePropagationForeground))
		b.AwaitGone(b.object("config"))
		b.Start()
		b.AwaitGone(b.app)
	})

	t.Run("orphans, while no operator runs", func(t *testing.T) {
		b := newBundle(t)
		b.install("config kept role")
		defer b.keeps("config", "kept", "role")()
		b.Stop()
		b.Orphan(b.app)
		b.Start()
		b.AwaitGone(b.app)
	})

	t.Run("a Namespace stays for what is retained in it", func(t *testing.T) {
		b := newBundle(t)
		b.manifests.Retain = named("far")
		b.install("far space")
		defer b.keeps("far", "space")()
		b.change("")
	})

	t.Run("Adopt", func(t *testing.T) {
		b := newBundle(t)
		b.manifests.Adopt = func(_ *App, live client.Object) bool { return live.GetLabels()["free"] == "yes" }
		free := configMap(b.Namespace, "config")
		free.Labels = map[string]string{"free": "yes"}
		b.Create(free, configMap(b.Namespace, "other"))
		defer b.keeps("config", "other")()
		b.start()
		b.give("config other")
		b.AwaitUnready(b.app, "other: it exists and is not ours")
		b.equal("the written objects", slices.DeleteFunc(b.writes(), func(w string) bool { return strings.HasSuffix(w, " config") }))
		if got := harness.Read(b.Fixture, free).Data["mode"]; got != "first" {
			t.Errorf("the adopted object has mode %q", got)
		}
	})

	t.Run("Optional", func(t *testing.T) {
		b := newBundle(t)
		b.manifests.Optional = named("mouse")
		b.equal("the writes", b.install("config mouse"), "apply config")
	})

	t.Run("InitialOnly and CreateOnce", func(t *testing.T) {
		b := newBundle(t)
		b.manifests.CreateOnce = named("config")
		b.manifests.InitialOnly = func(_ *App, obj client.Object) []string {
			return map[string][]string{"web": {"spec.template.spec.containers"}}[obj.GetName()]
		}
		b.install("config other web")
		b.Must(b.Patch(b.object("web"), `{"spec":{"template":{"spec":{"containers":[{"name":"web","image":"theirs"}]}}}}`))
		b.equal("the writes", b.change("config' other web"))
		b.Delete(b.object("config"))
		b.Delete(b.object("other"))
		b.AwaitUnready(b.app, `it has vanished, and is created only once; restore it, or remove "Bundle/v1/ConfigMap"`)
		b.equal("the writes", b.writes(), "apply other")
	})

	t.Run("Recreate", func(t *testing.T) {
		b := newBundle(t)
		b.manifests.Recreate = named("config")
		b.manifests.Desired = func(_ *Scope, app *App) (objects []client.Object, _ error) {
			for _, name := range []string{"config", "other"} {
				objects = append(objects, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Immutable: new(true), Data: app.Spec.Values})
			}
			return objects, nil
		}
		b.install("first")
		b.give("second")
		b.AwaitUnready(b.app, "other", "Recreate")
		b.equal("the writes", slices.Compact(b.writes()), "delete config", "apply config")
	})

	t.Run("BeforeRemove", func(t *testing.T) {
		b := newBundle(t)
		var drained atomic.Bool
		b.manifests.BeforeRemove = func(_ *Scope, _ *App, obj client.Object) error {
			if obj.GetObjectKind().GroupVersionKind().Kind == "Deployment" && !drained.Load() {
				return dependent.Wait("draining")
			}
			return nil
		}
		b.install("config web")
		b.Delete(b.app)
		b.AwaitUnready(b.app, "draining")
		b.equal("the writes", b.writes())
		drained.Store(true)
		b.AwaitGone(b.app)
		b.equal("the writes", b.writes(), "delete web", "delete config")
	})
}

func TestManifestsDoNotRunAnExpiredJobAgain(t *testing.T) {
	b := newBundle(t)
	b.install("config job")
	b.Must(client.IgnoreNotFound(b.Client.Delete(t.Context(), b.object("job"), client.PropagationPolicy(metav1.DeletePropagationBackground))))
	b.AwaitGone(b.object("job"))
	b.equal("the writes", b.change("config' job"), "apply config")
	b.AssertRestartIsSilent()
}

func TestManifestsForgetAnExpiredJobWhenTheirRemovalHasHadToWait(t *testing.T) {
	b := newBundle(t)
	var drained atomic.Bool
	child := &dependent.Object[*App, *corev1.ConfigMap]{
		Desired: func(_ *Scope, app *App) (*corev1.ConfigMap, error) { return configMap(app.Namespace, "other"), nil },
		BeforeRemove: func(*Scope, *App, *corev1.ConfigMap) error {
			if !drained.Load() {
				return dependent.Wait("draining")
			}
			return nil
		},
	}
	b.declare = func(w *workflow.Builder[*App]) {
		w.Add("Bundle", b.manifests)
		w.Add("Child", child).DependsOn(b.manifests)
	}
	b.install("config job")
	b.Must(client.IgnoreNotFound(b.Client.Delete(t.Context(), b.object("job"), client.PropagationPolicy(metav1.DeletePropagationBackground))))
	b.AwaitGone(b.object("job"))
	b.Stop()
	b.give("")
	b.Start()
	b.AwaitUnready(b.app, "draining")
	drained.Store(true)
	b.awaitState("")
}

func TestManifestsWithTwoVersionsOfAKind(t *testing.T) {
	b := newBundle(t)
	b.manifests.Ready = func(*Scope, *App, client.Object) error { return nil }
	b.equal("the writes", b.install("scaler1 second"), "apply one", "apply two")
	defer b.keeps("scaler1")()
	b.AssertRestartIsSilent()
	b.equal("the writes", b.change("scaler2"), "apply one", "delete two")
	b.awaitState(`"Bundle/kinds":{"kinds":["autoscaling/v2/HorizontalPodAutoscaler"]}`)
}

func TestObjectsMoveToAndFromManifests(t *testing.T) {
	set := func(when func(*App) (bool, error)) *dependent.Set[*App, *corev1.ConfigMap] {
		return &dependent.Set[*App, *corev1.ConfigMap]{When: when, Desired: func(_ *Scope, app *App) ([]*corev1.ConfigMap, error) {
			return []*corev1.ConfigMap{configMap(app.Namespace, "config"), configMap(app.Namespace, "other")}, nil
		}}
	}

	t.Run("from a Set that has left the code, and back", func(t *testing.T) {
		b := newBundle(t)
		withManifests, withSet := b.declare, func(w *workflow.Builder[*App]) { w.Add("Maps", set(nil)) }
		b.declare = withSet
		b.install("config role")
		defer b.keeps("config")()
		b.declare = withManifests
		b.start()
		b.awaitState(`"Bundle/kinds":{"kinds":["rbac.authorization.k8s.io/v1/ClusterRole","v1/ConfigMap"]}`)
		b.AwaitReady(b.app)
		b.declare, b.options = withSet, []workflow.Option{workflow.RetiredDependents("Bundle")}
		b.start()
		b.AwaitGone(b.object("role"))
		b.Settle()
	})

	t.Run("from a Set that is switched off in the same edit", func(t *testing.T) {
		b := newBundle(t)
		b.declare = func(w *workflow.Builder[*App]) {
			w.Add("Maps", set(func(app *App) (bool, error) { return app.Spec.Values["has"] == "", nil }))
			w.Add("Bundle", b.manifests)
		}
		b.install("")
		defer b.keeps("config")()
		b.equal("the writes", b.change("config"), "apply config", "delete other")
	})

	t.Run("to another name", func(t *testing.T) {
		b := newBundle(t)
		b.install("claim config role")
		defer b.keeps("claim", "config")()
		b.Stop()
		b.give("config")
		b.declare = func(w *workflow.Builder[*App]) { w.Add("Renamed", b.manifests) }
		b.start()
		b.AwaitReady(b.app)
		b.equal("the writes", b.writes(), "apply config", "delete NS-role")
		b.awaitState(`"Bundle/kinds":{"kinds":["v1/PersistentVolumeClaim"]},"Renamed/kinds":{"kinds":["v1/ConfigMap"]}`)
	})

	t.Run("a build with no Manifests warns of what it leaves", func(t *testing.T) {
		b := newBundle(t)
		b.install("role")
		b.declare = func(w *workflow.Builder[*App]) { w.Add("Maps", set(nil)) }
		b.start()
		b.Delete(b.app)
		b.AwaitGone(b.app)
		b.AwaitEvent(b.app, "LeftBehind", "ClusterRole")
	})
}

func TestManifestsBuildOnTheirObjects(t *testing.T) {
	b := newBundle(t)
	b.manifests.Adopt = named("secret")
	b.manifests.Desired = func(s *Scope, _ *App) ([]client.Object, error) {
		password := "made up"
		for _, obj := range b.manifests.Current(s) {
			if secret, is := obj.(*corev1.Secret); is {
				password = string(secret.Data["password"])
			}
		}
		return []client.Object{
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "secret"}, Data: map[string][]byte{"password": []byte(password)}},
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "config"}, Data: map[string]string{"length": fmt.Sprint(len(password))}},
		}, nil
	}
	list := &dependent.Object[*App, *corev1.ConfigMap]{Desired: func(s *Scope, app *App) (*corev1.ConfigMap, error) {
		obj := configMap(app.Namespace, "other")
		obj.Data = map[string]string{}
		for _, live := range b.manifests.Get(s) {
			obj.Data[live.GetObjectKind().GroupVersionKind().Kind] = string(live.GetUID())
		}
		return obj, nil
	}}
	b.declare = func(w *workflow.Builder[*App]) {
		w.Add("Bundle", b.manifests)
		w.Add("List", list).DependsOn(b.manifests)
	}
	secret := &corev1.Secret{ObjectMeta: b.Meta("secret"), StringData: map[string]string{"password": "the user's own"}}
	b.Create(secret)
	b.install("x")
	config, listed := harness.Read(b.Fixture, configMap(b.Namespace, "config")), harness.Read(b.Fixture, configMap(b.Namespace, "other"))
	b.equal("what was built", []string{string(harness.Read(b.Fixture, secret).Data["password"]), config.Data["length"], listed.Data["Secret"], listed.Data["ConfigMap"]},
		"the user's own", "14", string(secret.UID), string(config.UID))
}

func TestManifestsBuildOnNothingWhileAKindIsUnseen(t *testing.T) {
	b := newBundle(t)
	var madeUp atomic.Int32
	b.manifests.Desired = func(s *Scope, _ *App) ([]client.Object, error) {
		password := fmt.Sprint("password ", madeUp.Add(1))
		for _, obj := range b.manifests.Current(s) {
			if secret, is := obj.(*corev1.Secret); is {
				password = string(secret.Data["password"])
			}
		}
		return []client.Object{
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "secret"}, Data: map[string][]byte{"password": []byte(password)}},
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "config"}, Data: map[string]string{"copy": password}},
		}, nil
	}
	b.install("x")
	b.Stop()
	lift := b.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.Resource == "secrets" {
			return apierrors.NewServiceUnavailable("not now")
		}
		return nil
	})
	b.Start()
	b.AwaitUnready(b.app, "Secret")
	lift()
	b.AwaitReady(b.app)
	b.equal("the writes", b.writes())
}

func TestManifestsThatAreHeld(t *testing.T) {
	b := newBundle(t)
	b.manifests.Hold = func(app *App) (bool, error) { return app.Labels["hold"] != "", nil }
	b.install("config role")
	b.Edit(b.app, func() { b.app.Labels, b.app.Spec.Values["has"] = map[string]string{"hold": "yes"}, "config' secret" })
	b.AwaitUnready(b.app, "held; its Secret does not exist")
	b.equal("the writes", b.writes())
	b.Edit(b.app, func() { b.app.Labels = nil })
	b.AwaitReady(b.app)
	b.equal("the writes", b.writes(), "apply config", "apply secret", "delete NS-role")
}

func TestReadsOfAnyKind(t *testing.T) {
	for _, narrow := range []bool{false, true} {
		t.Run(fmt.Sprint("narrow=", narrow), func(t *testing.T) {
			b := newBundle(t)
			b.narrow = narrow
			b.manifests.Desired = func(s *Scope, app *App) ([]client.Object, error) {
				server, err := s.Server()
				data := map[string]string{"server": fmt.Sprint(strings.HasPrefix(server.Version, "v1."), slices.Contains(server.APIs, "apps/v1/Deployment"))}
				for _, name := range []string{"first", "second"} {
					found, readErr := s.Read(corev1.SchemeGroupVersion.WithKind("Secret"), client.ObjectKey{Name: name})
					if err = errors.Join(err, readErr); len(found) > 0 && found[0].GetLabels()["leak"] != "" {
						err = errors.New("it has correct-horse in it")
					}
					data[name] = fmt.Sprint(len(found))
				}
				unserved, readErr := s.Read(widgetKind.GroupVersion().WithKind("Unheard"), client.ObjectKey{Namespace: app.Namespace})
				data["unserved"] = fmt.Sprint(len(unserved))
				return []client.Object{&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "config"}, Data: data}}, errors.Join(err, readErr)
			}
			await := func(want string) {
				b.Await("what was read", func(ctx context.Context) error {
					config := configMap(b.Namespace, "config")
					if err := b.Client.Get(ctx, client.ObjectKeyFromObject(config), config); err != nil || fmt.Sprint(config.Data) != want {
						return errors.Join(err, fmt.Errorf("it is %v", config.Data))
					}
					return nil
				})
			}
			b.install("x")
			await("map[first:0 second:0 server:true true unserved:0]")
			first := &corev1.Secret{ObjectMeta: b.Meta("first"), StringData: map[string]string{"password": "correct-horse"}}
			b.Create(first)
			await("map[first:1 second:0 server:true true unserved:0]")
			b.Must(b.Patch(first, `{"metadata":{"labels":{"leak":"yes"}}}`))
			if message := b.AwaitUnready(b.app, "it has ").Message; strings.Contains(message, "correct-horse") {
				t.Errorf("the status has the Secret's value: %s", message)
			}
		})
	}
}

func TestReadsOfBeforeRemoveLeaveThoseOfDesiredWatched(t *testing.T) {
	b := newBundle(t)
	b.manifests.Desired = func(s *Scope, app *App) ([]client.Object, error) {
		found, err := s.Read(corev1.SchemeGroupVersion.WithKind("Secret"), client.ObjectKey{Namespace: app.Namespace, Name: "first"})
		if err != nil || len(found) > 0 {
			return nil, errors.Join(err, errors.New("it has seen the Secret"))
		}
		return load(app.Namespace, app.Spec.Values["has"])
	}
	var calls atomic.Int32
	b.manifests.BeforeRemove = func(s *Scope, app *App, _ client.Object) error {
		_, _ = s.Read(corev1.SchemeGroupVersion.WithKind("Pod"), client.ObjectKey{Namespace: app.Namespace})
		return dependent.Wait("draining, call %d", min(calls.Add(1), 3))
	}
	b.install("config other")
	b.give("config")
	b.AwaitUnready(b.app, "draining, call 3")
	b.Create(&corev1.Secret{ObjectMeta: b.Meta("first")})
	b.AwaitUnready(b.app, "it has seen the Secret")
}
