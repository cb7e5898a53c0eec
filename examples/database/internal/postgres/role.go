package postgres

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Role is what the operator keeps true of a role. Other attributes and grants are left to others.
type Role struct {
	// CanLogIn means that it has LOGIN, and that the server does not refuse its password.
	CanLogIn bool
	// Granted means that the admin has its rights, as any but a superuser needs to manage its database.
	Granted bool
}

// FindRole returns the role and its comment, or nil. Only a superuser can read passwords, so it
// tries the login, unless the comment is not the mark and the role is therefore a stranger's.
func FindRole(ctx context.Context, admin, login Login, mark string) (*Role, string, error) {
	var role Role
	var comment string
	if CheckName(login.Database) != nil { // the database's own dependent reports that
		login.Database = admin.Database
	}
	// A pooler does not answer for a database that is missing or closed, so the admin's stands in for that.
	err := admin.administer(ctx, login.Username, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `
			SELECT rolcanlogin, pg_has_role(oid, 'USAGE'), coalesce(shobj_description(oid, 'pg_authid'), ''),
				coalesce((SELECT datname::text FROM pg_database WHERE datname::text = $2 AND datallowconn), $3)
			FROM pg_roles WHERE rolname = $1`, login.Username, login.Database, admin.Database,
		).Scan(&role.CanLogIn, &role.Granted, &comment, &login.Database)
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	if role.CanLogIn = role.CanLogIn && comment == mark; role.CanLogIn {
		if role.CanLogIn, err = passwordWorks(ctx, login); err != nil {
			return nil, "", err
		}
	}
	return &role, comment, nil
}

// passwordWorks needs no right to the database, since the server checks the password first.
func passwordWorks(ctx context.Context, login Login) (bool, error) {
	// PgBouncer has one code for all its refusals.
	const invalidPassword, fromPooler = "28P01", "08P01"
	err := login.session(ctx, func(*pgx.Conn) error { return nil })
	answer, answered := errors.AsType[*pgconn.PgError](err)
	switch {
	case !answered:
		return err == nil, err
	case answer.Code != fromPooler:
		return answer.Code != invalidPassword, nil
	case strings.Contains(answer.Message, "authentication failed"):
		return false, nil
	case strings.Contains(answer.Message, "permission denied"), strings.Contains(answer.Message, "too many connections"):
		return true, nil // the server's own words, which it says after the password
	}
	return false, err
}

// CreateRole creates the login's role and marks it, in one transaction.
func CreateRole(ctx context.Context, admin, login Login, mark string) error {
	role := identifier(login.Username)
	return setRole(ctx, admin, login, "CREATE ROLE "+role, "COMMENT ON ROLE "+role+" IS "+literal(mark))
}

// UpdateRole makes all of [Role] true.
func UpdateRole(ctx context.Context, admin, login Login) error { return setRole(ctx, admin, login) }

func setRole(ctx context.Context, admin, login Login, first ...string) error {
	verifier, err := scramVerifier(login.Password)
	if err != nil {
		return err
	}
	role := identifier(login.Username)
	return admin.change(ctx, login.Username, append(first,
		"ALTER ROLE "+role+" LOGIN VALID UNTIL 'infinity' PASSWORD "+literal(verifier),
		"GRANT "+role+" TO CURRENT_USER")...)
}

// DropRole fails while the role owns anything, so that nothing goes with it.
func DropRole(ctx context.Context, admin Login, name string) error {
	return admin.change(ctx, name, "DROP ROLE IF EXISTS "+identifier(name))
}

// scramVerifier returns what the server would store for an ASCII password (RFC 5802). Sending that
// keeps the password out of the server's log.
func scramVerifier(password string) (string, error) {
	const iterations = 4096
	salt := []byte(rand.Text())
	salted, err := pbkdf2.Key(sha256.New, password, salt, iterations, sha256.Size)
	if err != nil {
		return "", err
	}
	sign := func(text string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	stored := sha256.Sum256(sign("Client Key"))
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", iterations, encode(salt), encode(stored[:]), encode(sign("Server Key"))), nil
}
