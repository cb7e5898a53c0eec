//go:build postgres

package test

import (
	"testing"

	"github.com/espalier/espalier/examples/database/api/v1alpha1"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/postgres"
)

const listItems = "SELECT coalesce(string_agg(item, ' ' ORDER BY id), '') FROM orders"

func insert(item string) v1alpha1.Migration {
	return v1alpha1.Migration{Name: item, SQL: "INSERT INTO orders (item) VALUES ('" + item + "')"}
}

func (w *world) addMigrations(more ...v1alpha1.Migration) {
	w.Helper()
	w.edit(func(spec *v1alpha1.DatabaseSpec) { spec.Migrations = append(spec.Migrations, more...) })
}

func TestNewMigrations(t *testing.T) {
	w := newWorld(t)
	w.db.Spec.Migrations = append(w.db.Spec.Migrations, insert("a"))
	w.Create(w.admin, w.db)
	uri := uriOf(w.awaitReady())

	w.addMigrations(
		v1alpha1.Migration{Name: "as a dump begins", SQL: "SELECT set_config('search_path', '', false);\r\n"},
		v1alpha1.Migration{Name: `it's "odd" \`, SQL: `
			CREATE FUNCTION odd(text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN $1 || '\''é'; END $$;
			INSERT INTO orders (item) VALUES (odd('b')); -- no newline follows`},
		insert("c"))
	w.awaitReady()
	w.expect(`a b\'é c`, uri, listItems)

	w.edit(func(spec *v1alpha1.DatabaseSpec) { spec.Migrations[2].SQL = insert("z").SQL })
	w.awaitUnready("Schema", `migration "a"`, "has changed since it ran")
	w.edit(func(spec *v1alpha1.DatabaseSpec) { spec.Migrations[2] = insert("a") })
	w.awaitReady()
	w.expect(`a b\'é c`, uri, listItems)
}

func TestFailingMigration(t *testing.T) {
	w := newWorld(t)
	w.asSuperuser()
	w.Create(w.admin, w.db)
	uri := uriOf(w.awaitReady())
	w.addMigrations(insert("a"), v1alpha1.Migration{Name: "b", SQL: "SELECT 1/0"}, insert("c"))
	w.awaitUnready("Schema", `migration "b"`, "division by zero")

	for _, bad := range []struct{ then, says string }{
		{"SELEKT", "syntax error"},
		{"COMMIT; SELECT 1/0", "transaction commands"},
		{`COMMENT ON DATABASE "` + w.name + `" IS 'mine'`, "the operator's mark"},
		{`RESET ROLE; RESET SESSION AUTHORIZATION; CREATE ROLE "` + w.name + `-extra"`, "permission denied"},
	} {
		w.edit(func(spec *v1alpha1.DatabaseSpec) { spec.Migrations[3].SQL = insert("b").SQL + "; " + bad.then })
		w.awaitUnready(`migration "b"`, bad.says)
		w.expect("a", uri, listItems)
	}

	w.edit(func(spec *v1alpha1.DatabaseSpec) { spec.Migrations[3] = insert("b") })
	w.awaitReady()
	w.expect("a b c", uri, listItems)
}

func TestARebuiltServerIsMigratedAgain(t *testing.T) {
	w := newWorld(t)
	emptyServer := func() *postgres.Server {
		s, err := postgres.Start(t.Context())
		harness.Must(t, err)
		t.Cleanup(s.Stop)
		return s
	}
	first, rebuilt := emptyServer(), emptyServer()
	w.relay.Redirect(first)
	w.admin.StringData["username"], w.admin.StringData["password"] = postgres.Superuser, first.Password
	w.db.Spec.Migrations = append(w.db.Spec.Migrations, insert("a"))
	w.Create(w.admin, w.db)
	uri := uriOf(w.awaitReady())
	const oid = "SELECT oid FROM pg_database WHERE datname = current_database()"
	before := w.query(uri, oid)

	w.relay.Redirect(rebuilt)
	w.Edit(w.admin, func() { w.admin.Data["password"] = []byte(rebuilt.Password) })
	w.awaitValue("a", uri, listItems)
	w.expect(before, uri, oid) // or the OID alone would have told them apart
}
