package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSQLiteSyncsEveryCommit(t *testing.T) {
	db := openSQLiteFile(filepath.Join(t.TempDir(), "test.db"))
	defer db.Close()
	const full = "2"
	for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": full} {
		var got string
		require.NoError(t, db.QueryRowContext(t.Context(), "PRAGMA "+pragma).Scan(&got))
		require.Equal(t, want, got, pragma)
	}
}

func TestAStatementIsNotReusedWhileItsRowsAreOpen(t *testing.T) {
	db := openSQLiteFile(filepath.Join(t.TempDir(), "test.db"))
	defer db.Close()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer tx.Rollback()

	const query = `SELECT $1 UNION ALL SELECT $1 + 1`
	rows, err := tx.QueryContext(t.Context(), query, 1)
	require.NoError(t, err)
	defer rows.Close()
	var got []int
	for rows.Next() {
		var outer, inner int
		require.NoError(t, rows.Scan(&outer))
		require.NoError(t, tx.QueryRowContext(t.Context(), query, 10*outer).Scan(&inner))
		got = append(got, outer, inner)
	}
	require.NoError(t, rows.Err())
	require.Equal(t, []int{1, 10, 2, 20}, got)
}
