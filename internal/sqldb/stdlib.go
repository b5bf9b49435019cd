package sqldb

import (
	"context"
	"database/sql"
	"fmt"
)

// OpenSQL returns a schema of the database behind db, which must be
// PostgreSQL or SQLite. It makes no tables.
func OpenSQL(ctx context.Context, db *sql.DB, schema string) (*DB[*sql.Tx], error) {
	if db == nil {
		return nil, invalidf("the database is nil")
	}
	return open(ctx, sqlDriver{sqlQuerier{db}, db}, schema)
}

type sqlQuerier struct {
	q interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
}

func (s sqlQuerier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := s.q.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s sqlQuerier) Query(ctx context.Context, each func(Row) error, query string, args ...any) error {
	rows, err := s.q.QueryContext(ctx, query, args...)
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

type sqlDriver struct {
	sqlQuerier
	db *sql.DB
}

// begin gives the transaction a context of its own, because database/sql would
// let the caller's cancel the commit.
func (d sqlDriver) begin(ctx context.Context, level sql.IsolationLevel) (*sql.Tx, session, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	own, abort := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, abort)
	tx, err := d.db.BeginTx(own, &sql.TxOptions{Isolation: level})
	if !detach() {
		err = ctx.Err()
	}
	if err != nil {
		abort() // rolls tx back, if there is one
		return nil, nil, err
	}
	return tx, sqlSession{sqlQuerier{tx}, tx, abort}, nil
}

func (sqlDriver) join(tx *sql.Tx) session {
	if tx == nil {
		return nil
	}
	return sqlSession{sqlQuerier{tx}, tx, func() {}}
}

func (d sqlDriver) maxConns() int  { return d.db.Stats().MaxOpenConnections }
func (sqlDriver) reset()           {}
func (d sqlDriver) String() string { return fmt.Sprintf("the driver %T", d.db.Driver()) }

type sqlSession struct {
	sqlQuerier
	tx *sql.Tx
	// abort cancels the transaction's context, if that is not the user's.
	abort context.CancelFunc
}

func (s sqlSession) commit(ctx context.Context) error { return s.end(ctx, s.tx.Commit) }
func (s sqlSession) rollback(ctx context.Context)     { _ = s.end(ctx, s.tx.Rollback) }

func (s sqlSession) end(ctx context.Context, how func() error) error {
	defer s.abort()
	defer context.AfterFunc(ctx, s.abort)()
	return how()
}
