//go:build postgres

package test

import (
	"net"
	"testing"

	sql "github.com/espalier/espalier/examples/database/internal/postgres"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/postgres"
)

func TestOnlyAnAnswerSettlesWhetherAPasswordWorks(t *testing.T) {
	t.Parallel()
	needServer(t)
	loginAt := func(address, username, password string) sql.Login {
		host, port, err := net.SplitHostPort(address)
		harness.Must(t, err)
		return sql.Login{Host: host, Port: port, SSLMode: "disable", Username: username, Password: password, Database: "postgres"}
	}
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
