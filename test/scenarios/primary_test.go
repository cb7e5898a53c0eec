package scenarios_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
)

func tier(name string) workflow.Option {
	return workflow.Selector(labels.SelectorFromSet(labels.Set{"tier": name}))
}

// runBeside runs the scene's graph and another in one manager.
func (s *scene) runBeside(other *workflow.Workflow[*App], options ...workflow.Option) {
	own := s.build(s.Namespace, options...)
	s.Operator = harness.Start(s.T, s.Cluster, harness.Config{Namespaces: []string{s.Namespace}, Proxy: s.Proxy, Setup: func(mgr manager.Manager) error {
		return errors.Join(own.SetupWithManager(mgr), other.SetupWithManager(mgr))
	}})
}

func TestSelectors(t *testing.T) {
	t.Parallel()
	setTier := func(s *scene, name string) {
		s.Edit(s.app, func() { s.app.Labels = map[string]string{"tier": name} })
	}

	underManager(t, "a primary that leaves is left as it is, and its deletion is finished", "A>B", func(s *scene) {
		s.options = []workflow.Option{tier("gold"), workflow.OrderedDeletion()}
		s.app.Labels = map[string]string{"tier": "gold"}
		s.converge("")
		s.Settle()
		s.Proxy.Reset()
		setTier(s, "none")
		s.give("B=off rev=2")
		s.AssertSilent("after the App left")
		s.start()
		s.Delete(s.app)
		s.then(outcome{Deleted: "a b", Released: true, Order: "b<a"})
	})

	underManager(t, "two workflows share a kind and its informers", "A", func(s *scene) {
		s.runBeside(parseGraph(s.T, "B").build("silver", tier("silver")), tier("gold"))
		s.app.Labels = map[string]string{"tier": "gold"}
		s.give("")
		s.then(outcome{Applied: "a", Exist: "a"})
		equal(s, "the watches", s.Proxy.OpenWatches(), map[string]int{"apps": 1, "configmaps": 1})

		setTier(s, "silver")
		s.then(outcome{Applied: "b", Exist: "a b"})
		s.give("B.name=a")
		s.then(outcome{Exist: "a b", Message: fmt.Sprintf("B: ConfigMap a: it exists and belongs to workflow %q", s.Namespace)})
		s.give("B=off")
		s.then(outcome{Deleted: "b", Exist: "a"})
	})

	underManager(t, "two workflows on one primary keep their own conditions and finalizers", "A", func(s *scene) {
		s.runBeside(parseGraph(s.T, "B").build("backup", workflow.ConditionPrefix("Backup"), workflow.OrderedDeletion()), workflow.OrderedDeletion())
		s.give("B=unready")
		s.then(outcome{Applied: "a b", Exist: "a b"})
		s.Await("BackupReady is false", func(context.Context) error {
			if conditions := read(s, "app", &App{}).Status.Conditions; len(conditions) != 2 || !meta.IsStatusConditionFalse(conditions, "BackupReady") {
				return fmt.Errorf("the conditions are %v", conditions)
			}
			return nil
		})
		s.Delete(s.app)
		s.then(outcome{Deleted: "a b", Released: true})
	})
}

func TestNativePrimaries(t *testing.T) {
	t.Parallel()
	underManager(t, "a ConfigMap owns its own kind, and reports through Events", "Mirror", func(s *scene) {
		b := workflow.New[*corev1.ConfigMap](s.Namespace, tier("gold"))
		b.Add("Mirror", &dependent.Object[*corev1.ConfigMap, *corev1.ConfigMap]{Desired: func(_ *Scope, source *corev1.ConfigMap) (*corev1.ConfigMap, error) {
			if source.Data["value"] == "" {
				return nil, errors.New("it has no value")
			}
			return configMap("", "mirror", "value", source.Data["value"]), nil
		}})
		w, err := b.Build()
		s.Must(err)
		operator := harness.Run(s.T, s.Cluster, s.Namespace, w)
		source := configMap(s.Namespace, "source")
		source.Labels = map[string]string{"tier": "gold"}
		s.Create(source)
		s.AwaitEvent(source, "Failed", "Mirror: it has no value")
		s.edit("source", func(c *corev1.ConfigMap) { c.Data = map[string]string{"value": "1"} })
		s.AwaitEvent(source, "Converged", "")
		equal(s, "the mirror", s.live("mirror").Data["value"], "1")
		if writes := operator.Proxy.Requests().Writes(); len(writes) != 1 {
			s.T.Errorf("the operator wrote %v; want only the mirror", writes)
		}
		operator.AssertRestartIsSilent()
		s.Delete(source)
		s.AwaitGone(configMap(s.Namespace, "mirror"))
	})

	underManager(t, "a Namespace owns what is in it, and its status is not written", "Defaults", func(s *scene) {
		b := workflow.New[*corev1.Namespace](s.Namespace, workflow.Selector(labels.SelectorFromSet(labels.Set{corev1.LabelMetadataName: s.Namespace})))
		b.Add("Defaults", &dependent.Object[*corev1.Namespace, *corev1.ConfigMap]{Desired: func(_ *Scope, namespace *corev1.Namespace) (*corev1.ConfigMap, error) {
			return configMap(namespace.Name, "defaults"), nil
		}})
		w, err := b.Build()
		s.Must(err)
		operator := harness.Run(s.T, s.Cluster, s.Namespace, w)
		namespace := &corev1.Namespace{}
		s.Must(s.Client.Get(s.T.Context(), client.ObjectKey{Name: s.Namespace}, namespace))
		s.AwaitEvent(namespace, "Converged", "")
		equal(s, "that the Namespace controls it", metav1.IsControlledBy(s.live("defaults"), namespace), true)
		s.Delete(s.live("defaults"))
		s.AwaitEvent(namespace, "DriftRepaired", "defaults")
		equal(s, "the writes to the Namespace", len(operator.Proxy.Requests().For("namespaces").Writes()), 0)
	})
}
