package helm_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	rendering "github.com/espalier/espalier/helm/internal/chart"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

var installedByHelm = []string{
	settings, login,
	workloadYAML("Deployment", "server", `revision: '{{ .Release.Revision }}', checksum/login: '{{ include "shop/templates/1.yaml" . | sha256sum }}'`, ""),
	jobYAML("prepare", hookOn("pre-install", 0, ""), ""), jobYAML("migrate", hookOn("pre-install,pre-upgrade", 0, ""), ""),
}

// helmInstall leaves what helm would after that many revisions. The suite for published charts has the real one.
func (s *site) helmInstall(revision int, status string) (uids map[string]types.UID) {
	s.T.Helper()
	loaded, err := rendering.Load(s.chart.Source)
	s.Must(err)
	out, err := loaded.Render(s.T.Context(), rendering.Input{Release: "web", Namespace: s.Namespace, Revision: revision, Upgrade: revision > 1})
	s.Must(err)
	var manifest string
	var hooks []map[string]string
	uids = map[string]types.UID{}
	apply := func(obj *unstructured.Unstructured) {
		obj.SetNamespace(s.Namespace)
		s.Must(s.Client.Apply(s.T.Context(), client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("helm")))
		uids[obj.GetKind()+" "+obj.GetName()] = obj.GetUID()
	}
	for _, obj := range out.Objects {
		if obj.GetKind() == "Deployment" { // Helm hashes other random values than it installs
			s.Must(unstructured.SetNestedField(obj.Object, strings.Repeat("5a", 32), "spec", "template", "metadata", "annotations", "checksum/login"))
		}
		text, err := yaml.Marshal(obj.Object)
		s.Must(err)
		manifest += "---\n# Source: " + obj.File + "\n" + string(text)
		obj.SetAnnotations(map[string]string{"meta.helm.sh/release-name": "web", "meta.helm.sh/release-namespace": s.Namespace})
		apply(obj.Unstructured)
	}
	for _, hook := range out.Hooks {
		hooks = append(hooks, map[string]string{"kind": hook.GetKind(), "name": hook.GetName()})
		apply(hook.Unstructured)
	}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	s.Must(json.NewEncoder(zipper).Encode(map[string]any{"manifest": manifest, "hooks": hooks}))
	s.Must(zipper.Close())
	for i := 1; i <= revision; i++ {
		secret := s.helmSecret(i)
		secret.Type, secret.StringData = "helm.sh/release.v1", map[string]string{"release": base64.StdEncoding.EncodeToString(zipped.Bytes())}
		secret.Labels = map[string]string{"owner": "helm", "name": "web", "version": strconv.Itoa(i), "status": "superseded"}
		if i == revision {
			secret.Labels["status"] = status
		}
		s.Create(secret)
	}
	return uids
}

func (s *site) helmSecret(revision int) *corev1.Secret {
	return s.secret(fmt.Sprintf("sh.helm.release.v1.web.v%d", revision))
}

func TestTakeover(t *testing.T) {
	s := newSite(t, installedByHelm...)
	uids := s.helmInstall(2, "deployed")
	password, pods := s.password(), harness.Read(s.Fixture, s.server()).Spec.Template
	s.start()
	s.Create(s.app)
	s.AwaitUnready(s.app, "set Adopt to take it over")
	s.wantWrites()

	s.chart.Adopt = true
	s.Restart()
	s.AwaitReady(s.app)
	writes := s.writes()
	equal(t, "the first write", "create "+recordName, writes[0])
	equal(t, "the last writes", []string{"patch " + s.helmSecret(1).Name, "patch " + s.helmSecret(2).Name, "patch " + recordName}, writes[len(writes)-3:])
	equal(t, "the owner of Helm's Secret", "espalier", harness.Read(s.Fixture, s.helmSecret(2)).Labels["owner"])
	equal(t, "the UIDs", uids, map[string]types.UID{
		"ConfigMap web-settings": harness.Read(s.Fixture, s.configMap("web-settings")).UID,
		"Secret web-login":       harness.Read(s.Fixture, s.secret("web-login")).UID,
		"Deployment web-server":  harness.Read(s.Fixture, s.server()).UID,
		"Job web-prepare":        harness.Read(s.Fixture, s.job("web-prepare")).UID,
		"Job web-migrate":        harness.Read(s.Fixture, s.job("web-migrate")).UID,
	})
	s.wantSilence()
	equal(t, "the pods", pods, harness.Read(s.Fixture, s.server()).Spec.Template)

	s.set("colour", "blue")
	s.AwaitReady(s.app)
	s.wantWrites("patch "+recordName, "delete web-migrate", "create web-migrate", "apply web-settings", "apply web-server", "patch "+recordName)
	equal(t, "the revision", "3", harness.Read(s.Fixture, s.server()).Spec.Template.Annotations["revision"])
	equal(t, "the password", password, s.password())
	s.wantHidden(password)

	s.uninstall()
	s.wantRemaining(s.helmSecret(1).Name, s.helmSecret(2).Name)
}

func TestATakeoverWithOtherValuesIsAnUpgrade(t *testing.T) {
	s := newSite(t, append(installedByHelm, unless("colour", service))...)
	s.chart.Adopt = true
	s.helmInstall(1, "deployed")
	password := s.password()
	setValue(s.app, "colour", "blue")
	s.install()
	equal(t, "what it created", []string{"create " + recordName, "create web-migrate"},
		slices.DeleteFunc(s.writes(), func(write string) bool { return !strings.HasPrefix(write, "create") }))
	equal(t, "the password", password, s.password())
	s.AwaitEvent(s.app, "LeftBehind", "Service web-address")
}

func TestATakeoverIsRefused(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		status string
		change func(*site)
		want   string
	}{
		"helm is at work": {"pending-upgrade", func(*site) {}, "helm is at work on the release"},
		"an object of another release": {"deployed", func(s *site) {
			s.Must(s.Patch(s.configMap("web-settings"), `{"metadata":{"annotations":{"meta.helm.sh/release-name":"other"}}}`))
		}, "web-settings exists and is not ours"},
		"a value cannot be kept": {"deployed", func(s *site) {
			s.chart.Source = files(settings, secretYAML("login", "", "password: '{{ randAlphaNum 20 | sha1sum | trunc 9 }}'"))
		}, "password"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, installedByHelm...)
			s.chart.Adopt = true
			s.helmInstall(1, c.status)
			c.change(s)
			s.start()
			s.Create(s.app)
			s.AwaitUnready(s.app, c.want)
			s.uninstall()
			s.wantWrites()
		})
	}
}

func TestATakeoverWithoutHelmsSecrets(t *testing.T) {
	s := newSite(t, installedByHelm...)
	s.chart.Adopt = true
	s.helmInstall(1, "deployed")
	s.Delete(s.helmSecret(1))
	password := s.password()
	s.install()
	equal(t, "the password", password, s.password())
	equal(t, "writes of hooks", nil, s.Proxy.Requests().For("jobs").Writes())
}

func TestAKillInATakeoverKeepsTheValues(t *testing.T) {
	s := newSite(t, installedByHelm...)
	s.chart.Adopt = true
	s.helmInstall(2, "deployed")
	password, pods := s.password(), harness.Read(s.Fixture, s.server()).Spec.Template
	s.start()
	s.killAfterEachWrite(func() { s.Create(s.app) }, s.isReady)
	equal(t, "the password", password, s.password())
	equal(t, "the pods", pods, harness.Read(s.Fixture, s.server()).Spec.Template)
	equal(t, "writes of hooks", nil, s.Proxy.Requests().For("jobs").Writes())
	equal(t, "the owner of Helm's Secret", "espalier", harness.Read(s.Fixture, s.helmSecret(2)).Labels["owner"])
}

func TestGivingUpATakeoverLeavesHelmsRelease(t *testing.T) {
	s := newSite(t, settings, login, onlyIf("colour", jobYAML("migrate", hookOn("pre-upgrade", 0, ""), "")+"---\n"+jobYAML("wipe", hookOn("pre-delete", 0, ""), "")))
	s.chart.Adopt = true
	s.helmInstall(1, "deployed")
	s.planPods("web-migrate", cluster.PodUnready)
	setValue(s.app, "colour", "blue")
	s.start()
	s.Create(s.app)
	s.AwaitUnready(s.app, "web-migrate has not completed")
	s.uninstall()
	s.wantWrites("create "+recordName, "create web-migrate", "delete web-migrate", "delete "+recordName)
}

func TestGivingUpATakeoverLeavesWhatHooksMadeForThePods(t *testing.T) {
	s := newSite(t, settings, secretYAML("login", hookOn("pre-install", 0, ""), "password: '{{ randAlphaNum 20 }}'"),
		configMapYAML("note", hookOn("pre-install,pre-upgrade", 0, ""), ""), onlyIf("colour", jobYAML("migrate", hookOn("pre-upgrade", 1, ""), "")))
	s.chart.Adopt = true
	s.helmInstall(1, "deployed")
	before := s.remaining()
	s.planPods("web-migrate", cluster.PodUnready)
	setValue(s.app, "colour", "blue")
	s.start()
	s.Create(s.app)
	s.AwaitUnready(s.app, "web-migrate has not completed")
	s.uninstall()
	s.wantRemaining(before...)
}

func TestASecretThatHelmUninstallHasKeptKeepsItsPassword(t *testing.T) {
	s := newSite(t, settings, login, jobYAML("prepare", hookOn("pre-install", 0, ""), ""))
	s.chart.Adopt = true
	s.helmInstall(1, "deployed")
	password := s.password()
	s.Must(s.Patch(s.secret("web-login"), `{"metadata":{"annotations":{"helm.sh/resource-policy":"keep"}}}`))
	for _, obj := range []client.Object{s.helmSecret(1), s.configMap("web-settings"), s.job("web-prepare")} {
		s.Delete(obj, client.PropagationPolicy(metav1.DeletePropagationBackground))
	}
	s.install()
	equal(t, "the password", password, s.password())
	harness.Read(s.Fixture, s.job("web-prepare")) // it is an install
}

func TestGivingUpATakeoverLeavesWhatItHasAdopted(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]func(*site){
		"deleted": func(*site) {},
		"switched off first": func(s *site) {
			s.set("off", "yes")
			s.AwaitReady(s.app)
			s.Restart()
			s.Settle()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, login, onlyIf("prefix", settings), strings.ReplaceAll(server, "app: '", "app: '{{ .Values.prefix }}"))
			s.chart.Adopt = true
			s.helmInstall(1, "deployed")
			installed := s.remaining()
			setValue(s.app, "prefix", "new-")
			s.start()
			s.Create(s.app)
			s.AwaitUnready(s.app, "selector")
			before(s)
			s.uninstall()
			s.wantRemaining(installed...)
			equal(t, "the owners of the Secret", nil, harness.Read(s.Fixture, s.secret("web-login")).OwnerReferences)

			setValue(s.app, "prefix", "")
			setValue(s.app, "off", "")
			s.recreate()
			s.AwaitReady(s.app)
			s.uninstall()
			s.wantRemaining(s.helmSecret(1).Name)
		})
	}
}

func TestAReleaseThatHelmNoLongerSeesIsOurs(t *testing.T) {
	s := newSite(t, settings, jobYAML("wipe", hookOn("pre-delete", 0, ""), ""), onlyIf("colour", jobYAML("check", hookOn("post-upgrade", 0, ""), "")))
	s.chart.Adopt = true
	s.helmInstall(1, "deployed")
	s.planPods("web-check", cluster.PodUnready)
	setValue(s.app, "colour", "blue")
	s.start()
	s.Create(s.app)
	s.AwaitUnready(s.app, "web-check has not completed")
	s.uninstall()
	equal(t, "the delete hook has run", true, slices.Contains(s.writes(), "create web-wipe"))
	s.wantRemaining(s.helmSecret(1).Name)
}
