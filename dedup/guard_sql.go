package dedup

import (
	"cmp"
	"context"
	"database/sql"
	"regexp"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanemq/lanemq/internal/sqldb"
)

var secondsPattern = regexp.MustCompile(`make_interval\(secs => (\$\d)\)`)

// portable derives SQLite's statement, where times are numbers of seconds.
func portable(postgres string) sqldb.Statement {
	sqlite := strings.NewReplacer("now()", "unixepoch('subsec')", "greatest(", "max(").Replace(postgres)
	return sqldb.Statement{Postgres: postgres, SQLite: secondsPattern.ReplaceAllString(sqlite, "$1")}
}

var (
	// It returns no row if the entry is busy. A done entry is written again, for
	// the same reason as in the inbox.
	claimEntry = portable(`INSERT INTO {dedup_guard} AS entry (id, owner, expires_at)
		VALUES ($1, $2, now() + make_interval(secs => $3))
		ON CONFLICT (id) DO UPDATE SET
			owner = CASE WHEN entry.done AND entry.expires_at >= now() THEN entry.owner ELSE excluded.owner END,
			result = CASE WHEN entry.done AND entry.expires_at >= now() THEN entry.result END,
			done = entry.done AND entry.expires_at >= now(),
			expires_at = greatest(entry.expires_at, CASE WHEN entry.done AND entry.expires_at >= now()
				THEN now() + make_interval(secs => $4) ELSE excluded.expires_at END)
		WHERE entry.done OR entry.expires_at < now() OR entry.owner = excluded.owner
		RETURNING done, result`)
	renewEntry = portable(`UPDATE {dedup_guard} SET expires_at = greatest(expires_at, now() + make_interval(secs => $3))
		WHERE id = $1 AND owner = $2 AND NOT done AND expires_at >= now() RETURNING true`)
	completeEntry = portable(`INSERT INTO {dedup_guard} AS entry (id, owner, expires_at, done, result)
		VALUES ($1, $2, now() + make_interval(secs => $3), true, $4)
		ON CONFLICT (id) DO UPDATE
		SET owner = excluded.owner, expires_at = excluded.expires_at, done = true, result = excluded.result
		WHERE entry.owner = excluded.owner OR entry.expires_at < now() RETURNING true`)
	releaseEntry = portable(`DELETE FROM {dedup_guard} WHERE id = $1 AND owner = $2 AND NOT done RETURNING true`)
)

// NewPgxGuard returns a guard on a pgx pool, and migrates its table. ctx bounds
// only this call.
func NewPgxGuard(ctx context.Context, pool *pgxpool.Pool, cfg GuardConfig) (*Guard, error) {
	db, err := sqldb.OpenPgx(ctx, pool, cfg.Schema)
	if err != nil {
		return nil, wrap(err)
	}
	return newSQLGuard(ctx, db, cfg)
}

// NewSQLGuard is [NewPgxGuard] for database/sql, on PostgreSQL or SQLite.
func NewSQLGuard(ctx context.Context, db *sql.DB, cfg GuardConfig) (*Guard, error) {
	opened, err := sqldb.OpenSQL(ctx, db, cfg.Schema)
	if err != nil {
		return nil, wrap(err)
	}
	return newSQLGuard(ctx, opened, cfg)
}

func newSQLGuard[T any](ctx context.Context, db *sqldb.DB[T], cfg GuardConfig) (*Guard, error) {
	g, err := NewGuard(&sqlStore[T]{
		db:       db,
		claimSQL: db.SQL(claimEntry), renewSQL: db.SQL(renewEntry),
		completeSQL: db.SQL(completeEntry), releaseSQL: db.SQL(releaseEntry),
	}, cfg)
	if err != nil {
		return nil, err
	}
	if err := db.Migrate(ctx, guardMigrations, g.cfg.SkipMigrations); err != nil {
		return nil, wrap(err)
	}
	if err := db.WarnIfNotDurable(ctx, g.cfg.Logger); err != nil {
		return nil, wrap(err)
	}
	cleaning, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		cleaner[T]{"guard", db, deleteExpiredClaims, g.cfg.CleanInterval, g.cfg.Logger}.run(cleaning)
	})
	g.stopCleaning = func() {
		stop()
		running.Wait()
	}
	return g, nil
}

// sqlStore makes each call one statement, which on PostgreSQL commits by itself.
// In a transaction, a worker that froze before its commit would keep the row
// locked, and nobody could take its claim over.
type sqlStore[T any] struct {
	db *sqldb.DB[T]

	claimSQL, renewSQL, completeSQL, releaseSQL string
}

func (s *sqlStore[T]) Claim(ctx context.Context, c Claim) (ClaimState, []byte, error) {
	var done bool
	var result []byte
	changed, err := s.change(ctx, sqldb.Into(&done, &result), s.claimSQL, c.Key, c.Owner, c.Lease.Seconds(), c.Keep.Seconds())
	switch {
	case err != nil || !changed:
		return ClaimBusy, nil, err
	case done:
		return ClaimDone, result, nil
	}
	return ClaimGranted, nil, nil
}

func (s *sqlStore[T]) Renew(ctx context.Context, c Claim) (bool, error) {
	return s.change(ctx, ignoreRow, s.renewSQL, c.Key, c.Owner, c.Lease.Seconds())
}

func (s *sqlStore[T]) Complete(ctx context.Context, c Claim, result []byte) (bool, error) {
	return s.change(ctx, ignoreRow, s.completeSQL, c.Key, c.Owner, c.Keep.Seconds(), result)
}

func (s *sqlStore[T]) Release(ctx context.Context, c Claim) error {
	_, err := s.change(ctx, ignoreRow, s.releaseSQL, c.Key, c.Owner)
	return err
}

func ignoreRow(sqldb.Row) error { return nil }

// change runs a statement that returns the row it changes. It repeats one that
// lost to another, as it can where the default is stricter than READ COMMITTED.
func (s *sqlStore[T]) change(ctx context.Context, read func(sqldb.Row) error, query string, args ...any) (bool, error) {
	for failures := 1; ; failures++ {
		changed := false
		err := s.commit(ctx, func(row sqldb.Row) error {
			changed = true
			return read(row)
		}, query, args...)
		if !sqldb.IsConflict(err) || !storeBackoff.Wait(ctx, failures) {
			// A cancelled commit succeeds without waiting for the standby.
			err = cmp.Or(err, ctx.Err())
			return changed && err == nil, err
		}
	}
}

// commit runs a statement once. SQLite returns the row first and may then fail
// to commit, and outside a transaction Query would try again unseen.
func (s *sqlStore[T]) commit(ctx context.Context, read func(sqldb.Row) error, query string, args ...any) error {
	if s.db.Dialect == sqldb.SQLite {
		return s.db.Write(ctx, func(tx sqldb.Querier) error { return tx.Query(ctx, read, query, args...) })
	}
	return s.db.Notice(s.db.Query(ctx, read, query, args...))
}
