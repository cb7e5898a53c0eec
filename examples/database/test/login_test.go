//go:build postgres

package test

import (
	"net"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	sql "github.com/espalier/espalier/examples/database/internal/postgres"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/postgres"
)

func loginAt(address, username, password string) sql.Login {
	host, port, _ := net.SplitHostPort(address) // it is a listener's
	return sql.Login{Host: host, Port: port, SSLMode: "disable", Username: username, Password: password, Database: "postgres"}
}

func TestOnlyAnAnswerSettlesWhetherAPasswordWorks(t *testing.T) {
	t.Parallel()
	needServer(t)
	const name, mark = "password-check", "ours"
	admin := loginAt(server.Address, postgres.Superuser, server.Password)
	harness.Must(t, sql.CreateRole(t.Context(), admin, loginAt(server.Address, name, "right"), mark))
	defer func() { harness.Must(t, sql.DropRole(t.Context(), admin, name)) }()

	relay := server.Relay(t)
	for password, works := range map[string]bool{"right": true, "wrong": false} {
		role, _, err := sql.FindRole(t.Context(), admin, loginAt(relay.Address, name, password), mark)
		if err != nil || role.CanLogIn != works {
			t.Errorf("with the %s password: got %+v, %v", password, role, err)
		}
	}
	relay.CutAfter(name, func() {})
	if role, _, err := sql.FindRole(t.Context(), admin, loginAt(relay.Address, name, "wrong"), mark); err == nil {
		t.Errorf("the server hung up, and the role is said to be %+v", role)
	}
}

// refusingPooler answers one login as PgBouncer 1.18 does: with the same code whatever the
// cause, and not at all for a database that does not exist.
func refusingPooler(t *testing.T, message string) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		backend := pgproto3.NewBackend(conn, conn)
		first, _ := backend.ReceiveStartupMessage()
		if startup, is := first.(*pgproto3.StartupMessage); is && startup.Parameters["database"] == "postgres" {
			backend.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "08P01", Message: message})
			_ = backend.Flush() // the client reports what it misses
		}
	}()
	return listener.Addr().String()
}

func TestAPasswordIsCheckedThroughAPooler(t *testing.T) {
	t.Parallel()
	needServer(t)
	const name, mark = "pooled", "ours"
	admin := loginAt(server.Address, postgres.Superuser, server.Password)
	harness.Must(t, sql.CreateRole(t.Context(), admin, loginAt(server.Address, name, "any"), mark))
	defer func() { harness.Must(t, sql.DropRole(t.Context(), admin, name)) }()

	for message, works := range map[string]bool{
		"SASL authentication failed":                false,
		"password authentication failed":            false,
		`permission denied for database "postgres"`: true,
	} {
		for _, database := range []string{"postgres", "not-made-yet"} {
			login := loginAt(refusingPooler(t, message), name, "any")
			login.Database = database
			if role, _, err := sql.FindRole(t.Context(), admin, login, mark); err != nil || role.CanLogIn != works {
				t.Errorf("for %s, with the answer %q: got %+v, %v", database, message, role, err)
			}
		}
	}
	if role, _, err := sql.FindRole(t.Context(), admin, loginAt(refusingPooler(t, "no such user"), name, "any"), mark); err == nil {
		t.Errorf("the pooler checked no password, and the role is said to be %+v", role)
	}
}
