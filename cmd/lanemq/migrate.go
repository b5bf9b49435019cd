package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

// part is the tables of one feature.
type part struct {
	// name is for users, and format is the part's row in the table of formats.
	name, format string
	migrations   func(dialect, schema string) ([]string, error)
}

var parts = []part{
	{"txn", "txn", txn.Migrations},
	{"outbox", "outbox", outbox.Migrations},
	{"inbox", "dedup", dedup.Migrations},
	{"guard", "guard", dedup.GuardMigrations},
}

// migrator is a sqldb.DB of either driver.
type migrator interface {
	Version(context.Context, sqldb.Plan) (int, error)
	Apply(context.Context, sqldb.Plan) error
}

type migrateFlags struct {
	db      databaseFlags
	only    []string
	print   bool
	dialect string
}

func migrateCommand() *cobra.Command {
	var f migrateFlags
	cmd := &cobra.Command{
		Use:   "migrate [--db URL] [--print]",
		Short: "Make or upgrade LaneMQ's tables in your service's database",
		Long: "Make or upgrade the tables of transactions, the outbox, the inbox and the guard in your service's database,\n" +
			"or print their SQL. It is safe to run again, and from many processes at once.",
		Example: "  lanemq migrate --db postgres://shop@db/shop\n  lanemq migrate --print --only outbox > 0042_outbox.sql",
		Args:    noArguments(databaseAdvice),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("dialect") && f.db.url != "" {
				return errors.New("--dialect is for --print without --db")
			}
			err := f.run(cmd.Context(), cmd.OutOrStdout())
			if err != nil && cmd.Context().Err() != nil {
				return errInterrupted
			}
			return err
		},
	}
	f.db.register(cmd.Flags())
	cmd.Flags().StringSliceVar(&f.only, "only", []string{"txn", "outbox", "inbox", "guard"}, "the `PARTS` to migrate, with commas between them")
	cmd.Flags().BoolVar(&f.print, "print", false, "print the SQL that --db lacks, or all of it, and change nothing")
	cmd.Flags().StringVar(&f.dialect, "dialect", "postgres", "the `DIALECT` to print without --db: postgres or sqlite")
	return cmd
}

func (f *migrateFlags) run(ctx context.Context, stdout io.Writer) error {
	if len(f.only) == 0 {
		return errors.New("--only is empty; it takes txn, outbox, inbox and guard")
	}
	for i, name := range f.only {
		f.only[i] = strings.TrimSpace(name)
		if !slices.ContainsFunc(parts, func(p part) bool { return p.name == f.only[i] }) {
			return fmt.Errorf("--only has %q; it takes txn, outbox, inbox and guard", name)
		}
	}
	if f.print && f.db.url == "" {
		return f.migrate(ctx, nil, f.dialect, stdout)
	}
	db, err := f.db.open(ctx, !f.print)
	if err != nil {
		return err
	}
	defer db.close()
	m, dialect, err := db.migrator(ctx, f.db.schema)
	if err != nil {
		return err
	}
	return f.migrate(ctx, m, dialect, stdout)
}

func (d database) migrator(ctx context.Context, schema string) (m migrator, dialect string, err error) {
	if d.pool != nil {
		m, err = sqldb.OpenPgx(ctx, d.pool, schema)
		return m, string(sqldb.Postgres), err
	}
	m, err = sqldb.OpenSQL(ctx, d.sqlite, schema)
	return m, string(sqldb.SQLite), err
}

// migrate has no database if it only prints.
func (f *migrateFlags) migrate(ctx context.Context, db migrator, dialect string, stdout io.Writer) error {
	for _, p := range parts {
		if !slices.Contains(f.only, p.name) {
			continue
		}
		scripts, err := p.migrations(dialect, f.db.schema)
		plan, version := sqldb.Plan{Package: p.format, Scripts: scripts}, 0
		if err == nil && db != nil {
			version, err = db.Version(ctx, plan)
		}
		var text strings.Builder
		switch {
		case err != nil:
		case f.print:
			for ; version < len(scripts); version++ {
				fmt.Fprintf(&text, "-- LaneMQ %s, version %d\n%s\n", p.name, version+1, scripts[version])
			}
		case version == len(scripts):
			fmt.Fprintf(&text, "%s: at version %d already\n", p.name, version)
		default:
			err = db.Apply(ctx, plan)
			fmt.Fprintf(&text, "%s: migrated from version %d to %d\n", p.name, version, len(scripts))
		}
		if err == nil {
			_, err = io.WriteString(stdout, text.String())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
