package helm_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
)

func TestLookupIsWatchedAndKeepsToItsNamespace(t *testing.T) {
	s := newSite(t)
	there := &site{Fixture: harness.New(t, s.Cluster)}
	text := func(namespace, name string) string {
		return `'{{ dig "data" "text" "none" (lookup "v1" "ConfigMap" "` + namespace + `" "` + name + `") }}'`
	}
	s.chart.Source = files(settings, configMapYAML("copy", "", "here: "+text(s.Namespace, "given")+", allowed: "+text(there.Namespace, "public")+
		", refused: "+text(there.Namespace, "private")+`, cluster: '{{ len (lookup "v1" "Namespace" .Release.Namespace "default") }}'`+
		`, unserved: '{{ len (lookup "none.example.com/v1" "None" .Release.Namespace "x") }}'`))
	s.chart.AllowLookup = func(_ *app, kind schema.GroupKind, key client.ObjectKey) bool {
		return kind.Kind == "ConfigMap" && key.Name == "public"
	}
	data := map[string]string{"text": "hello"}
	s.Create(&corev1.ConfigMap{ObjectMeta: there.Meta("private"), Data: data}, s.app)
	s.start(there.Namespace)
	s.AwaitReady(s.app)
	s.AwaitEvent(s.app, "LookupRefused", "ConfigMap "+there.Namespace+"/private; Namespace default")

	s.Create(&corev1.ConfigMap{ObjectMeta: s.Meta("given"), Data: data}, &corev1.ConfigMap{ObjectMeta: there.Meta("public"), Data: data})
	s.awaitData("web-copy", "here", "hello")
	s.awaitData("web-copy", "allowed", "hello")
	s.Delete(s.configMap("given"))
	s.awaitData("web-copy", "here", "none")
	equal(t, "what it found", map[string]string{"here": "none", "allowed": "hello", "refused": "none", "cluster": "0", "unserved": "0"},
		harness.Read(s.Fixture, s.configMap("web-copy")).Data)
	s.wantSilence()
	equal(t, "warnings", 1, s.countEvents("LookupRefused"))
	equal(t, "reports of drift", 0, s.countEvents("DriftRepaired"))
}

func TestAChartThatLooksUpItsOwnObjectsSettles(t *testing.T) {
	own := func(kind, name string) string {
		return `(lookup "v1" "` + kind + `" .Release.Namespace "` + name + `")`
	}
	s := newSite(t, settings,
		configMapYAML("count", "", `count: '{{ add1 (dig "data" "count" "0" `+own("ConfigMap", "web-count")+` | atoi) }}', `+
			`secrets: '{{ len (get `+own("Secret", "")+` "items" | default list) }}'`),
		`{{ if not `+own("ConfigMap", "web-once")+" }}\n"+configMapYAML("once", "annotations: {helm.sh/resource-policy: keep}", "")+"{{ end }}",
		// As charts do that refuse to make up a password in an upgrade.
		`{{ $old := dig "data" "password" "" `+own("Secret", "web-login")+` | b64dec }}`+
			`{{ if and .Release.IsUpgrade (not $old) }}{{ fail "give the old password" }}{{ end }}`+"\n"+
			secretYAML("login", "", "password: '{{ $old | default (randAlphaNum 20) }}'"),
		jobYAML("migrate", hookOn("pre-upgrade", 0, ""), ""))
	s.install()
	password := s.password()
	s.wantSilence()
	s.wantRemaining(recordName, "web-count", "web-login", "web-once", "web-settings")
	s.awaitData("web-count", "count", "1")

	s.set("colour", "blue")
	s.AwaitReady(s.app)
	s.awaitData("web-count", "count", "2")
	s.awaitData("web-count", "secrets", "1")
	s.Settle()
	s.writes()

	// A repair puts back what the revision had, and does not take the edit for the old password.
	secret := s.secret("web-login")
	s.AwaitPass(func() { s.Edit(secret, func() { secret.Data["password"] = []byte("guess") }) })
	s.Settle()
	s.AwaitPass(func() { s.Delete(secret) })
	s.Settle()
	s.wantWrites("apply web-login", "apply web-login")
	equal(t, "the password", password, s.password())
	s.Restart()
	s.AssertSilent("after a restart")
}
