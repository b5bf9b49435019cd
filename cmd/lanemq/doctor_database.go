package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanemq/lanemq/internal/diagnosis"
	"github.com/lanemq/lanemq/internal/sqldb"
)

// examineDatabase looks at a service's database. SQLite has no settings to
// look at: synchronous belongs to each of the service's own connections.
func examineDatabase(ctx context.Context, f *databaseFlags) []diagnosis.Finding {
	r := &diagnosis.Report{Subject: "database"}
	db, err := f.open(ctx, false)
	if err != nil {
		r.Fail("connection", err.Error(), "correct --db")
		return r.Findings
	}
	defer db.close()
	if db.pool == nil {
		r.Subject += " " + f.url
	} else {
		cfg := db.pool.Config().ConnConfig
		_, host := pgconn.NetworkAddress(cfg.Host, cfg.Port)
		r.Subject += " postgres://" + host + "/" + cfg.Database
	}
	tables, dialect, err := db.migrator(ctx, f.schema)
	if err != nil {
		r.Fail("connection", err.Error(), "see that the database is up, and check --db and --schema")
		return r.Findings
	}
	if db.pool != nil {
		examineServer(ctx, r, db.pool)
	}
	examineTables(ctx, r, tables, dialect, f.schema)
	return r.Findings
}

func examineServer(ctx context.Context, r *diagnosis.Report, pool *pgxpool.Pool) {
	var readOnly string
	if err := pool.QueryRow(ctx, "SELECT current_setting('transaction_read_only')").Scan(&readOnly); err != nil {
		r.Fail("connection", err.Error(), "see that the database is up")
		return
	}
	if readOnly != "off" {
		r.Fail("connection", "the server is read-only",
			"name the primary, or with several hosts add target_session_attrs=read-write; and see that default_transaction_read_only is off")
		return
	}
	r.Pass("connection", "a writable server")

	var d diagnosis.Durability
	rows, _ := pool.Query(ctx, diagnosis.DurabilitySQL) // rows has the error
	defer rows.Close()
	for rows.Next() {
		d.Add(rows.RawValues())
	}
	if err := rows.Err(); err != nil {
		r.Fail("settings", err.Error(), "let the role read pg_stat_replication and pg_replication_slots")
		return
	}
	const atRisk = "committed transactions"
	d.JudgeSettings(r, atRisk)
	d.JudgeStandbys(r, atRisk)
}

// examineTables takes a part without tables for one that the service does not use.
func examineTables(ctx context.Context, r *diagnosis.Report, db migrator, dialect, schema string) {
	var current, absent []string
	for _, p := range parts {
		scripts, err := p.migrations(dialect, schema)
		var version int
		if err == nil {
			version, err = db.Version(ctx, sqldb.Plan{Package: p.format, Scripts: scripts})
		}
		switch {
		case err != nil:
			r.Fail("tables", err.Error(), "use a lanemq that is as new as the tables, and a role that may read them")
		case version == 0:
			absent = append(absent, p.name)
		case version < len(scripts):
			r.Warn("tables", fmt.Sprintf("%s: at version %d of %d", p.name, version, len(scripts)), "run lanemq migrate --only "+p.name)
		default:
			current = append(current, p.name)
		}
	}
	switch {
	case len(absent) == len(parts):
		r.Warn("tables", fmt.Sprintf("the schema %q has none", schema), "check --db and --schema, or run lanemq migrate")
	case len(current) > 0:
		r.Pass("tables", "current: "+strings.Join(current, ", ")+"; not made: "+someOf(absent))
	}
}
