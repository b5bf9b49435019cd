package dedup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

const (
	defaultGuardLease = 30 * time.Second
	minGuardLease     = 100 * time.Millisecond
	maxGuardLease     = 24 * time.Hour
	// maxResultBytes has room for several of the broker's largest messages.
	maxResultBytes = 16 << 20
)

var (
	// ErrClaimed means that another worker still had the entry when the wait
	// ended. The effect was not started. Try again, and do not confirm. If nothing
	// else went wrong, the error also matches [lanemq.ErrNotHandled], so a handler
	// that returns it uses up no attempt.
	ErrClaimed = errors.New("dedup: another worker has the claim")
	// ErrClaimLost means that the claim could not be renewed in time, or went to
	// another worker. The effect may have happened. Try again, and do not confirm.
	// It is also the [context.Cause] of the effect's cancellation.
	ErrClaimLost = errors.New("dedup: the claim was lost")
)

// GuardConfig configures a [Guard]. Its zero value works.
type GuardConfig struct {
	// Lease is how long a claim lasts unless it is renewed. The guard renews it
	// while the effect runs, so it is the time that a dead worker holds an entry
	// up. Default: 30 s. From 100 ms to a day.
	Lease time.Duration
	// Wait is how long to wait for another worker's claim to end, before
	// [ErrClaimed]. Default: twice the Lease, which outlasts a dead worker.
	Wait time.Duration
	// Keep is how long a done entry is kept after it was last seen. It must be
	// longer than the message can be delivered again. Default: 7 days.
	Keep time.Duration
	// Schema holds the table; on SQLite and Redis it starts the names. At most
	// 63 bytes. Default: "lanemq".
	Schema string
	// SkipMigrations only checks that the table is current, for those who apply
	// [GuardMigrations] with a tool of their own. Redis ignores it.
	SkipMigrations bool
	// CleanInterval is how often expired entries are deleted. Default: 1 minute.
	// Redis ignores it, and expires them itself.
	CleanInterval time.Duration
	// Logger hears of settings that are not durable, and of renewals, releases
	// and clean-ups that fail. Default: none.
	Logger *slog.Logger
}

func (cfg GuardConfig) checked() (GuardConfig, error) {
	cfg.Lease = cmp.Or(cfg.Lease, defaultGuardLease)
	cfg.Wait = cmp.Or(cfg.Wait, 2*cfg.Lease)
	cfg.Keep = cmp.Or(cfg.Keep, defaultKeep)
	cfg.CleanInterval = cmp.Or(cfg.CleanInterval, defaultCleanInterval)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	switch {
	case cfg.Lease < minGuardLease || cfg.Lease > maxGuardLease:
		return cfg, invalidf("GuardConfig.Lease is %v; it must be from %v to %v", cfg.Lease, minGuardLease, maxGuardLease)
	case cfg.Wait < 0:
		return cfg, invalidf("GuardConfig.Wait is negative")
	case cfg.Keep < time.Millisecond:
		return cfg, invalidf("GuardConfig.Keep is %v; it must be at least 1ms", cfg.Keep)
	case cfg.CleanInterval < 0:
		return cfg, invalidf("GuardConfig.CleanInterval is negative")
	}
	return cfg, nil
}

// Guard runs an effect outside the database, such as a payment call, in one
// worker at a time, and not again once it is done. It is safe for concurrent
// use, and one serves any number of groups and topics. Close it before its
// database.
//
// A worker claims the entry, renews the claim while the effect runs, and then
// completes or releases it. Marking the entry as done beforehand would lose an
// effect that fails. Marking it afterwards means that a crash in between repeats
// the effect, which only the other system can prevent: see [IdempotencyKey].
type Guard struct {
	cfg          GuardConfig
	store        GuardStore
	stopCleaning func()
}

// NewGuard returns a guard on a store of your own. See [NewPgxGuard],
// [NewSQLGuard] and package redisguard for the usual ones.
func NewGuard(store GuardStore, cfg GuardConfig) (*Guard, error) {
	if store == nil {
		return nil, invalidf("the guard's store is nil")
	}
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	return &Guard{cfg: cfg, store: store, stopCleaning: func() {}}, nil
}

// Handler returns a handler that runs fn as [Guard.Do] does, under the
// delivery's group, topic and ID.
func (g *Guard) Handler(fn lanemq.Handler) lanemq.Handler {
	return g.HandlerByKey(func(delivery *lanemq.Delivery) (string, error) { return delivery.ID, nil }, fn)
}

// HandlerByKey is [Guard.Handler] with a business key, such as an order's
// number, in place of the message's ID.
func (g *Guard) HandlerByKey(businessKey func(*lanemq.Delivery) (string, error), fn lanemq.Handler) lanemq.Handler {
	if businessKey == nil || fn == nil {
		return nil // which Consume refuses
	}
	return func(ctx context.Context, delivery *lanemq.Delivery) error {
		if delivery == nil {
			return invalidf("the delivery is nil")
		}
		id, err := businessKey(delivery)
		if err != nil {
			return fmt.Errorf("dedup: the business key of message %.64q: %w", delivery.ID, err)
		}
		_, err = g.Do(ctx, Entry{Group: delivery.Group, Topic: delivery.Topic, ID: id},
			func(ctx context.Context) ([]byte, error) { return nil, fn(ctx, delivery) })
		return err
	}
}

// Do runs effect unless the entry is done, and returns a nil error only once it
// is. The effect's result, of at most 16 MiB, is kept with the entry, and later
// calls return it.
//
// An error or a panic releases the entry, so that the effect can run again. The
// effect's context is cancelled before its claim can have run out. If it returns
// nil, the entry is completed even if ctx has ended, which may take 30 seconds.
func (g *Guard) Do(ctx context.Context, entry Entry, effect func(ctx context.Context) (result []byte, err error)) ([]byte, error) {
	key, err := entry.key()
	if err != nil {
		return nil, err
	}
	if effect == nil {
		return nil, invalidf("the effect is nil")
	}
	a := &attempt{Guard: g, claim: Claim{Key: key, Owner: uuid.NewString(), Lease: g.cfg.Lease, Keep: g.cfg.Keep}}
	if done, result, err := a.await(ctx); done || err != nil {
		return result, err
	}
	return a.run(ctx, effect)
}

// Close stops the clean-up. Effects that are still running can finish.
func (g *Guard) Close() error {
	g.stopCleaning()
	return nil
}
