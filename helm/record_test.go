package helm_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

func TestNothingIsWrittenBeforeItsGeneratedValuesAreStored(t *testing.T) {
	s := newSite(t, settings, login)
	allow := s.Proxy.Intercept(func(r proxy.Request, _ func() int) error {
		if r.IsWrite() && r.Name == recordName {
			return errors.New("etcd is full")
		}
		return nil
	})
	s.start()
	s.Create(s.app)
	s.AwaitUnready(s.app, recordName, "etcd is full")
	s.wantRemaining()
	allow()
	s.AwaitReady(s.app)
}

func TestACacheThatLagsReplacesNoValue(t *testing.T) {
	s := newSite(t, login, onlyIf("more", secretYAML("token", "", "token: '{{ randAlphaNum 20 }}'")))
	s.install()
	password := s.password()
	s.Settle()
	s.writes()

	catchUp := s.Proxy.HoldWatches("secrets")
	s.set("more", "yes")
	s.AwaitUnready(s.app, recordName)
	first := harness.Read(s.Fixture, s.secret(recordName))
	s.AwaitPass(func() { s.annotate("poke", "1") })
	s.Settle()
	s.wantWrites("patch " + recordName)

	catchUp()
	s.AwaitReady(s.app)
	s.wantWrites("apply web-token")
	equal(t, "the record", first.Data, harness.Read(s.Fixture, s.secret(recordName)).Data)
	equal(t, "the password", password, s.password())
}

func TestLostValuesAreMadeAgainOnlyWithConsent(t *testing.T) {
	s := newSite(t, login)
	s.install()
	password, backup := s.password(), asRestored(harness.Read(s.Fixture, s.secret(recordName)))
	s.writes()

	s.Delete(s.secret(recordName))
	s.AwaitUnready(s.app, recordName+" has vanished", "restore it")
	s.Create(backup)
	s.AwaitReady(s.app)

	// Even if the state is lost as well, the objects show that there were values.
	s.Stop()
	s.Delete(s.secret(recordName))
	s.Edit(s.app, func() { s.app.Annotations = nil })
	s.Start()
	s.AwaitUnready(s.app, recordName+" has vanished")
	s.wantWrites()

	s.Create(s.secret(recordName))
	s.AwaitReady(s.app)
	if s.password() == password {
		t.Error("the password is as before")
	}
}

func TestARecordWithNoValuesIsMadeAgain(t *testing.T) {
	s := newSite(t, settings, jobYAML("prepare", hookOn("pre-install", 0, ""), ""))
	s.install()
	s.Settle()
	s.writes()
	s.AwaitPass(func() { s.Delete(s.secret(recordName)) })
	s.Settle()
	s.AwaitReady(s.app)
	s.wantWrites("create " + recordName)
}

func TestAForeignOrDamagedRecordIsLeftAlone(t *testing.T) {
	s := newSite(t, login)
	record := &corev1.Secret{ObjectMeta: s.Meta(recordName), StringData: map[string]string{"mine": "yes"}}
	s.Create(record, s.app)
	s.start()
	s.AwaitUnready(s.app, recordName+" exists and is not ours")
	s.wantWrites()
	s.Delete(record)
	s.AwaitReady(s.app)
	password := s.password()

	s.Edit(record, func() { record.Data["release"] = []byte(`{"id":"x","revision":1,"deleteHooks":[{}]}`) })
	s.AwaitUnready(s.app, "is damaged; restore it, or remove that key")
	s.Edit(record, func() { delete(record.Data, "release") })
	s.AwaitReady(s.app)
	equal(t, "the password", password, s.password())
}

func TestValuesStayWithAClaimAndAreTakenUpAgain(t *testing.T) {
	s := newSite(t, login, database, jobYAML("prepare", hookOn("pre-install", 0, ""), ""))
	s.install()
	password := s.password()
	s.uninstall()
	s.wantRemaining("data-web-db-0", recordName)

	s.recreate()
	s.AwaitReady(s.app)
	equal(t, "the password", password, s.password())
	harness.Read(s.Fixture, s.job("web-prepare")) // it is an install again

	s.set("off", "yes")
	s.AwaitReady(s.app)
	s.wantRemaining("data-web-db-0", recordName)
	s.set("off", "")
	s.AwaitReady(s.app)
	equal(t, "the password", password, s.password())

	s.Delete(&corev1.PersistentVolumeClaim{ObjectMeta: s.Meta("data-web-db-0")})
	s.uninstall()
	s.AwaitGone(s.secret(recordName))
}

// Each of these takes away the primary's marks, or the primary. None may roll a pod, change a password or run a hook.
func TestWhatAdministratorsDo(t *testing.T) {
	t.Parallel()
	replace := func(s *site) {
		s.Edit(s.app, func() { s.app.Annotations, s.app.Finalizers = nil, nil })
	}
	for name, act := range map[string]func(*site){
		"replace": replace,
		"replace with no operator": func(s *site) {
			s.Stop()
			replace(s)
			s.Start()
		},
		"orphan and create again": func(s *site) {
			s.uninstall(client.PropagationPolicy(metav1.DeletePropagationOrphan))
			s.recreate()
		},
		"restore": func(s *site) {
			s.Stop()
			all := []client.Object{s.app, s.secret(recordName), s.secret("web-login"), s.server(), s.job("web-migrate")}
			var backup []client.Object
			for _, obj := range all {
				backup = append(backup, asRestored(harness.Read(s.Fixture, obj)))
			}
			s.Edit(s.app, func() { s.app.Finalizers = nil })
			for _, obj := range all {
				s.Must(client.IgnoreNotFound(s.Client.Delete(s.T.Context(), obj, client.PropagationPolicy(metav1.DeletePropagationBackground))))
			}
			s.AwaitGone(all...)
			s.Create(backup[:4]...)
			s.app = backup[0].(*app)
			s.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, login, workloadYAML("Deployment", "server", "revision: '{{ .Release.Revision }} {{ .Release.IsInstall }}'", ""),
				jobYAML("migrate", hookOn("pre-install,pre-upgrade,pre-delete", 0, ""), ""))
			s.install()
			s.set("image", "2")
			s.AwaitReady(s.app)
			s.Settle()
			password, before := s.password(), harness.Read(s.Fixture, s.server()).Spec.Template
			equal(t, "the revision", "2 false", before.Annotations["revision"])
			s.writes()

			s.AwaitPass(func() { act(s) })
			s.AwaitReady(s.app)
			s.Settle()
			equal(t, "the password", password, s.password())
			equal(t, "the pods", before, harness.Read(s.Fixture, s.server()).Spec.Template)
			equal(t, "writes of hooks or the record", nil, describe(s.Proxy.Requests().Where(func(r proxy.Request) bool {
				return r.Resource == "jobs" || r.Name == recordName
			})))
			s.uninstall()
			s.wantRemaining()
		})
	}
}

func TestAnOrphanedRecordWithNoObjectsIsInstalledAgain(t *testing.T) {
	s := newSite(t, login, configMapYAML("note", hookOn("pre-install", 0, "hook-succeeded"), ""))
	s.install()
	password := s.password()
	s.uninstall(client.PropagationPolicy(metav1.DeletePropagationOrphan))
	s.Delete(s.secret("web-login"))
	s.writes()
	s.recreate()
	s.AwaitReady(s.app)
	s.wantWrites("patch "+recordName, "create web-note", "delete web-note", "apply web-login", "patch "+recordName)
	equal(t, "the password", password, s.password())
}

func TestWhatElseKeepsTheValues(t *testing.T) {
	const claim = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data}\n"
	retain := func(name string) func(*app, client.Object) bool {
		return func(_ *app, obj client.Object) bool { return obj.GetName() == name }
	}
	for name, c := range map[string]struct {
		template string
		retain   func(*app, client.Object) bool
		kept     bool
	}{
		"a claim":                     {template: claim, kept: true},
		"a claim that goes":           {template: claim, retain: retain("")},
		"the user's claim":            {template: jobYAML("fill", "", "volumes: [{name: v, persistentVolumeClaim: {claimName: data-web-db-old}}]"), kept: true},
		"a claim with a similar name": {template: database},
		"a Secret that is kept":       {template: secretYAML("key", "annotations: {helm.sh/resource-policy: keep}", ""), kept: true},
		"Retain":                      {template: settings, retain: retain(recordName), kept: true},
		"a Secret that is retained":   {template: settings, retain: retain("web-login"), kept: true},
	} {
		t.Run(name, func(t *testing.T) {
			source := newChart(files(login, c.template))
			source.Retain = c.retain
			k := workflowtest.New(t, build(t, source), scheme, &app{ObjectMeta: metav1.ObjectMeta{Name: "web"}},
				&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "data-web-db-old"}})
			k.Converge()
			k.Delete()
			equal(t, "it is kept", c.kept, !slices.Contains(k.Converge().Writes, "delete Secret "+recordName))
		})
	}
}

func TestAKeptSecretKeepsItsPassword(t *testing.T) {
	s := newSite(t, login)
	s.install()
	password := s.password()
	s.Must(s.Patch(s.secret("web-login"), `{"metadata":{"annotations":{"helm.sh/resource-policy":"keep"}}}`))
	s.Settle()
	s.uninstall()
	s.wantRemaining(recordName, "web-login")
	s.recreate()
	s.AwaitReady(s.app)
	equal(t, "the password", password, s.password())

	s.uninstall()
	s.Delete(s.secret(recordName))
	s.recreate()
	s.AwaitUnready(s.app, recordName+" has vanished")
	equal(t, "the password", password, s.password())
}

func TestAPasswordThatOnlyLookupKeepsStaysWithAClaim(t *testing.T) {
	s := newSite(t, database, `{{ $password := .Values.password | default (dig "data" "password" "" (lookup "v1" "Secret" .Release.Namespace "web-login") | b64dec) }}`+
		"\n"+secretYAML("login", "", "password: '{{ if $password }}{{ $password }}{{ else }}{{ randAlphaNum 20 }}{{ end }}'"))
	setValue(s.app, "password", "given-once")
	s.install()
	s.set("password", "")
	s.AwaitReady(s.app)
	s.uninstall()
	s.recreate()
	s.AwaitReady(s.app)
	equal(t, "the password", "given-once", s.password())
}

func TestValuesStayIfTheirClaimsAreNotKnown(t *testing.T) {
	k := workflowtest.New(t, build(t, newChart(files(login))), scheme, &app{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
	k.Converge()
	record := &corev1.Secret{}
	k.Get(recordName, record)
	delete(record.Data, "release")
	harness.Must(t, k.Client.Update(t.Context(), record))
	k.Delete()
	k.Converge().WantWrites("delete Secret web-login")
}

func TestACertificateIsRenewed(t *testing.T) {
	source := files(`{{ $cert := genSelfSignedCert "shop" nil nil 30 }}`+"\n"+secretYAML("tls", "", "crt: {{ $cert.Cert | quote }}, key: {{ $cert.Key | quote }}"), login)
	k := workflowtest.New(t, build(t, newChart(source)), scheme, &app{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
	k.Restart(workflow.ReapplyEvery(1000 * 24 * time.Hour))
	if after := k.Converge().RequeueAfter; after <= 0 || after > 30*24*time.Hour {
		t.Errorf("the next pass is in %v; want it before the certificate expires", after)
	}
	k.Advance(24 * time.Hour)
	k.Pass().WantWrites()
	k.Advance(28 * 24 * time.Hour)
	k.Pass().WantWrites("update Secret "+recordName, "update Chart Secret default/"+recordName, "update Secret web-tls")
}

func TestRemovingAKeyMakesThatValueAgain(t *testing.T) {
	k := workflowtest.New(t, build(t, newChart(files(login, settings))), scheme, &app{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
	k.Converge()
	record := &corev1.Secret{}
	k.Get(recordName, record)
	delete(record.Data, generatedKeys(record)[0])
	harness.Must(t, k.Client.Update(t.Context(), record))
	k.Pass().WantWrites("update Secret "+recordName, "update Chart Secret default/"+recordName, "update Secret web-login")
}

func TestAValueThatTheChartLooksUpIsMadeAgain(t *testing.T) {
	source := files(secretYAML("login", "",
		`password: '{{ dig "data" "password" "" (lookup "v1" "Secret" .Release.Namespace "web-login") | b64dec | default (randAlphaNum 20) }}'`), settings)
	k := workflowtest.New(t, build(t, newChart(source)), scheme, &app{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
	k.Converge()
	k.Edit(func(a *app) { setValue(a, "colour", "blue") })
	k.Converge()
	record, before, after := &corev1.Secret{}, &corev1.Secret{}, &corev1.Secret{}
	k.Get(recordName, record)
	k.Get("web-login", before)

	delete(record.Data, generatedKeys(record)[0])
	delete(record.Data, "digest")
	harness.Must(t, errors.Join(k.Client.Update(t.Context(), record), k.Client.Delete(t.Context(), before)))
	k.Converge()
	if k.Get("web-login", after); len(after.Data["password"]) != 20 || string(after.Data["password"]) == string(before.Data["password"]) {
		t.Errorf("the password was %q, and is %q", before.Data["password"], after.Data["password"])
	}
}
