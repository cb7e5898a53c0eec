package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/helm/example/api"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow/cli"
)

// TestMain makes the test binary the operator's own when it is given a command.
func TestMain(m *testing.M) {
	if flag.Parse(); flag.NArg() > 0 {
		main()
	}
	os.Exit(m.Run())
}

// command runs the operator's binary, and returns its standard output, which must have the parts.
func command(t *testing.T, arguments string, parts ...string) []byte {
	t.Helper()
	printed, err := exec.Command(os.Args[0], strings.Fields(arguments)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		t.Fatalf("%s: %v\n%s%s", arguments, err, printed, exit.Stderr)
	}
	harness.Must(t, err)
	for _, part := range parts {
		if !strings.Contains(string(printed), part) {
			t.Errorf("%s: %q is not in:\n%s", arguments, part, printed)
		}
	}
	return printed
}

func TestCommandsThatNeedNoCluster(t *testing.T) {
	command(t, "graph", "Database", "Miniflux")
	command(t, "render -f config/sample.yaml", "name: news-migrate", "home: http://news-miniflux.default", "ADMIN_PASSWORD: '[hidden]'")
	command(t, "rbac --check -f config/sample.yaml -f config/role.yaml")
}

func TestAFeedReaderFromStartToEnd(t *testing.T) {
	scheme, err := newScheme()
	harness.Must(t, err)
	c := cluster.New(t, cluster.Options{
		Controllers: true, Scheme: scheme, CRDPaths: []string{"config/crd"},
		APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"},
	})
	var role rbacv1.ClusterRole
	harness.Must(t, yaml.Unmarshal(command(t, "rbac -f config/sample.yaml"), &role))
	operator, kubeconfig := harness.StartProxy(t, c.User(t, role.Rules...)), filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(t, operator.WriteKubeconfig(kubeconfig))
	t.Setenv("KUBECONFIG", kubeconfig)
	stopped := make(chan error)
	go func() { stopped <- run(t.Context()) }()
	t.Cleanup(func() { harness.Must(t, <-stopped) })

	f := harness.New(t, c)
	samples, _, err := cli.Load(t.Context(), &api.FeedReader{}, scheme, crds, "config/sample.yaml")
	f.Must(err)
	reader := &api.FeedReader{ObjectMeta: f.Meta("news"), Spec: samples[0].Spec}
	server, login := &appsv1.Deployment{ObjectMeta: f.Meta("news-miniflux")}, &corev1.Secret{ObjectMeta: f.Meta("news-miniflux")}
	links := &corev1.ConfigMap{ObjectMeta: f.Meta("news-links")}

	f.Create(reader)
	f.AwaitUnready(reader, "Database", "news-database")
	f.AwaitGone(server, login)

	database := &corev1.Secret{ObjectMeta: f.Meta("news-database"), StringData: map[string]string{"uri": "postgres://one"}}
	f.Create(database)
	f.AwaitReady(reader)
	password := string(harness.Read(f, login).Data["ADMIN_PASSWORD"])
	if migration := harness.Read(f, &batchv1.Job{ObjectMeta: f.Meta("news-migrate")}); migration.Status.Succeeded != 1 || len(password) != 24 {
		t.Errorf("the migration has %+v, and the password %d letters", migration.Status, len(password))
	}
	command(t, "explain news -n "+f.Namespace, "is ready")
	command(t, "plan news -n "+f.Namespace)

	f.Delete(links)
	f.Await("the ConfigMap is back", func(ctx context.Context) error {
		return c.Client.Get(ctx, client.ObjectKeyFromObject(links), links)
	})

	template := harness.Read(f, server).Spec.Template
	f.Edit(reader, func() { reader.Spec.Replicas = 2 })
	f.AwaitReady(reader)
	if now := harness.Read(f, server); *now.Spec.Replicas != 2 || !reflect.DeepEqual(now.Spec.Template, template) {
		t.Errorf("want two replicas of the same pod, got %+v", now.Spec)
	}
	f.Edit(database, func() { database.Data["uri"] = []byte("postgres://two") })
	f.Await("a new database restarts the pods", func(context.Context) error {
		if reflect.DeepEqual(harness.Read(f, server).Spec.Template, template) {
			return errors.New("their template is the same")
		}
		return nil
	})

	f.Edit(reader, func() { reader.Spec.Replicas = 11 })
	f.AwaitUnready(reader, "values.schema.json", ".Values.replicas")
	const object = "{apiVersion: %s, kind: %s, metadata: {name: %s}}"
	for extra, why := range map[string]string{
		fmt.Sprintf(object, "apps/v1", "Deployment", "news-miner"):                                                     "an extra object must be a ConfigMap",
		fmt.Sprintf(object, "v1", "ConfigMap", "news-a, namespace: default"):                                           "outside the FeedReader's namespace",
		fmt.Sprintf(object, "apps/v1", "Deployment", "news-miniflux"):                                                  "Deployment news-miniflux is repeated",
		fmt.Sprintf(object, "batch/v1", "Job", "news-migrate, annotations: {helm.sh/hook: post-upgrade}"):              "Job " + f.Namespace + "/news-migrate is refused",
		fmt.Sprintf(object, "batch/v1", "Job", "news-migrate, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}"): "Job news-migrate is repeated",
		`{{ set .Chart "AppVersion" "other" }}`:                                                                        "templates/extra.yaml:4",
	} {
		f.Edit(reader, func() { reader.Spec.Replicas, reader.Spec.ExtraObjects = 2, []string{extra} })
		f.AwaitUnready(reader, why)
	}
	if harness.Read(f, links).UID != links.UID || string(harness.Read(f, login).Data["ADMIN_PASSWORD"]) != password {
		t.Error("the ConfigMap or the password was replaced")
	}

	f.Delete(reader)
	f.AwaitGone(reader, server, login, links, &corev1.Service{ObjectMeta: f.Meta("news-miniflux")}, &corev1.Secret{ObjectMeta: f.Meta("espalier.helm.news")})
	for _, request := range operator.Requests() {
		if request.Code == http.StatusForbidden {
			t.Errorf("refused: %v", request)
		}
	}
}
