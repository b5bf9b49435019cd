package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"math/bits"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/spans"
	"github.com/lanemq/lanemq/internal/sqldb"
)

// insertSizes is how many INSERTs there are: of 1, 2, 4 and up to 32 rows. One
// for every count would crowd the driver's cache of statements.
const insertSizes = 6

// Config configures an [Outbox]. Its zero value works.
type Config struct {
	// Schema holds the tables; on SQLite it starts their names. At most 63
	// bytes. Default: "lanemq".
	Schema string
	// SkipMigrations only checks that the tables are current, for those who
	// apply [Migrations] with a tool of their own.
	SkipMigrations bool
	// Logger hears of settings that are not durable, of parked rows, and of a
	// relay's failures. Default: none.
	Logger *slog.Logger
	// TracerProvider and Propagator are those of [lanemq.Config]. With them, Add
	// writes the caller's context into each row. Default: off.
	TracerProvider trace.TracerProvider
	Propagator     propagation.TextMapPropagator
}

// Outbox is the table of messages that wait for a [Relay]. T is pgx.Tx or
// *sql.Tx. It is safe for concurrent use, and needs no closing.
type Outbox[T any] struct {
	db      *sqldb.DB[T]
	log     *slog.Logger
	inserts [insertSizes]string
	alarm   *alarm
	tracer  *spans.Tracer // nil if tracing is off
}

// NewPgx returns an outbox on a pgx pool, and migrates its tables. ctx bounds
// only this call.
func NewPgx(ctx context.Context, pool *pgxpool.Pool, cfg Config) (*Outbox[pgx.Tx], error) {
	db, err := sqldb.OpenPgx(ctx, pool, cfg.Schema)
	if err != nil {
		return nil, wrap(err)
	}
	return newOutbox(ctx, db, cfg)
}

// NewSQL is [NewPgx] for database/sql, on PostgreSQL or SQLite.
func NewSQL(ctx context.Context, db *sql.DB, cfg Config) (*Outbox[*sql.Tx], error) {
	opened, err := sqldb.OpenSQL(ctx, db, cfg.Schema)
	if err != nil {
		return nil, wrap(err)
	}
	return newOutbox(ctx, opened, cfg)
}

func newOutbox[T any](ctx context.Context, db *sqldb.DB[T], cfg Config) (*Outbox[T], error) {
	o := &Outbox[T]{db: db, log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), alarm: newAlarm()}
	o.tracer = spans.New(cfg.TracerProvider, cfg.Propagator)
	if err := db.Migrate(ctx, migrations, cfg.SkipMigrations); err != nil {
		return nil, wrap(err)
	}
	if err := db.WarnIfNotDurable(ctx, o.log); err != nil {
		return nil, wrap(err)
	}
	for size := range o.inserts {
		o.inserts[size] = db.SQL(insertRows(1 << size))
	}
	return o, nil
}

func insertRows(count int) sqldb.Statement {
	width := strings.Count(insertColumns, ",") + 1
	rows, values := make([]string, count), make([]string, width)
	for row := range rows {
		for column := range values {
			values[column] = fmt.Sprintf("$%d", row*width+column+1)
		}
		rows[row] = "(" + strings.Join(values, ", ") + ")"
	}
	return sqldb.Statement{Postgres: "INSERT INTO {outbox} (" + insertColumns + ") VALUES " + strings.Join(rows, ", ")}
}

// Add writes messages in tx, a transaction in the outbox's database. They are
// published, in this order, if and only if tx commits. If one is invalid, none
// is written. After any error, roll tx back.
//
// A message's ID and DedupID default to its row's UUID, and its Delay counts from
// now. Transactions that take the same row lock before they add to a key are
// delivered in commit order.
func (o *Outbox[T]) Add(ctx context.Context, tx T, messages ...lanemq.Message) error {
	if o.tracer != nil {
		return o.addInSpans(ctx, tx, messages)
	}
	return o.add(ctx, tx, messages)
}

func (o *Outbox[T]) add(ctx context.Context, tx T, messages []lanemq.Message) error {
	joined, err := o.db.Join(tx)
	if err != nil {
		return wrap(err)
	}
	for i := range messages {
		if err := messages[i].Validate(); err != nil && len(messages) > 1 {
			return fmt.Errorf("message %d of %d: %w", i+1, len(messages), err)
		} else if err != nil {
			return err
		}
	}
	for len(messages) > 0 {
		size := min(bits.Len(uint(len(messages))), insertSizes) - 1
		count := 1 << size
		var args []any
		for i := range count {
			args = appendRow(args, &messages[i], o.db.Dialect)
		}
		inserted, err := joined.Exec(ctx, o.inserts[size], args...)
		if err == nil && inserted != int64(count) {
			err = fmt.Errorf("a trigger or rule kept %d of %d rows", inserted, count)
		}
		if err != nil {
			return fmt.Errorf("outbox: adding messages: %w", err)
		}
		messages = messages[count:]
	}
	o.alarm.expect()
	return nil
}

// Wake has this value's relays look for rows at once. Call it after a commit.
// It only saves time: they poll, and do so eagerly after an Add.
func (o *Outbox[T]) Wake() { o.alarm.ring() }
