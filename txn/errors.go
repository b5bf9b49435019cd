package txn

import (
	"errors"
	"fmt"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb"
)

// Every error from [Run] and [Join] matches one of these, and also its cause.
// Nil means that the database has committed and the messages will be delivered.
var (
	// ErrRolledBack means that the database has not committed and no message
	// will be delivered. It is safe to run the transaction again.
	ErrRolledBack = errors.New("txn: rolled back")
	// ErrCommitUnknown means that the database's answer to the commit was lost.
	// The messages will be delivered if it committed, and not otherwise. Look
	// for the transaction's rows before you run it again.
	//
	// It also means that the function, or SQLite, ended the transaction early.
	// Rows may then have committed, and no message was sent.
	ErrCommitUnknown = errors.New("txn: the outcome of the commit is unknown")
)

// errTopicGone is a Prepare for a topic that has been deleted since the
// producer last used it. The next try makes it again.
var errTopicGone = errors.New("preparing the messages")

// failure is an error, and what became of the database transaction.
type failure struct {
	outcome, cause error
}

func (f *failure) Error() string   { return f.outcome.Error() + ": " + f.cause.Error() }
func (f *failure) Unwrap() []error { return []error{f.outcome, f.cause} }

func rolledBack(cause error) error { return &failure{ErrRolledBack, cause} }

// worthRetry reports whether the transaction is rolled back, for a reason that
// a second run may not meet.
func worthRetry(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && errors.Is(f.outcome, ErrRolledBack) &&
		(sqldb.IsConflict(f.cause) || errors.Is(f.cause, errBrokerChanged) || errors.Is(f.cause, errTopicGone) ||
			errors.Is(f.cause, lanemq.ErrUndecided))
}

// public gives a bad setting the identity that it has in package lanemq.
func public(err error) error {
	if invalid, ok := errors.AsType[sqldb.InvalidError](err); ok {
		return invalidf("%s", invalid)
	}
	return err
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", lanemq.ErrInvalid, fmt.Sprintf(format, args...))
}
