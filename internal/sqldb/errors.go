package sqldb

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// InvalidError is a setting or an argument that breaks a rule.
type InvalidError string

func (e InvalidError) Error() string { return string(e) }

func invalidf(format string, args ...any) error { return InvalidError(fmt.Sprintf(format, args...)) }

var errLost = errors.New("SQLite rolled the transaction back when a statement failed or was interrupted, " +
	"so any later statements may have committed on their own")

// sqlState is empty unless err is PostgreSQL's. pgx and lib/pq both have the method.
func sqlState(err error) string {
	var e interface{ SQLState() string }
	if errors.As(err, &e) {
		return e.SQLState()
	}
	return ""
}

// sqliteSays goes by SQLite's own words, because its drivers share no error type.
func sqliteSays(err error, words string) bool {
	return err != nil && sqlState(err) == "" && strings.Contains(err.Error(), words)
}

func isBusy(err error) bool { return sqliteSays(err, "database is locked") }

// IsConflict reports whether a transaction lost to another, and may succeed if
// it is run again: a serialization failure, a deadlock or SQLITE_BUSY.
func IsConflict(err error) bool {
	state := sqlState(err)
	return state == "40001" || state == "40P01" || isBusy(err)
}

// IsLockTimeout reports whether PostgreSQL's lock_timeout ended a wait.
func IsLockTimeout(err error) bool { return sqlState(err) == "55P03" }

// IsEnded reports whether the transaction had been committed or rolled back already.
func IsEnded(err error) bool {
	return errors.Is(err, pgx.ErrTxClosed) || errors.Is(err, sql.ErrTxDone)
}

// CommitRefused reports whether an error from [Tx.Commit] proves that the
// transaction did not commit. It knows a short list: a server that shuts down,
// or a pooler that loses it, sends an error too, perhaps after the commit.
func CommitRefused(err error) bool {
	state := sqlState(err)
	switch state[:min(len(state), 2)] {
	case "22", "23", "P0": // from deferred constraints and triggers
		return true
	}
	return IsConflict(err) || errors.Is(err, pgx.ErrTxCommitRollback) || sqliteSays(err, "constraint failed")
}
