package pgpool

import (
	"context"
	"encoding/binary"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

var be = binary.BigEndian

// conn is a connection to a server that was writable when it was made.
type conn struct {
	pg *pgconn.PgConn
	// kill closes the socket under whatever is using it. Any goroutine may call it.
	kill       context.CancelFunc
	host, ip   string
	history    history
	server     Server
	generation int               // the pool's, when the connection joined it
	prepared   map[string]string // names, by SQL
	warning    *pgconn.Notice    // from the statement that is running
}

// query runs one statement: see [Pool.Query].
func (c *conn) query(ctx context.Context, each func(row [][]byte), sql string, args ...[]byte) error {
	name, ok := c.prepared[sql]
	if !ok {
		name = "s" + strconv.Itoa(len(c.prepared))
		if _, err := c.pg.Prepare(ctx, name, sql, nil); err != nil {
			return err
		}
		c.prepared[sql] = name
	}
	c.warning = nil
	formats := []int16{pgtype.BinaryFormatCode}
	result := c.pg.ExecPrepared(ctx, name, args, formats, formats)
	for each != nil && result.NextRow() {
		each(result.Values())
	}
	_, err := result.Close()
	return c.outcome(err)
}

// script runs statements that have no arguments.
func (c *conn) script(ctx context.Context, sql string) error {
	c.warning = nil
	return c.outcome(c.pg.Exec(ctx, sql).Close())
}

// notice keeps a warning. A commit whose wait for the standby is cancelled
// succeeds with only a warning, which has no code of its own and is in the
// server's language. So every warning counts, except the one that comes with
// each transaction, for weeks, as ID wraparound draws near.
func (c *conn) notice(_ *pgconn.PgConn, n *pgconn.Notice) {
	if n.SeverityUnlocalized == "WARNING" && n.Routine != "GetNewTransactionId" {
		c.warning = n
	}
}

func (c *conn) outcome(err error) error {
	switch {
	case err != nil:
		return err
	case c.warning != nil:
		return &warningError{c.warning}
	case c.pg.ParameterStatus("default_transaction_read_only") == "on":
		// That is how some failovers retire a primary, and its reads still succeed.
		return errReadOnly
	}
	return nil
}
