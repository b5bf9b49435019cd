package txn

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	defaultSweepInterval = time.Minute
	// closeGrace is how long Close waits for the broker, and then for the database.
	closeGrace = 5 * time.Second
)

// Config configures a [Producer]. Only Group is required.
type Config struct {
	// Group is the producer group: the instances of one service. They must
	// share the database and the Schema, because each answers for the others.
	Group string
	// Schema holds the tables; on SQLite it starts their names. At most 63
	// bytes. Default: "lanemq".
	Schema string
	// SkipMigrations only checks that the tables are current, for those who
	// apply [Migrations] with a tool of their own.
	SkipMigrations bool
	// SweepInterval is how often the producer looks for markers that were left
	// behind, and how old one must be to count as such. Default: 1 minute.
	SweepInterval time.Duration
	// Logger hears of settings that are not durable, and of background work
	// that fails. Default: none.
	Logger *slog.Logger

	// AfterPrepare, if set, is called when a transaction's halves are stored
	// and the database has yet to commit, with the context given to [Run]. An
	// error rolls the transaction back.
	AfterPrepare func(ctx context.Context, transaction uuid.UUID) error
	// AfterCommit, if set, is called when the database has committed and the
	// halves have yet to. An error leaves them to a check-back, as a crash at
	// that point would, and Run still returns nil.
	AfterCommit func(ctx context.Context, transaction uuid.UUID) error
	// OnCheckBack, if set, sees each answer to a check-back before it is sent.
	// Calls may be concurrent, and one transaction may be asked about again.
	OnCheckBack func(check lanemq.Check, verdict lanemq.Verdict)
}

// Producer is a database and a broker, for [Run] and [Join]. T is pgx.Tx or
// *sql.Tx. It is safe for concurrent use.
//
// While it is open, even if idle, it answers its group's check-backs and
// deletes markers that are no longer needed. Close it before its client and
// its database.
type Producer[T any] struct {
	cfg      Config
	db       *sqldb.DB[T]
	markers  *markers[T]
	halves   *lanemq.Producer
	identity *brokerIdentity

	checkSlots    chan struct{}
	decisionSlots chan struct{}
	// settled has the transactions whose markers can go.
	settled chan uuid.UUID

	ctx         context.Context // ends decisions and deletions
	cancel      context.CancelFunc
	stopSweeps  context.CancelFunc
	housekeeper sync.WaitGroup
	// sending counts the transactions between their marker and their decision.
	sending sync.WaitGroup
	close   func() error

	mu     sync.Mutex // guards the fields below
	closed bool
	// failed has the commits that Close tries again.
	failed []*lanemq.Transaction
	// undecided counts the commits that failed during Close, or did not fit in failed.
	undecided int
	// refusal is why, if the broker has refused one of those to the client's user.
	refusal error
}

// NewPgx returns a producer on a pgx pool, and migrates its tables. ctx bounds
// only this call, which does not need the broker to be up.
func NewPgx(ctx context.Context, client *lanemq.Client, pool *pgxpool.Pool, cfg Config) (*Producer[pgx.Tx], error) {
	db, err := sqldb.OpenPgx(ctx, pool, cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("txn: %w", public(err))
	}
	return newProducer(ctx, client, db, cfg)
}

// NewSQL is [NewPgx] for database/sql, on PostgreSQL or SQLite.
func NewSQL(ctx context.Context, client *lanemq.Client, db *sql.DB, cfg Config) (*Producer[*sql.Tx], error) {
	opened, err := sqldb.OpenSQL(ctx, db, cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("txn: %w", public(err))
	}
	return newProducer(ctx, client, opened, cfg)
}

func (cfg Config) checked() (Config, error) {
	if refusal := wire.CheckName("producer group", cfg.Group); refusal != nil {
		return cfg, invalidf("Config.Group: %s", refusal.GetReason())
	}
	if cfg.SweepInterval < 0 {
		return cfg, invalidf("Config.SweepInterval is negative")
	}
	cfg.SweepInterval = cmp.Or(cfg.SweepInterval, defaultSweepInterval)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	return cfg, nil
}

func newProducer[T any](ctx context.Context, client *lanemq.Client, db *sqldb.DB[T], cfg Config) (*Producer[T], error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	if client == nil {
		return nil, invalidf("the client is nil")
	}
	markers, err := openMarkers(ctx, db, cfg)
	if err != nil {
		return nil, fmt.Errorf("txn: %w", err)
	}
	p := &Producer[T]{
		cfg: cfg, db: db, markers: markers,
		identity:      &brokerIdentity{admin: client.Admin()},
		checkSlots:    make(chan struct{}, db.SpareConns(maxChecks)),
		decisionSlots: make(chan struct{}, maxDecisions),
		settled:       make(chan uuid.UUID, maxSettled),
	}
	if p.halves, err = client.NewProducer(lanemq.ProducerConfig{Group: cfg.Group, Checker: p.checkBack}); err != nil {
		return nil, err
	}
	p.close = sync.OnceValue(p.shutDown)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	var sweeps context.Context
	sweeps, p.stopSweeps = context.WithCancel(p.ctx)
	p.housekeeper.Go(p.deleteSettled)
	p.housekeeper.Go(func() { p.keepSweeping(sweeps) })
	return p, nil
}

func (p *Producer[T]) isClosed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}

// startSending makes Close wait for a call of p.sending.Done, unless it is too late.
func (p *Producer[T]) startSending() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.sending.Add(1)
	}
	return !p.closed
}

// Close refuses new transactions, waits for those that are committing, and
// gives the broker 5 seconds to store the outstanding decisions, and the commits
// that failed earlier. An error means that some committed messages may wait for
// a check-back, which needs a producer of the group to be running. Nothing is lost.
func (p *Producer[T]) Close() error { return p.close() }

func (p *Producer[T]) shutDown() error {
	p.mu.Lock()
	p.closed = true
	failed := p.failed
	p.failed = nil
	p.mu.Unlock()
	defer p.cancel()
	p.stopSweeps()

	grace := time.AfterFunc(closeGrace, p.cancel)
	defer grace.Stop()
	for _, halves := range failed {
		p.sending.Go(func() { p.commitHalves(p.ctx, halves) })
	}
	p.sending.Wait()
	grace.Reset(closeGrace)
	close(p.settled)
	p.housekeeper.Wait()

	err := p.halves.Close()
	if p.undecided > 0 {
		return fmt.Errorf("txn: %w: the halves of %d committed transactions wait for a check-back", cmp.Or(p.refusal, lanemq.ErrUnavailable), p.undecided)
	}
	return err
}
