package dedup_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

// shortLease is for tests that sit one out.
const shortLease = 2 * time.Second

func TestGuardsSecondWorkerNeitherRunsNorConfirmsWhileTheFirstIsSlow(t *testing.T) {
	eachServer(t, func(t *testing.T, p place) {
		first := startSlowWorker(t, p.guard(t, dedup.GuardConfig{}))
		impatient := p.guard(t, dedup.GuardConfig{Wait: brief})
		_, err := impatient.Do(t.Context(), payment, mustNotRun(t))
		require.ErrorIs(t, err, dedup.ErrClaimed)
		require.ErrorIs(t, err, lanemq.ErrNotHandled)

		patient, waited := p.guard(t, dedup.GuardConfig{}), make(chan string, 1)
		go func() {
			result, err := patient.Do(t.Context(), payment, mustNotRun(t))
			assert.NoError(t, err)
			waited <- string(result)
		}()
		_, err = impatient.Do(t.Context(), payment, mustNotRun(t))
		require.ErrorIs(t, err, dedup.ErrClaimed)
		require.Empty(t, waited)
		require.NoError(t, first.finish(nil))
		assert.Equal(t, "slow", sqltest.Next(t, waited))
	})
}

func TestWorkerCutOffFromTheStoreIsCancelledAndCannotComplete(t *testing.T) {
	eachServer(t, func(t *testing.T, p place) {
		far, link := p.proxied(t)
		second := p.guard(t, dedup.GuardConfig{})
		first := startSlowWorker(t, far.guard(t, dedup.GuardConfig{Lease: shortLease}))
		link.Freeze()
		_, err := second.Do(t.Context(), payment, func(ctx context.Context) ([]byte, error) {
			sqltest.Next(t, first.ctx.Done())
			assert.ErrorIs(t, context.Cause(first.ctx), dedup.ErrClaimLost)
			assert.Equal(t, dedup.IdempotencyKey(first.ctx), dedup.IdempotencyKey(ctx))
			link.Restore()
			assert.ErrorIs(t, first.finish(nil), dedup.ErrClaimLost)
			return []byte("second"), nil
		})
		require.NoError(t, err)
		result, err := second.Do(t.Context(), payment, mustNotRun(t))
		require.NoError(t, err)
		assert.Equal(t, "second", string(result))
	})
}

func TestEachGroupTopicAndKeyIsAnEffectOfItsOwn(t *testing.T) {
	g := sqlPlace(sqltest.New(t, sqltest.SQLite)).guard(t, dedup.GuardConfig{})
	var keys []string
	record := func(ctx context.Context, _ *lanemq.Delivery) error {
		keys = append(keys, dedup.IdempotencyKey(ctx))
		return nil
	}
	for _, d := range []*lanemq.Delivery{
		delivery("billing", "orders", "order-1"), delivery("billing", "lane://default/orders", "order-1"),
		delivery("mail", "orders", "order-1"), delivery("billing", "refunds", "order-1"), delivery("billing", "order", "sorder-1"),
	} {
		require.NoError(t, g.Handler(record)(t.Context(), d))
	}
	require.Len(t, keys, 4)
	assert.Equal(t, paymentKey, keys[0], "payment providers remember it across upgrades")
	assert.Empty(t, dedup.IdempotencyKey(t.Context()))

	byOrder := g.HandlerByKey(func(d *lanemq.Delivery) (string, error) { return d.SubKey, nil }, record)
	for _, id := range []string{"a", "b"} {
		d := delivery("billing", "orders", id)
		d.SubKey = "order-2"
		require.NoError(t, byOrder(t.Context(), d))
	}
	assert.Len(t, keys, 5)
}

func TestGuardKeepsAResultUpToItsLimit(t *testing.T) {
	eachServer(t, func(t *testing.T, p place) {
		g, largest := p.guard(t, dedup.GuardConfig{}), strings.Repeat("x", 16<<20)
		_, err := g.Do(t.Context(), payment, returning(largest+"x"))
		require.ErrorIs(t, err, lanemq.ErrInvalid)
		_, err = g.Do(t.Context(), payment, returning(largest))
		require.NoError(t, err)
		result, err := g.Do(t.Context(), payment, mustNotRun(t))
		require.NoError(t, err)
		assert.Equal(t, len(largest), len(result))
	})
}

func TestPlainSQLServesInPlaceOfTheGuardsMigration(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		cfg := dedup.GuardConfig{Schema: "Billing's now()", SkipMigrations: true}
		_, err := newGuard(t.Context(), d, cfg)
		require.ErrorContains(t, err, "must be migrated")

		open(t, d, dedup.InboxConfig{Schema: cfg.Schema}) // They can share a schema.
		scripts, err := dedup.GuardMigrations(string(d.Dialect()), cfg.Schema)
		require.NoError(t, err)
		for _, script := range scripts {
			d.Exec(script)
		}
		_, err = sqlPlace(d).guard(t, cfg).Do(t.Context(), payment, returning(""))
		require.NoError(t, err)
	})
}

func TestGuardNamesBadInput(t *testing.T) {
	p := sqlPlace(sqltest.New(t, sqltest.SQLite))
	g := p.guard(t, dedup.GuardConfig{})
	construct := func(cfg dedup.GuardConfig) error {
		_, err := p.open(t.Context(), cfg)
		return err
	}
	do := func(entry dedup.Entry) error {
		_, err := g.Do(t.Context(), entry, mustNotRun(t))
		return err
	}
	idle := func(context.Context, *lanemq.Delivery) error { return nil }
	_, nilStore := dedup.NewGuard(nil, dedup.GuardConfig{})
	_, nilEffect := g.Do(t.Context(), payment, nil)
	for text, err := range map[string]error{
		"Lease":           construct(dedup.GuardConfig{Lease: time.Millisecond}),
		"Wait":            construct(dedup.GuardConfig{Wait: -1}),
		"Keep":            construct(dedup.GuardConfig{Keep: -1}),
		"CleanInterval":   construct(dedup.GuardConfig{CleanInterval: -1}),
		"Schema":          construct(dedup.GuardConfig{Schema: "a\x00"}),
		"group is empty":  do(dedup.Entry{ID: "1"}),
		"topic":           do(dedup.Entry{Group: "g", Topic: "a\x00", ID: "1"}),
		"it is empty":     do(dedup.Entry{Group: "g"}),
		"limit is 1024":   do(dedup.Entry{Group: "g", ID: strings.Repeat("x", 1025)}),
		"delivery is nil": g.Handler(idle)(t.Context(), nil),
		"store is nil":    nilStore,
		"effect is nil":   nilEffect,
	} {
		assert.ErrorIs(t, err, lanemq.ErrInvalid, text)
		assert.ErrorContains(t, err, text)
	}
	assert.Nil(t, g.Handler(nil))
	noKey := g.HandlerByKey(func(*lanemq.Delivery) (string, error) { return "", errOnPurpose }, idle)
	assert.ErrorIs(t, noKey(t.Context(), delivery("g", "orders", "1")), errOnPurpose)
	assert.Zero(t, p.entries("lanemq"))
}
