package dedup

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	defaultKeep          = 7 * 24 * time.Hour
	defaultCleanInterval = time.Minute
	// recordTimeout bounds the wait for another worker that has the same message.
	recordTimeout = 30 * time.Second
)

// A repeat writes too. The entry that it found may be visible and not yet on
// the standby, and only a commit of its own waits for that.
var recordEntry = sqldb.Statement{
	Postgres: `INSERT INTO {dedup_inbox} AS entry (group_name, topic, message_id, expires_at)
		VALUES ($1, $2, $3, clock_timestamp() + make_interval(secs => $4))
		ON CONFLICT (group_name, topic, message_id) DO UPDATE
		SET repeats = entry.repeats + 1, expires_at = greatest(entry.expires_at, excluded.expires_at)
		RETURNING repeats`,
	SQLite: `INSERT INTO {dedup_inbox} (group_name, topic, message_id, expires_at)
		VALUES ($1, $2, $3, unixepoch('subsec') + $4)
		ON CONFLICT (group_name, topic, message_id) DO UPDATE
		SET repeats = repeats + 1, expires_at = max(expires_at, excluded.expires_at)
		RETURNING repeats`,
}

// InboxConfig configures an [Inbox]. Its zero value works.
type InboxConfig struct {
	// Schema holds the tables; on SQLite it starts their names. At most 63
	// bytes. Default: "lanemq".
	Schema string
	// SkipMigrations only checks that the tables are current, for those who
	// apply [Migrations] with a tool of their own.
	SkipMigrations bool
	// Isolation is the level of handlers' transactions, for pgx too. Default:
	// the database's. SQLite is always serializable.
	Isolation sql.IsolationLevel
	// Keep is how long an entry is kept after its message was last seen. It
	// must be longer than the message can be delivered again. Default: 7 days,
	// against the broker's default retention of 3.
	Keep time.Duration
	// CleanInterval is how often expired entries are deleted. Default: 1 minute.
	CleanInterval time.Duration
	// Logger hears of settings that are not durable, and of clean-ups that
	// fail. Default: none.
	Logger *slog.Logger
}

// Inbox remembers which messages each group has handled. T is pgx.Tx or
// *sql.Tx. It is safe for concurrent use, and one serves any number of groups
// and topics. Close it before its database.
type Inbox[T any] struct {
	cfg       InboxConfig
	db        *sqldb.DB[T]
	recordSQL string

	stopCleaning context.CancelFunc
	cleaner      sync.WaitGroup
}

// NewPgxInbox returns an inbox on a pgx pool, and migrates its table. ctx
// bounds only this call.
func NewPgxInbox(ctx context.Context, pool *pgxpool.Pool, cfg InboxConfig) (*Inbox[pgx.Tx], error) {
	db, err := sqldb.OpenPgx(ctx, pool, cfg.Schema)
	if err != nil {
		return nil, wrap(err)
	}
	return newInbox(ctx, db, cfg)
}

// NewSQLInbox is [NewPgxInbox] for database/sql, on PostgreSQL or SQLite.
func NewSQLInbox(ctx context.Context, db *sql.DB, cfg InboxConfig) (*Inbox[*sql.Tx], error) {
	opened, err := sqldb.OpenSQL(ctx, db, cfg.Schema)
	if err != nil {
		return nil, wrap(err)
	}
	return newInbox(ctx, opened, cfg)
}

func (cfg InboxConfig) checked() (InboxConfig, error) {
	switch err := sqldb.CheckIsolation(cfg.Isolation); {
	case err != nil:
		return cfg, invalidf("InboxConfig.Isolation: %s", err)
	case cfg.Keep < 0:
		return cfg, invalidf("InboxConfig.Keep is negative")
	case cfg.CleanInterval < 0:
		return cfg, invalidf("InboxConfig.CleanInterval is negative")
	}
	cfg.Keep = cmp.Or(cfg.Keep, defaultKeep)
	cfg.CleanInterval = cmp.Or(cfg.CleanInterval, defaultCleanInterval)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	return cfg, nil
}

func newInbox[T any](ctx context.Context, db *sqldb.DB[T], cfg InboxConfig) (*Inbox[T], error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	if err := db.Migrate(ctx, migrations, cfg.SkipMigrations); err != nil {
		return nil, wrap(err)
	}
	if err := db.WarnIfNotDurable(ctx, cfg.Logger); err != nil {
		return nil, wrap(err)
	}
	cleaning, stop := context.WithCancel(context.Background())
	in := &Inbox[T]{cfg: cfg, db: db, recordSQL: db.SQL(recordEntry), stopCleaning: stop}
	in.cleaner.Go(func() { in.keepCleaning(cleaning) })
	return in, nil
}

// Handler returns a handler that runs fn in a transaction, unless the group has
// handled the message before. What fn writes in tx takes effect exactly once.
//
// An error or a panic rolls the transaction back, and the broker delivers the
// message again. fn must leave the commit and the rollback to the inbox. On
// SQLite it must return at a statement's first error, because the transaction
// may be gone, and later statements would then commit on their own.
func (in *Inbox[T]) Handler(fn func(ctx context.Context, tx T, delivery *lanemq.Delivery) error) lanemq.Handler {
	if fn == nil {
		return nil // which Consume refuses
	}
	return func(ctx context.Context, delivery *lanemq.Delivery) error {
		tx, err := in.db.Begin(ctx, in.cfg.Isolation)
		if err != nil {
			return fmt.Errorf("dedup: beginning: %w", err)
		}
		defer tx.Rollback(ctx)
		first, err := in.record(ctx, tx, delivery)
		if err == nil && first {
			err = in.db.Notice(fn(ctx, tx.User, delivery))
			if lost := tx.CheckIntact(ctx); lost != nil {
				return fmt.Errorf("dedup: the handler's transaction ended early, so its writes may repeat: %w", errors.Join(lost, err))
			}
		}
		// A consumer that has lost its lease leaves the message to its successor.
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if err := tx.Commit(ctx); err != nil {
			return fmt.Errorf("dedup: committing: %w", err)
		}
		return nil
	}
}

// Record enters a delivery's Group, Topic and ID in a transaction that the
// caller owns, and reports whether this is their first time. Call it before
// anything else, and handle the message only if so. Either way, commit tx
// before the message is confirmed.
//
// While another transaction has the same entry, Record waits for it to end,
// for at most 30 seconds.
func (in *Inbox[T]) Record(ctx context.Context, tx T, delivery *lanemq.Delivery) (first bool, err error) {
	joined, err := in.db.Join(tx)
	if err != nil {
		return false, wrap(err)
	}
	return in.record(ctx, joined, delivery)
}

func (in *Inbox[T]) record(ctx context.Context, tx sqldb.Querier, delivery *lanemq.Delivery) (bool, error) {
	topic, err := checkDelivery(delivery)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	repeats := int64(-1)
	err = tx.Query(ctx, sqldb.Into(&repeats), in.recordSQL, delivery.Group, topic, delivery.ID, in.cfg.Keep.Seconds())
	if err == nil && repeats < 0 {
		err = sql.ErrNoRows // A trigger has dropped the entry; that is not "already seen".
	}
	if err != nil {
		return false, fmt.Errorf("dedup: recording message %.64q: %w", delivery.ID, err)
	}
	return repeats == 0, nil
}

// checkDelivery returns the topic's one spelling. Whatever a broker delivers passes.
func checkDelivery(delivery *lanemq.Delivery) (string, error) {
	if delivery == nil || delivery.ID == "" {
		return "", invalidf("the inbox needs a message with an ID")
	}
	if refusal := wire.CheckName("group", delivery.Group); refusal != nil {
		return "", invalidf("%s", refusal.GetReason())
	}
	entry := lanemq.Message{Topic: delivery.Topic, ID: delivery.ID}
	return wire.ShortTopic(delivery.Topic), entry.Validate()
}

// Isolation returns [InboxConfig.Isolation], for code that begins a handler's
// transaction itself.
func (in *Inbox[T]) Isolation() sql.IsolationLevel { return in.cfg.Isolation }

// Close stops the clean-up. Handlers that are still running can finish.
func (in *Inbox[T]) Close() error {
	in.stopCleaning()
	in.cleaner.Wait()
	return nil
}
