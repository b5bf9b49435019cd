package sqldb

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
)

// Tx is an open transaction. End it with Commit or Rollback.
type Tx[T any] struct {
	// User is the transaction as the user's code sees it.
	User T

	db      *DB[T]
	session session
	joined  bool
}

// Begin starts a transaction that will write. ctx bounds only the start.
//
// On SQLite it waits for the write lock at once. A transaction that reads
// first fails with SQLITE_BUSY, without any wait, if another writes meanwhile.
func (db *DB[T]) Begin(ctx context.Context, level sql.IsolationLevel) (*Tx[T], error) {
	if db.Dialect != SQLite {
		return db.begin(ctx, level)
	}
	var tx *Tx[T]
	err := whileBusy(ctx, func() (err error) {
		if tx, err = db.begin(ctx, level); err != nil {
			return err
		}
		if _, err = tx.Exec(ctx, db.writeLock); err != nil {
			tx.Rollback(ctx)
			tx = nil
		}
		return err
	})
	return tx, err
}

func (db *DB[T]) begin(ctx context.Context, level sql.IsolationLevel) (*Tx[T], error) {
	if db.Dialect == SQLite {
		level = sql.LevelDefault // always serializable
	}
	user, s, err := db.driver.begin(ctx, level)
	if err != nil {
		return nil, err
	}
	return &Tx[T]{User: user, db: db, session: s}, nil
}

// Join wraps a transaction that the user has begun.
func (db *DB[T]) Join(user T) (*Tx[T], error) {
	s := db.driver.join(user)
	if s == nil {
		return nil, invalidf("the transaction is nil")
	}
	return &Tx[T]{User: user, db: db, session: s, joined: true}, nil
}

// Write commits work under READ COMMITTED, whatever the database's default.
func (db *DB[T]) Write(ctx context.Context, work func(Querier) error) error {
	tx, err := db.Begin(ctx, sql.LevelReadCommitted)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// Exec implements [Querier].
func (tx *Tx[T]) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	rows, err := tx.session.Exec(ctx, query, args...)
	return rows, tx.db.Notice(err)
}

// Query implements [Querier].
func (tx *Tx[T]) Query(ctx context.Context, each func(Row) error, query string, args ...any) error {
	return tx.db.Notice(tx.session.Query(ctx, each, query, args...))
}

// Notice returns err, and resets the pool if err shows a server that has
// become a standby: pgx looks for the primary only when it connects.
func (db *DB[T]) Notice(err error) error {
	if err != nil && sqlState(err) == "25006" {
		db.driver.reset()
	}
	return err
}

// MayBeSavepoint reports whether Commit might only release a savepoint, as it
// does for what pgx.Tx.Begin returns.
func (tx *Tx[T]) MayBeSavepoint() bool {
	_, nests := any(tx.User).(pgx.Tx)
	return nests && tx.joined
}

// CheckIntact fails if SQLite has rolled the transaction back by itself, as it
// does after some errors. Each later statement would then commit on its own.
// PostgreSQL refuses them. It answers even if ctx has ended, since that is what
// interrupts a statement.
func (tx *Tx[T]) CheckIntact(ctx context.Context) error {
	if tx.db.Dialect != SQLite {
		return nil
	}
	_, err := tx.Exec(context.WithoutCancel(ctx), "BEGIN") // takes no lock, so cannot wait
	switch {
	case err == nil:
		return errLost
	case sqliteSays(err, "within a transaction"):
		return nil
	}
	return err
}

// Commit commits, even if ctx is cancelled, unless the user has begun a *sql.Tx
// with it. After an error the outcome is unknown, unless [CommitRefused] says otherwise.
func (tx *Tx[T]) Commit(ctx context.Context) error {
	own, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	if err := tx.session.commit(own); err != nil {
		return err
	}
	// A driver may answer a context's end with a cancel request. That ends the
	// wait for the standby, and the commit then succeeds without it.
	if _, isSQL := tx.session.(sqlSession); isSQL && tx.joined && tx.db.Dialect == Postgres {
		return ctx.Err() // It commits under the context of its begin, which should be this one.
	}
	return own.Err()
}

// Rollback ends the transaction unless it has ended. It needs no result: a
// driver closes a connection on which it fails.
func (tx *Tx[T]) Rollback(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
	defer cancel()
	tx.session.rollback(ctx)
}

// CheckIsolation refuses a level that PostgreSQL does not have.
func CheckIsolation(level sql.IsolationLevel) error {
	if _, ok := pgxLevels[level]; !ok {
		return invalidf("the isolation level %q is not supported", level)
	}
	return nil
}
