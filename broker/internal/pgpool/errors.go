package pgpool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// SQLSTATE codes.
const (
	readOnlyTransaction = "25006"
	undefinedTable      = "42P01"
	lockNotAvailable    = "55P03"
	dataCorrupted       = "XX001"
	indexCorrupted      = "XX002"
)

var (
	errReadOnly = errors.New("the server is read-only")
	errStale    = errors.New("the server is a former primary: another has been promoted since")
)

// warningError is a statement that succeeded with a warning.
type warningError struct{ *pgconn.Notice }

func (e *warningError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the outcome is unknown, because PostgreSQL warns: %s. %s", e.Message, e.Detail))
}

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

func (p *Pool) classify(err error) error {
	if state := sqlState(err); p.options.ErrCorrupt != nil && (state == dataCorrupted || state == indexCorrupted) {
		return fmt.Errorf("%w: %w", p.options.ErrCorrupt, err)
	}
	return err
}

// IsMissingTable reports whether a statement named a table that is not there.
func IsMissingTable(err error) bool { return sqlState(err) == undefinedTable }

// MayPass reports whether trying again can help. err may join those of several
// hosts, and then one that refuses us outweighs any that is down.
func MayPass(err error) bool {
	return !anyCause(err, isRefusal) && anyCause(err, func(cause error) bool {
		switch cause.(type) { //nolint:errorlint // anyCause does the unwrapping.
		case *pgconn.PgError, *warningError, net.Error:
			return true
		}
		return slices.Contains([]error{errReadOnly, errStale, io.EOF, io.ErrUnexpectedEOF, context.Canceled, pgconn.ErrConnClosed}, cause)
	})
}

func isRefusal(cause error) bool {
	e, ok := cause.(*pgconn.PgError) //nolint:errorlint // anyCause does the unwrapping.
	// The classes are connection, rollback, resources and operator intervention.
	return ok && !slices.ContainsFunc([]string{"08", "40", "53", "57", readOnlyTransaction, lockNotAvailable}, func(passing string) bool {
		return strings.HasPrefix(e.Code, passing)
	})
}

// anyCause looks at all of err's tree, where errors.As stops at its first find.
func anyCause(err error, match func(error) bool) bool {
	if err == nil {
		return false
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(joined.Unwrap(), func(cause error) bool { return anyCause(cause, match) })
	}
	return match(err) || anyCause(errors.Unwrap(err), match)
}
