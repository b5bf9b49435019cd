package txn

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/sqldb"
)

const defaultAttempts = 10

var conflictBackoff = backoff.Policy{Min: 2 * time.Millisecond, Max: 250 * time.Millisecond}

// Option changes how [Run] runs one transaction.
type Option func(*options)

type options struct {
	isolation sql.IsolationLevel
	attempts  int
}

// Isolation sets the isolation level, for pgx too. Default: the database's.
// SQLite is always serializable.
func Isolation(level sql.IsolationLevel) Option {
	return func(o *options) { o.isolation = level }
}

// Attempts sets how many times in all a transaction is run while it ends in a
// serialization failure, a deadlock or SQLITE_BUSY, or meets an undecided half
// with one of its dedup IDs, a topic that has been deleted, or another broker
// at the same address. Default: 10.
func Attempts(n int) Option {
	return func(o *options) { o.attempts = n }
}

// Run runs fn in a transaction and commits it. The messages that fn adds to
// out are delivered if and only if the database commits. A transaction without
// messages writes no marker and does not need the broker.
//
// An error from fn rolls the transaction back; so does a panic, which goes on.
// fn must leave the commit and the rollback to Run. It is called again after a
// conflict (see [Attempts]), so it should have no effect outside tx and out.
// On SQLite it must return at a statement's first error, because the transaction
// may be gone, and later statements would then commit on their own.
//
// ctx can end the transaction until its commit begins. An error matches
// [ErrRolledBack] or [ErrCommitUnknown].
func Run[T any](ctx context.Context, p *Producer[T], fn func(ctx context.Context, tx T, out *Messages) error, opts ...Option) error {
	o := options{attempts: defaultAttempts}
	for _, opt := range opts {
		opt(&o)
	}
	if o.attempts < 1 {
		return rolledBack(invalidf("Attempts is %d; it must be at least 1", o.attempts))
	}
	if err := sqldb.CheckIsolation(o.isolation); err != nil {
		return rolledBack(public(err))
	}
	for attempt := 1; ; attempt++ {
		if p.isClosed() {
			return rolledBack(lanemq.ErrClosed)
		}
		tx, err := p.db.Begin(ctx, o.isolation)
		if err != nil {
			return rolledBack(fmt.Errorf("beginning: %w", err))
		}
		err = p.run(ctx, tx, fn)
		if !worthRetry(err) || attempt == o.attempts || !conflictBackoff.Wait(ctx, attempt) {
			return err
		}
	}
}

// Join is [Run] for a transaction that the caller has begun in the producer's
// database. It ends that transaction, with a commit or a rollback, and so
// cannot retry it. A savepoint, as from pgx.Tx.Begin, cannot send messages.
func Join[T any](ctx context.Context, p *Producer[T], tx T, fn func(ctx context.Context, tx T, out *Messages) error) error {
	joined, err := p.db.Join(tx)
	if err != nil {
		return rolledBack(public(err))
	}
	return p.run(ctx, joined, fn)
}

// run ends tx, whatever happens.
func (p *Producer[T]) run(ctx context.Context, tx *sqldb.Tx[T], fn func(context.Context, T, *Messages) error) error {
	defer tx.Rollback(ctx)
	if fn == nil {
		return rolledBack(invalidf("the function is nil"))
	}
	messages, err := collect(ctx, tx.User, fn)
	err = cmp.Or(p.db.Notice(err), ctx.Err())
	// Also after an error, which may have come later than the one that lost the transaction.
	if lost := tx.CheckIntact(ctx); lost != nil {
		return endedEarly(errors.Join(lost, err))
	}
	if err != nil {
		return beforeCommit(err)
	}
	if len(messages) == 0 {
		return commit(ctx, tx)
	}
	return p.send(ctx, tx, messages)
}

func collect[T any](ctx context.Context, tx T, fn func(context.Context, T, *Messages) error) (messages []lanemq.Message, err error) {
	out := &Messages{}
	defer func() {
		var refusal error
		if messages, refusal = out.seal(); err == nil {
			err = refusal
		}
	}()
	return nil, fn(context.WithValue(ctx, messagesKey{}, out), tx, out)
}

// send commits tx together with its messages.
func (p *Producer[T]) send(ctx context.Context, tx *sqldb.Tx[T], messages []lanemq.Message) error {
	if !p.startSending() {
		return rolledBack(lanemq.ErrClosed)
	}
	defer p.sending.Done()

	halves, err := p.halves.NewTransaction(ctx, messages...)
	if err != nil {
		return rolledBack(err)
	}
	halves.Database = p.markers.database
	broker, err := p.identity.recent(ctx)
	if err != nil {
		return rolledBack(err)
	}
	// The marker comes first, so that a check-back can never find a half whose
	// transaction is open and has no marker to wait for.
	if err := p.markers.insert(ctx, tx, halves, broker); err != nil {
		return beforeCommit(fmt.Errorf("inserting the marker: %w", err))
	}

	verdict := lanemq.VerdictRollback
	defer func() {
		tx.Rollback(ctx) // A decision may have to wait, and must hold no row locks.
		p.decide(trace.SpanContextFromContext(ctx), halves, verdict)
	}()
	if err := p.halves.Prepare(ctx, halves); errors.Is(err, lanemq.ErrNotFound) {
		return rolledBack(fmt.Errorf("%w: %w", errTopicGone, err))
	} else if err != nil {
		return rolledBack(fmt.Errorf("preparing the messages: %w", err))
	}
	if err := p.identity.confirm(ctx, broker); err != nil {
		return rolledBack(err)
	}
	if hook := p.cfg.AfterPrepare; hook != nil {
		if err := hook(ctx, halves.ID); err != nil {
			return rolledBack(err)
		}
	}

	verdict = lanemq.VerdictUnknown
	err = commit(ctx, tx)
	switch {
	case errors.Is(err, ErrRolledBack):
		verdict = lanemq.VerdictRollback
	case err == nil && (p.cfg.AfterCommit == nil || p.cfg.AfterCommit(ctx, halves.ID) == nil):
		verdict = lanemq.VerdictCommit
	}
	return err
}

func commit[T any](ctx context.Context, tx *sqldb.Tx[T]) error {
	err := tx.Commit(ctx)
	switch {
	case err == nil:
		return nil
	case sqldb.CommitRefused(err):
		return rolledBack(fmt.Errorf("committing: %w", err))
	}
	return &failure{ErrCommitUnknown, err}
}

// beforeCommit classifies a statement's error. Whoever has ended the
// transaction early may have committed it.
func beforeCommit(err error) error {
	if sqldb.IsEnded(err) {
		return endedEarly(err)
	}
	return rolledBack(err)
}

func endedEarly(cause error) error {
	return &failure{ErrCommitUnknown, fmt.Errorf("the transaction was ended outside package txn, and no message was sent: %w", cause)}
}
