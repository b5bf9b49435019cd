package pgpool

import (
	"context"
	"errors"
	"fmt"

	"github.com/lanemq/lanemq/internal/diagnosis"
)

// Examine reports whether the pool reaches a writable server.
func (p *Pool) Examine(ctx context.Context, r *diagnosis.Report) bool {
	err := p.Query(ctx, 0, nil, "SELECT 1")
	switch {
	case err == nil:
		r.Pass("connection", "a writable server")
	case errors.Is(err, errReadOnly):
		r.Fail("connection", err.Error(), "name the primary in the URL, and see that default_transaction_read_only is off")
	case MayPass(err):
		r.Fail("connection", err.Error(), "start PostgreSQL, or correct the URL's hosts and ports")
	default:
		r.Fail("connection", err.Error(), "check the URL's user, password, database and sslmode, and the server's pg_hba.conf")
	}
	return err == nil
}

// ExamineTables reports what [Pool.Migrate] would find.
func (p *Pool) ExamineTables(ctx context.Context, r *diagnosis.Report, m Migrations) {
	var version uint32
	err := p.with(ctx, 0, callTimeout, func(ctx context.Context, db *conn) (err error) {
		version, err = p.config.version(ctx, db, m)
		return err
	})
	switch {
	case version > m.Format:
		r.Fail("tables", err.Error(), "upgrade lanemq")
	case err != nil:
		r.Fail("tables", err.Error(), "give the role the rights to the schema and its tables")
	case version == 0:
		r.Warn("tables", fmt.Sprintf("the schema %q has none", p.config.schema),
			"if a node has run here before, check the URL and the schema; otherwise the first node makes them")
	case version < m.Format:
		r.Warn("tables", fmt.Sprintf("format %d of %d", version, m.Format), "start a node of this version, which migrates them")
	default:
		r.Pass("tables", fmt.Sprintf("format %d, which is current", version))
	}
}
