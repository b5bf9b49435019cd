package sqldb

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

var pgxLevels = map[sql.IsolationLevel]pgx.TxIsoLevel{
	sql.LevelDefault:         "",
	sql.LevelReadUncommitted: pgx.ReadUncommitted,
	sql.LevelReadCommitted:   pgx.ReadCommitted,
	sql.LevelRepeatableRead:  pgx.RepeatableRead,
	sql.LevelSerializable:    pgx.Serializable,
}

// OpenPgx returns a schema of the database behind pool. It makes no tables.
func OpenPgx(ctx context.Context, pool *pgxpool.Pool, schema string) (*DB[pgx.Tx], error) {
	if pool == nil {
		return nil, invalidf("the pool is nil")
	}
	return open(ctx, pgxDriver{pgxQuerier{pool}, pool}, schema)
}

type pgxQuerier struct {
	q interface {
		Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	}
}

func (p pgxQuerier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := p.q.Exec(ctx, query, args...)
	return tag.RowsAffected(), err
}

func (p pgxQuerier) Query(ctx context.Context, each func(Row) error, query string, args ...any) error {
	rows, err := p.q.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

type pgxDriver struct {
	pgxQuerier
	pool *pgxpool.Pool
}

func (d pgxDriver) begin(ctx context.Context, level sql.IsolationLevel) (pgx.Tx, session, error) {
	tx, err := d.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgxLevels[level]})
	return tx, d.join(tx), err
}

func (pgxDriver) join(tx pgx.Tx) session {
	if tx == nil {
		return nil
	}
	return pgxSession{pgxQuerier{tx}, tx}
}

func (d pgxDriver) maxConns() int { return int(d.pool.Stat().MaxConns()) }
func (d pgxDriver) reset()        { d.pool.Reset() }
func (pgxDriver) String() string  { return "pgx" }

type pgxSession struct {
	pgxQuerier
	tx pgx.Tx
}

func (s pgxSession) commit(ctx context.Context) error { return s.tx.Commit(ctx) }
func (s pgxSession) rollback(ctx context.Context)     { _ = s.tx.Rollback(ctx) }
