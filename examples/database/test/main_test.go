//go:build postgres

package test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/yaml"

	"github.com/espalier/espalier/examples/database/api/v1alpha1"
	"github.com/espalier/espalier/examples/database/internal/controller"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/postgres"
	"github.com/espalier/espalier/workflow"
)

// poll leaves room for the half second in which the harness sees an operator fall silent.
const poll = 2 * time.Second

var (
	scheme = runtime.NewScheme()
	shared = harness.Share(cluster.Options{Scheme: scheme, CRDPaths: []string{"../config/crd"}, Controllers: true})

	server      *postgres.Server
	startServer = sync.OnceValue(func() (err error) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		defer cancel()
		server, err = postgres.Start(ctx)
		return err
	})
)

func TestMain(m *testing.M) {
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1alpha1.AddToScheme(scheme))
	code := harness.Main(m, shared)
	if server != nil {
		server.Stop()
	}
	os.Exit(code)
}

// world is one test's namespace, with an admin that is no superuser.
type world struct {
	*testing.T
	*harness.Fixture
	relay *postgres.Relay
	// name is that of the namespace, and by default of the role and the database.
	name string
	// admin and db have not been created.
	admin *corev1.Secret
	db    *v1alpha1.Database
	// passwords are all that the test has seen.
	passwords []string
	// namespaceDeleted explains why a new Secret may be forbidden.
	namespaceDeleted bool
}

func needServer(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs PostgreSQL")
	}
	harness.Must(t, startServer())
}

// newWorld starts an operator too. When the test ends, it checks that no password has leaked.
func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	needServer(t)
	w := worldIn(t, shared.Get(t))
	databases, err := controller.NewWorkflow(poll)
	harness.Must(t, err)
	role := load(t, "rbac/role.yaml", &rbacv1.ClusterRole{})
	w.Proxy = w.startProxy(w.Cluster.User(t, role.Rules...))
	w.StartOperator(harness.Config{
		Options: func(options manager.Options) manager.Options {
			options.Scheme = scheme
			return workflow.Narrow(options, databases)
		},
		Setup: func(mgr manager.Manager) error { return databases.SetupWithManager(mgr) },
	})
	t.Cleanup(func() { w.checkLeaks(strings.Join(w.Logs(), "\n")) })
	return w
}

func worldIn(t *testing.T, c *cluster.Cluster) *world {
	t.Helper()
	w := &world{T: t, Fixture: harness.New(t, c), relay: server.Relay(t)}
	w.name = w.Namespace
	username, password := w.name+"-admin", rand.Text()+" @:/?#%+"
	w.passwords = []string{password[:20], server.Password}
	w.sql("CREATE ROLE %s LOGIN CREATEROLE CREATEDB PASSWORD '"+strings.ReplaceAll(password, "%", "%%")+"'", username)
	host, port, err := net.SplitHostPort(w.relay.Address)
	harness.Must(t, err)
	w.admin = &corev1.Secret{
		ObjectMeta: w.Meta("postgres-admin"),
		StringData: map[string]string{"host": host, "port": port, "username": username, "password": password},
	}
	w.db = load(t, "samples/database.yaml", &v1alpha1.Database{})
	w.db.Namespace, w.db.Spec.RetentionPolicy = w.name, ""
	w.db.Spec.DatabaseName, w.db.Spec.RoleName = v1alpha1.Identifier(w.name), v1alpha1.Identifier(w.name)
	return w
}

func (w *world) checkLeaks(logs string) {
	objects, err := json.Marshal([]any{w.Events(), w.db})
	w.Must(err)
	for place, text := range map[string]string{"the operator's log": logs, "the server's log": server.Log(), "an Event or the Database": string(objects)} {
		for _, password := range w.passwords {
			if strings.Contains(text, password) {
				w.Errorf("a password is in %s", place)
			}
		}
	}
}

// asSuperuser is called before the admin Secret is created.
func (w *world) asSuperuser() {
	w.admin.StringData["username"], w.admin.StringData["password"] = postgres.Superuser, server.Password
}

// forBothAdmins runs a test with an admin that is a superuser, and with one that is not.
func forBothAdmins(t *testing.T, test func(*world)) {
	t.Parallel()
	t.Run("limited", func(t *testing.T) { test(newWorld(t)) })
	t.Run("superuser", func(t *testing.T) {
		w := newWorld(t)
		w.asSuperuser()
		test(w)
	})
}

func (w *world) edit(change func(*v1alpha1.DatabaseSpec)) {
	w.Helper()
	w.Edit(w.db, func() { change(&w.db.Spec) })
}

// deleteAll deletes the Database under the policy Delete, and waits until it has gone.
func (w *world) deleteAll() {
	w.Helper()
	w.edit(func(spec *v1alpha1.DatabaseSpec) { spec.RetentionPolicy = v1alpha1.Delete })
	w.Delete(w.db)
	w.AwaitGone(w.db)
}

// createAgain creates a Database with the name and the spec of the one that has gone.
func (w *world) createAgain() {
	w.Helper()
	w.db = &v1alpha1.Database{ObjectMeta: w.Meta(w.db.Name), Spec: w.db.Spec}
	w.Create(w.db)
}

// awaitReady returns the connection Secret.
func (w *world) awaitReady() *corev1.Secret {
	w.Helper()
	w.await(metav1.ConditionTrue)
	connection := w.secret(w.db.Status.ConnectionSecretName)
	w.passwords = append(w.passwords, string(connection.Data["password"]))
	return connection
}

func (w *world) awaitUnready(parts ...string) {
	w.Helper()
	w.await(metav1.ConditionFalse, parts...)
}

func (w *world) await(status metav1.ConditionStatus, parts ...string) {
	w.Helper()
	db := &v1alpha1.Database{ObjectMeta: w.Meta(w.db.Name)}
	w.AwaitCondition(db, "Ready", status, parts...)
	w.db = db
}

func (w *world) secret(name string) *corev1.Secret {
	w.Helper()
	return harness.Read(w.Fixture, &corev1.Secret{ObjectMeta: w.Meta(name)})
}

func superuserURI() string {
	return "postgresql://" + postgres.Superuser + ":" + server.Password + "@" + server.Address + "/postgres"
}

func uriOf(connection *corev1.Secret) string { return string(connection.Data["uri"]) }

func (w *world) connect(uri string) *pgx.Conn {
	w.Helper()
	conn, err := pgx.Connect(w.Context(), uri)
	w.Must(err)
	w.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// sql runs a statement as the superuser, unlogged, with the names quoted into it.
func (w *world) sql(format string, names ...string) {
	w.Helper()
	quoted := make([]any, len(names))
	for i, name := range names {
		quoted[i] = pgx.Identifier{name}.Sanitize()
	}
	conn := w.connect(superuserURI() + "?log_statement=none")
	defer conn.Close(w.Context())
	_, err := conn.Exec(w.Context(), fmt.Sprintf(format, quoted...))
	w.Must(err)
}

// query returns the one value of a query as text.
func query(ctx context.Context, uri, sql string, args ...any) (string, error) {
	conn, err := pgx.Connect(ctx, uri)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	var value any
	err = conn.QueryRow(ctx, sql, args...).Scan(&value)
	return fmt.Sprint(value), err
}

func (w *world) query(uri, sql string, args ...any) string {
	w.Helper()
	value, err := query(w.Context(), uri, sql, args...)
	w.Must(err)
	return value
}

func (w *world) expect(want, uri, sql string, args ...any) {
	w.Helper()
	if got := w.query(uri, sql, args...); got != want {
		w.Errorf("%s %q gave %q; want %q", sql, args, got, want)
	}
}

func (w *world) awaitValue(want, uri, sql string, args ...any) {
	w.Helper()
	w.Await(sql+" gives "+want, func(ctx context.Context) error {
		got, err := query(ctx, uri, sql, args...)
		if err == nil && got != want {
			err = fmt.Errorf("it gives %q", got)
		}
		return err
	})
}

// expectInServer checks how many roles and databases have the spec's names.
func (w *world) expectInServer(roles, databases int) {
	w.Helper()
	w.expect(fmt.Sprint(roles), superuserURI(), "SELECT count(*) FROM pg_roles WHERE rolname::text = $1", string(w.db.Spec.RoleName))
	w.expect(fmt.Sprint(databases), superuserURI(), "SELECT count(*) FROM pg_database WHERE datname::text = $1", string(w.db.Spec.DatabaseName))
}

// startProxy fails the test at its end if the user has lacked a right.
func (w *world) startProxy(user *rest.Config) *proxy.Proxy {
	w.Helper()
	p := harness.StartProxy(w, user)
	w.Cleanup(func() {
		p.Close() // so that every answer is in
		refused := p.Requests().Counted().Where(func(r proxy.Request) bool {
			return r.ServerCode == 403 && (!w.namespaceDeleted || r.Verb != "apply")
		})
		if len(refused) > 0 {
			w.Errorf("the API server forbade:\n%v", refused)
		}
	})
	return p
}

// load reads a file under config.
func load[T client.Object](t *testing.T, path string, into T) T {
	t.Helper()
	text, err := os.ReadFile("../config/" + path)
	harness.Must(t, err)
	harness.Must(t, yaml.UnmarshalStrict(text, into))
	return into
}
