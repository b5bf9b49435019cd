package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/url"
	"path/filepath"

	"modernc.org/sqlite"
)

// sqliteSettings sync every commit. With less than FULL, a power cut could undo
// a transaction whose messages the broker has committed or confirmed.
const sqliteSettings = "_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"

// maxStatements bounds a connection's prepared statements. Others are prepared for each use.
const maxStatements = 64

func openSQLiteFile(path string) *sql.DB {
	escaped := (&url.URL{Path: filepath.ToSlash(path)}).EscapedPath()
	db := sql.OpenDB(sqliteConnector("file:" + escaped + "?" + sqliteSettings))
	// SQLite has one writer. This way the others queue, and do not poll its lock.
	db.SetMaxOpenConns(1)
	return db
}

// sqliteConnector is the SQLite driver, less two costs that would be a large
// part of each small transaction: compiling every statement anew, and starting
// a goroutine for each to watch its context. It is only for speed, and
// sql.Open("sqlite", ...) works as well.
type sqliteConnector string

func (sqliteConnector) Driver() driver.Driver { return &sqlite.Driver{} }

func (name sqliteConnector) Connect(context.Context) (driver.Conn, error) {
	conn, err := name.Driver().Open(string(name))
	if err != nil {
		return nil, err
	}
	return &sqliteConn{Conn: conn, idle: map[string]sqliteStmt{}}, nil
}

type sqliteStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

type sqliteConn struct {
	driver.Conn
	idle map[string]sqliteStmt // by their text
}

func (c *sqliteConn) take(query string) (sqliteStmt, error) {
	if stmt, ok := c.idle[query]; ok {
		delete(c.idle, query)
		return stmt, nil
	}
	stmt, err := c.Prepare(query)
	if err != nil {
		return nil, err
	}
	return stmt.(sqliteStmt), nil
}

func (c *sqliteConn) giveBack(query string, stmt sqliteStmt) {
	if len(c.idle) < maxStatements && c.idle[query] == nil {
		c.idle[query] = stmt
	} else {
		stmt.Close()
	}
}

func (c *sqliteConn) ExecContext(_ context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	stmt, err := c.take(query)
	if err != nil {
		return nil, err
	}
	defer c.giveBack(query, stmt)
	return stmt.ExecContext(context.Background(), args)
}

func (c *sqliteConn) QueryContext(_ context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	stmt, err := c.take(query)
	if err != nil {
		return nil, err
	}
	rows, err := stmt.QueryContext(context.Background(), args)
	if err != nil {
		c.giveBack(query, stmt)
		return nil, err
	}
	return sqliteRows{rows, func() { c.giveBack(query, stmt) }}, nil
}

func (c *sqliteConn) Close() (err error) {
	for _, stmt := range c.idle {
		err = errors.Join(err, stmt.Close())
	}
	return errors.Join(err, c.Conn.Close())
}

// sqliteRows keeps its statement from other use until it is closed.
type sqliteRows struct {
	driver.Rows
	closed func()
}

func (r sqliteRows) Close() error {
	defer r.closed()
	return r.Rows.Close()
}
