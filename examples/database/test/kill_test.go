//go:build postgres

package test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/database/api/v1alpha1"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/test/harness"
)

// killAfter calls cause, and cuts the operator off from both servers as it sends the statement.
func (w *world) killAfter(statement string, cause func()) {
	w.Helper()
	w.relay.CutAfter(statement, w.Proxy.Cut)
	cause()
	w.Await("the operator sends "+statement, func(context.Context) error {
		if !w.relay.IsCut() {
			return errors.New("it has not")
		}
		return nil
	})
	w.Stop()
}

func (w *world) startSuccessor() {
	w.relay.Restore()
	w.Proxy.Restore()
	w.Start()
}

func TestKilledWhileCreating(t *testing.T) {
	t.Parallel()
	for _, statement := range []string{"CREATE ROLE", "CREATE DATABASE", "COMMENT ON DATABASE", "VALUES (''''b'''')", "commit\x00"} {
		t.Run(strings.TrimSuffix(statement, "\x00"), func(t *testing.T) {
			w := newWorld(t)
			w.db.Spec.Migrations = append(w.db.Spec.Migrations, insert("a"), insert("b"), insert("c"))
			w.killAfter(statement, func() { w.Create(w.admin, w.db) })
			password := w.secret("shop-password").Data["password"]

			w.startSuccessor()
			connection := w.awaitReady()
			if string(connection.Data["password"]) != string(password) {
				t.Error("the password changed")
			}
			w.expect("a b c", uriOf(connection), listItems)
			w.deleteAll()
			w.expectInServer(0, 0)
		})
	}
}

func TestKilledAfterEachWrite(t *testing.T) {
	w := newWorld(t)
	w.db.Spec.RetentionPolicy = v1alpha1.Delete
	w.db.Spec.Migrations = append(w.db.Spec.Migrations, insert("a"))
	var killed atomic.Bool
	var oneAtATime sync.Mutex // or a dead operator's second write could cut off its successor
	w.Proxy.Intercept(func(r proxy.Request, forward func() int) error {
		if !r.IsWrite() {
			return nil
		}
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		if forward() != 0 {
			w.Proxy.Cut()
			killed.Store(true)
		}
		return proxy.ErrDisconnect
	})
	// Each operator lives for one write, until the Database has got where it should.
	killUntil := func(what string, reached func(db *v1alpha1.Database, gone bool) bool) {
		for range 30 {
			cluster.Eventually(t, "one more write, until "+what, func(context.Context) error {
				if !killed.Load() {
					return errors.New("none has come")
				}
				return nil
			})
			w.Stop()
			killed.Store(false)
			var db v1alpha1.Database
			err := w.Client.Get(t.Context(), client.ObjectKeyFromObject(w.db), &db)
			harness.Must(t, client.IgnoreNotFound(err))
			w.startSuccessor()
			if reached(&db, err != nil) {
				return
			}
		}
		t.Fatalf("30 writes were not enough until %s", what)
	}

	w.Create(w.admin, w.db)
	killUntil("it is ready", func(db *v1alpha1.Database, _ bool) bool {
		return meta.IsStatusConditionTrue(db.Status.Conditions, "Ready")
	})
	connection, password := w.awaitReady(), w.secret("shop-password")
	w.expect("a", uriOf(connection), listItems)
	w.Delete(w.db)
	killUntil("it has gone", func(_ *v1alpha1.Database, gone bool) bool { return gone })
	w.AwaitGone(connection, password)
	w.expectInServer(0, 0)
}

func TestDeletedBeforeTheComment(t *testing.T) {
	w := newWorld(t)
	w.db.Spec.RetentionPolicy = v1alpha1.Delete
	w.killAfter("CREATE DATABASE", func() { w.Create(w.admin, w.db) })
	w.awaitValue("true", superuserURI(), "SELECT shobj_description(oid, 'pg_database') IS NULL FROM pg_database WHERE datname = $1", w.name)
	w.Delete(w.db)
	w.startSuccessor()
	w.AwaitGone(w.db)
	w.expectInServer(0, 0)
}

// The dead operator's CREATE DATABASE is still running when its successor looks for the database.
func TestDeletedDuringCreate(t *testing.T) {
	w := newWorld(t)
	w.db.Spec.RetentionPolicy = v1alpha1.Delete
	w.killAfter("CREATE ROLE", func() { w.Create(w.admin, w.db) })
	w.awaitValue("1", superuserURI(), "SELECT count(*) FROM pg_roles WHERE rolname = $1", w.name)
	blocker := w.connect(superuserURI())
	_, err := blocker.Exec(t.Context(), `BEGIN; DROP ROLE "`+w.name+`"`) // locks the owner, and is never committed
	harness.Must(t, err)
	w.relay.Restore()
	w.Proxy.Restore()
	w.killAfter("CREATE DATABASE", w.Start)

	const waiting = "SELECT count(*) FROM pg_stat_activity WHERE usename = $1 AND wait_event_type = 'Lock'"
	w.awaitValue("1", superuserURI(), waiting, w.name+"-admin")
	w.Delete(w.db)
	w.startSuccessor()
	w.awaitValue("2", superuserURI(), waiting, w.name+"-admin")
	harness.Must(t, blocker.Close(t.Context()))
	w.AwaitGone(w.db)
	w.expectInServer(0, 0)
}

func TestKilledWhileDeleting(t *testing.T) {
	t.Parallel()
	for _, statement := range []string{"DROP DATABASE", "DROP ROLE"} {
		t.Run(statement, func(t *testing.T) {
			w := newWorld(t)
			w.db.Spec.RetentionPolicy = v1alpha1.Delete
			w.Create(w.admin, w.db)
			connection, password := w.awaitReady(), w.secret("shop-password")
			w.killAfter(statement, func() { w.Delete(w.db) })
			w.startSuccessor()
			w.AwaitGone(w.db, connection, password)
			w.expectInServer(0, 0)
		})
	}
}
