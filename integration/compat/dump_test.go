package compat

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

// rowsFollow parts a dump's migrations from its rows.
const rowsFollow = "\n-- The rows.\n"

// querier is a database, or a transaction that sees it as it was.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// texts runs a query for one column.
func texts(t *testing.T, q querier, query string, args ...any) (all []string) {
	t.Helper()
	rows, err := q.QueryContext(t.Context(), query, args...)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var text string
		require.NoError(t, rows.Scan(&text))
		all = append(all, text)
	}
	require.NoError(t, rows.Err())
	return all
}

// dumpRows returns plain SQL that gives a schema's tables their present rows.
// pg_dump's output is for its own version and later, and needs psql. The tables
// that earlier names are read through that.
func dumpRows(t *testing.T, db *sqltest.Database, schema string, earlier map[string]querier) string {
	t.Helper()
	tablesSQL := `SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname = $1 ORDER BY 1`
	columnsSQL := `SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`
	literal, overriding := "quote_nullable(%s::text)", " OVERRIDING SYSTEM VALUE"
	if db.Dialect() == sqldb.SQLite {
		tablesSQL = `SELECT name FROM sqlite_master WHERE type = 'table' AND (name LIKE ?1 || '%' OR name = 'sqlite_sequence') ORDER BY 1`
		columnsSQL = `SELECT name FROM pragma_table_info(?1) ORDER BY cid`
		literal, overriding = "quote(%s)", ""
	}
	var dump strings.Builder
	for _, table := range texts(t, db.SQL, tablesSQL, schema) {
		columns := texts(t, db.SQL, columnsSQL, table)
		var literals []string
		for _, column := range columns {
			literals = append(literals, fmt.Sprintf(literal, column))
		}
		source, ok := earlier[table]
		if !ok {
			source = db.SQL
		}
		fmt.Fprintf(&dump, "DELETE FROM %s;\n", table) // A migration may have put rows there.
		if rows := texts(t, source, "SELECT "+strings.Join(literals, " || ',' || ")+" FROM "+table+" ORDER BY 1"); len(rows) > 0 {
			fmt.Fprintf(&dump, "INSERT INTO %s (%s)%s VALUES\n(%s);\n", table, strings.Join(columns, ", "), overriding, strings.Join(rows, "),\n("))
		}
	}
	if db.Dialect() == sqldb.Postgres {
		dump.WriteString(strings.Join(texts(t, db.SQL, `SELECT format(E'SELECT setval(%L, %s);\n', schemaname || '.' || sequencename, last_value)
			FROM pg_sequences WHERE schemaname = $1 AND last_value IS NOT NULL ORDER BY 1`, schema), ""))
	}
	return dump.String()
}
