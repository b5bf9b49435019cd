//go:build unix

package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

// The script stands in for the official image's entry point and for
// testcontainers' PostgreSQL module, which turns fsync off.
var postgresProgram = &program{
	name:          "PostgreSQL",
	image:         "postgres:17",
	debianPackage: "postgresql",
	script: `set -e
for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
if [ ! -d "$DIR/data" ]; then
	echo "$PASSWORD" >"$DIR/password"
	initdb -D "$DIR/data" -U postgres --pwfile="$DIR/password" -E UTF8 --no-locale --no-sync -A password
	echo 'host all all all password' >>"$DIR/data/pg_hba.conf"
fi
exec postgres -D "$DIR/data" -h "$HOST" -p "$PORT" -k '' \
	-c fsync=on -c synchronous_commit=on -c max_connections=500`,
	stopSignal: "QUIT",
	ping: func(ctx context.Context, s *server) error {
		return execSQL(ctx, s, "SELECT 1")
	},
}

func (e *environment) newDatabase(t testing.TB) string {
	t.Helper()
	s, err := e.sharedPostgres()
	if err != nil {
		t.Fatalf("testenv: %v", err)
	}
	name := "test_" + strings.ToLower(rand.Text())
	if err := execSQL(t.Context(), s, "CREATE DATABASE "+name); err != nil {
		t.Fatalf("testenv: create a database: %v\n%s", err, s.logs())
	}
	t.Cleanup(func() {
		// FORCE, because a process that the test killed may still have a backend.
		if err := execSQL(context.Background(), s, "DROP DATABASE "+name+" WITH (FORCE)"); err != nil {
			t.Errorf("testenv: drop database %s: %v", name, err)
		}
	})
	return postgresURL(s, name)
}

func (e *environment) sharedPostgres() (*server, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.postgres == nil && e.postgresErr == nil {
		e.postgres, e.postgresErr = e.start(postgresProgram)
	}
	return e.postgres, e.postgresErr
}

func postgresURL(s *server, database string) string {
	return fmt.Sprintf("postgres://postgres:%s@%s/%s?sslmode=disable", s.password, s.addr, database)
}

func execSQL(ctx context.Context, s *server, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, postgresURL(s, "postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}
