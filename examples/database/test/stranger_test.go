//go:build postgres

package test

import (
	"strings"
	"testing"

	"github.com/espalier/espalier/examples/database/api/v1alpha1"
)

const (
	describeRole     = "SELECT (r, shobj_description(oid, 'pg_authid'), (SELECT count(*) FROM pg_auth_members WHERE roleid = r.oid))::text FROM pg_authid r WHERE rolname = $1"
	describeDatabase = "SELECT (oid, datdba, datallowconn, datconnlimit, datacl, shobj_description(oid, 'pg_database'))::text FROM pg_database WHERE datname = $1"
)

// The admin is a superuser here, so that only the operator's own care protects the stranger.
func TestStrangersAreLeftAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ create, describe, dependent string }{
		"role":            {"CREATE ROLE %s LOGIN PASSWORD 'theirs'", describeRole, "Role"},
		"database":        {"CREATE DATABASE %s", describeDatabase, "Database"},
		"closed database": {"CREATE DATABASE %s ALLOW_CONNECTIONS false CONNECTION LIMIT 2000000000", describeDatabase, "Database"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.asSuperuser()
			w.sql(c.create, w.name)
			before := w.query(superuserURI(), c.describe, w.name)
			w.Create(w.admin, w.db)
			w.awaitUnready(c.dependent+": ", "is not ours")
			if w.db.Status.ConnectionSecretName != "" {
				t.Error("there is a connection Secret")
			}
			w.deleteAll()
			w.expect(before, superuserURI(), c.describe, w.name)
			if c.dependent == "Database" {
				w.expectInServer(0, 1)
			} else if strings.Contains(server.Log(), `failed for user "`+w.name+`"`) {
				t.Error("the operator tried a password on the stranger's role")
			}
		})
	}
}

// The name is on record and the owner is our role, yet it is not the database that we made.
func TestReplacedDatabase(t *testing.T) {
	w := newWorld(t)
	w.asSuperuser()
	w.Create(w.admin, w.db)
	w.awaitReady()
	w.Stop()
	w.sql("DROP DATABASE %s WITH (FORCE)", w.name)
	w.sql("CREATE DATABASE %s OWNER %[1]s", w.name)
	before := w.query(superuserURI(), describeDatabase, w.name)
	w.Start()
	w.awaitUnready("Database: ", "is not ours")

	w.edit(func(spec *v1alpha1.DatabaseSpec) { spec.RetentionPolicy = v1alpha1.Delete })
	w.Delete(w.db)
	w.awaitUnready("Role: ", "cannot be dropped")
	w.expect(before, superuserURI(), describeDatabase, w.name)
	w.sql("ALTER DATABASE %s OWNER TO CURRENT_USER", w.name)
	w.AwaitGone(w.db)
	w.expectInServer(0, 1)
}

func TestSecondDatabaseWithSameNames(t *testing.T) {
	w := newWorld(t)
	w.Create(w.admin, w.db)
	uri := uriOf(w.awaitReady())
	w.db = &v1alpha1.Database{ObjectMeta: w.Meta("second"), Spec: w.db.Spec}
	w.Create(w.db)
	w.awaitUnready("Role: ", "is not ours", w.name+"/shop")
	w.deleteAll()
	w.expect("0", uri, "SELECT count(*) FROM orders")
}
