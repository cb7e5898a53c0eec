//go:build postgres

package test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/database/api/v1alpha1"
)

func TestCreate(t *testing.T) {
	forBothAdmins(t, func(w *world) {
		w.Create(w.admin, w.db)
		connection := w.awaitReady()
		uri := uriOf(connection)

		var keywords []string
		for key, keyword := range map[string]string{"host": "host", "port": "port", "username": "user", "password": "password", "dbname": "dbname", "sslmode": "sslmode"} {
			keywords = append(keywords, fmt.Sprintf("%s='%s'", keyword, connection.Data[key]))
		}
		w.expect(w.name+" "+w.name, strings.Join(keywords, " "), "SELECT current_user || ' ' || current_database()")
		w.expect("true", uri, "INSERT INTO orders (item) VALUES ('pear') RETURNING placed_at IS NOT NULL")
		w.expect("false", uri, "SELECT rolsuper OR rolcreaterole OR rolcreatedb FROM pg_roles WHERE rolname = current_user")
		w.expect("false", uri, "SELECT has_database_privilege('public', current_database(), 'CONNECT')")
		if !strings.Contains(server.Log(), `CREATE ROLE "`+w.name+`"`) {
			w.Error("the server does not log statements, so its log proves nothing about passwords")
		}

		w.edit(func(spec *v1alpha1.DatabaseSpec) { spec.ConnectionLimit = new(int32(7)) })
		if diff := cmp.Diff(connection, w.awaitReady()); diff != "" {
			w.Errorf("a new limit changed the connection Secret:\n%s", diff)
		}
		w.expect("7", uri, "SELECT datconnlimit FROM pg_database WHERE datname = current_database()")
	})
}

func TestSilence(t *testing.T) {
	w := newWorld(t)
	w.Create(w.admin, w.db)
	w.awaitReady()
	w.Settle()
	w.Proxy.Reset()
	logged := len(server.Log())

	w.AwaitPass(func() {})
	w.AwaitPass(func() {})
	w.AssertSilent("while polling")
	w.AssertRestartIsSilent()

	since := server.Log()[logged:]
	if !strings.Contains(since, "'"+w.name+"'") {
		t.Error("the operator did not look at PostgreSQL")
	}
	if strings.Contains(since, `"`+w.name+`"`) {
		t.Error("a statement changed the role or the database")
	}
}

func TestDriftInPostgreSQL(t *testing.T) {
	forBothAdmins(t, func(w *world) {
		w.Create(w.admin, w.db)
		connection := w.awaitReady()
		for _, drift := range []string{
			"ALTER ROLE %s PASSWORD 'another'",
			"ALTER ROLE %s NOLOGIN",
			"ALTER ROLE %s VALID UNTIL '2001-01-01'",
			"ALTER DATABASE %s ALLOW_CONNECTIONS false CONNECTION LIMIT 3",
			"GRANT CONNECT ON DATABASE %s TO PUBLIC",
			`ALTER DATABASE %s OWNER TO "` + string(w.secret(w.admin.Name).Data["username"]) + `"`,
			"DROP DATABASE %s WITH (FORCE)",
		} {
			w.Log(drift)
			w.sql(drift, w.name)
			w.awaitValue("true", uriOf(connection), `
				SELECT pg_get_userbyid(datdba) = current_user AND datconnlimit = -1
					AND NOT has_database_privilege('public', oid, 'CONNECT') AND (SELECT count(placed_at) = 0 FROM orders)
				FROM pg_database WHERE datname = current_database()`)
		}
		if diff := cmp.Diff(connection, w.awaitReady()); diff != "" {
			w.Errorf("the connection Secret changed:\n%s", diff)
		}
	})
}

// awaitConnection waits until the connection Secret passes the check, and returns it.
func (w *world) awaitConnection(what string, check func(*corev1.Secret) bool) *corev1.Secret {
	w.Helper()
	var secret *corev1.Secret
	w.Await("the connection Secret "+what, func(ctx context.Context) error {
		secret = &corev1.Secret{}
		err := w.Client.Get(ctx, client.ObjectKey{Namespace: w.name, Name: "shop-connection"}, secret)
		if err == nil && !check(secret) {
			err = errors.New("not yet")
		}
		return err
	})
	w.passwords = append(w.passwords, string(secret.Data["password"]))
	return secret
}

func TestDriftInSecrets(t *testing.T) {
	w := newWorld(t)
	w.Create(w.admin, w.db)
	first := w.awaitReady()
	asFirst := func(secret *corev1.Secret) bool { return cmp.Equal(secret.Data, first.Data) }

	edited := first.DeepCopy()
	w.Edit(edited, func() { edited.Data["password"] = []byte("wrong") })
	w.awaitConnection("is repaired", asFirst)
	w.Delete(edited)
	w.awaitConnection("is back", asFirst)

	w.Delete(w.secret("shop-password"))
	rotated := w.awaitConnection("has a new password", func(secret *corev1.Secret) bool { return !asFirst(secret) })
	w.expect("0", uriOf(rotated), "SELECT count(*) FROM orders")
	if _, err := query(t.Context(), uriOf(first), "SELECT 1"); err == nil || !strings.Contains(err.Error(), "28P01") {
		t.Errorf("the old password gave %v; want a refusal", err)
	}

	password := w.secret("shop-password")
	w.Edit(password, func() { password.Data["password"] = []byte("ends in a newline\n") })
	w.awaitUnready("Password", "printable ASCII")
	const chosen = `it's "mine" \ @:/?#%+`
	w.Edit(password, func() { password.Data["password"] = []byte(chosen) })
	connection := w.awaitConnection("has the chosen password", func(secret *corev1.Secret) bool { return string(secret.Data["password"]) == chosen })
	w.expect("0", uriOf(connection), "SELECT count(*) FROM orders")
}

func TestAdminSecret(t *testing.T) {
	w := newWorld(t)
	w.Create(w.db)
	w.awaitUnready("AdminSecret", "postgres-admin", "does not exist")
	w.expectInServer(0, 0)

	good := w.admin.StringData
	w.admin.StringData = nil
	w.Create(w.admin)
	w.awaitUnready("needs the keys host, username and password")
	set := func(key, value string) {
		w.Edit(w.admin, func() {
			w.admin.Data = map[string][]byte{}
			for key, value := range good {
				w.admin.Data[key] = []byte(value + "\n") // as echo and base64 leave it
			}
			w.admin.Data[key] = []byte(value)
		})
	}
	for _, bad := range []struct{ key, value, says string }{
		{"host", t.TempDir(), "neither a DNS name nor an IP address"},
		{"port", "65536", "its port is not a number"},
		{"sslmode", "sure", "its sslmode is not one of"},
		{"password", "not-the-right-one", "28P01"},
	} {
		set(bad.key, bad.value)
		w.awaitUnready(bad.says)
	}
	w.passwords = append(w.passwords, "not-the-right-one")
	w.expectInServer(0, 0)

	set("dbname", "postgres")
	w.awaitReady()
	set("sslmode", "disable")
	w.awaitConnection("follows the admin Secret", func(secret *corev1.Secret) bool { return strings.HasSuffix(uriOf(secret), "sslmode=disable") })
}
