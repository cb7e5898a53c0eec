package scenarios_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/eventsource"
)

func labelled(obj *corev1.ConfigMap, pool string) *corev1.ConfigMap {
	obj.Labels = map[string]string{"pool": pool}
	return obj
}

func TestReferences(t *testing.T) {
	t.Parallel()
	for name, narrow := range map[string]bool{"whole cache": false, "narrowed cache": true} {
		underManager(t, "a Ref is waited for and followed/"+name, "R>A", func(s *scene) {
			ref := refTo("r")
			s.nodes["R"], s.narrow = ref, narrow
			s.object("A").Desired = func(scope *Scope, _ *App) (*corev1.ConfigMap, error) {
				return configMap("", "a", "copy", ref.Get(scope).Data["value"]), nil
			}
			missing := outcome{States: "R=Waiting A=Blocked(R)", Message: "R: ConfigMap r does not exist; A: blocked by R"}
			s.start()
			s.give("")
			s.then(missing)
			s.Create(configMap(s.Namespace, "r", "value", "1"))
			s.then(outcome{Applied: "a", Exist: "a r"})
			s.edit("r", func(c *corev1.ConfigMap) { c.Data["value"] = "2" })
			s.then(outcome{Applied: "a", Exist: "a r"})
			equal(s, "the copy", s.live("a").Data["copy"], "2")
			s.Delete(s.live("r"))
			missing.Exist = "a"
			s.then(missing)
		})
	}

	bothWays(t, "an optional Ref may be missing", "R>A", func(s *scene) {
		ref := refTo("r")
		s.nodes["R"], ref.Optional = ref, func(*App) bool { return true }
		s.converge("")
		s.Create(configMap(s.Namespace, "r"))
		s.then(outcome{Applied: "a", Exist: "a r"})
		equal(s, "what A found", s.live("a").Data["R"], "r")
	})

	bothWays(t, "Refs follows its selector", "R>A", func(s *scene) {
		refs := &dependent.Refs[*App, *corev1.ConfigMap]{
			Selector: func(_ *Scope, app *App) (labels.Selector, error) {
				return labels.SelectorFromSet(labels.Set{"pool": app.Spec.Values["pool"]}), nil
			},
			Ready: func(_ *Scope, _ *App, members []*corev1.ConfigMap) error {
				if len(members) == 0 {
					return dependent.Wait("the pool is empty")
				}
				return nil
			},
		}
		s.nodes["R"] = refs
		s.object("A").Desired = func(scope *Scope, _ *App) (*corev1.ConfigMap, error) {
			members := ""
			for _, member := range refs.Get(scope) {
				members += member.Name
			}
			return configMap("", "a", "members", members), nil
		}
		wantMembers := func(want string) {
			s.T.Helper()
			s.then(outcome{Applied: "a", Exist: "a x y"})
			equal(s, "the members", s.live("a").Data["members"], want)
		}
		s.Create(labelled(configMap(s.Namespace, "x"), "cold"))
		s.start()
		s.give("pool=hot")
		s.then(outcome{Exist: "x", States: "R=Waiting A=Blocked(R)", Message: "R: the pool is empty; A: blocked by R"})
		s.Create(labelled(configMap(s.Namespace, "y"), "hot"))
		wantMembers("y")
		s.edit("x", func(c *corev1.ConfigMap) { labelled(c, "hot") })
		wantMembers("xy")
		s.edit("y", func(c *corev1.ConfigMap) { labelled(c, "cold") })
		wantMembers("x")
		s.give("pool=cold")
		wantMembers("y")
	})

	underManager(t, "an object that nothing refers to starts no pass", "R", func(s *scene) {
		s.nodes["R"] = refTo("r")
		s.Create(configMap(s.Namespace, "r"))
		s.converge("")
		s.then(outcome{Exist: "r"})
		before, _ := s.Passes()
		s.Create(configMap(s.Namespace, "unrelated"))
		s.then(outcome{Exist: "r unrelated"})
		after, _ := s.Passes()
		equal(s, "the number of passes", after, before)
	})

	underManager(t, "a named Source is shared, and sees only what it selects", "X; Y", func(s *scene) {
		source := &eventsource.Source{Name: "hot", Labels: labels.SelectorFromSet(labels.Set{"pool": "hot"}), Namespaces: []string{s.Namespace}}
		x, y := refTo("x"), refTo("y")
		s.nodes["X"], s.nodes["Y"], x.Source, y.Source = x, y, source, source
		s.Create(labelled(configMap(s.Namespace, "x"), "hot"))
		s.Create(configMap(s.Namespace, "y"))
		s.start()
		s.give("")
		s.then(outcome{Exist: "x y", States: "Y=Waiting", Message: "Y: ConfigMap y does not exist"})
		s.edit("y", func(c *corev1.ConfigMap) { labelled(c, "hot") })
		s.then(outcome{Exist: "x y"})
		equal(s, "the watches of ConfigMaps", s.Proxy.OpenWatches()["configmaps"], 1)
	})
}
