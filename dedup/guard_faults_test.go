package dedup_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// loseReply runs send, which makes another goroutine send a command about
// payment, and loses the reply.
func loseReply(t *testing.T, p place, link *proxy.Proxy, send func()) {
	if p.driver == redisDriver {
		link.DropReplies()
		send()
		return
	}
	// A pool may ping or prepare first. Those replies must pass, so a lock holds
	// the statement itself back.
	d := sqltest.Open(t, p.driver, p.url, 1)
	lock := d.Begin()
	require.NoError(t, lock.Exec(t.Context(), `INSERT INTO lanemq.dedup_guard (id, owner, expires_at)
		VALUES ($1, $1, now()) ON CONFLICT (id) DO UPDATE SET done = false`, paymentKey))
	send()
	d.Await(1, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")
	link.DropReplies()
	require.NoError(t, lock.Rollback(t.Context()))
}

// guardBehindProxy has one other entry, so Redis knows the scripts.
func guardBehindProxy(t *testing.T, p place) (*dedup.Guard, *proxy.Proxy) {
	far, link := p.proxied(t)
	g := far.guard(t, dedup.GuardConfig{Lease: time.Hour})
	_, err := g.Do(t.Context(), dedup.Entry{Group: "g", ID: "other"}, returning(""))
	require.NoError(t, err)
	return g, link
}

func TestClaimWhoseReplyIsLostIsNotTakenForADuplicate(t *testing.T) {
	eachServer(t, func(t *testing.T, p place) {
		g, link := guardBehindProxy(t, p)
		outcome := make(chan error, 1)
		loseReply(t, p, link, func() {
			go func() {
				_, err := g.Do(t.Context(), payment, returning("paid"))
				outcome <- err
			}()
		})
		sqltest.Until(t, "the claim", func() bool { return p.entries("lanemq") == 2 })
		link.Restore()

		err := sqltest.Next(t, outcome)
		direct := p.guard(t, dedup.GuardConfig{Wait: brief})
		if p.driver != redisDriver { // Only go-redis sends a command again.
			require.ErrorContains(t, err, "claiming")
			_, err = direct.Do(t.Context(), payment, returning("paid"))
		}
		require.NoError(t, err)
		result, err := direct.Do(t.Context(), payment, mustNotRun(t))
		require.NoError(t, err)
		assert.Equal(t, "paid", string(result))
	})
}

func TestCompletionWhoseReplyIsLostSucceeds(t *testing.T) {
	eachServer(t, func(t *testing.T, p place) {
		g, link := guardBehindProxy(t, p)
		direct, worker := p.guard(t, dedup.GuardConfig{}), startSlowWorker(t, g)
		outcome := make(chan error, 1)
		loseReply(t, p, link, func() { go func() { outcome <- worker.finish(nil) }() })
		result, err := direct.Do(t.Context(), payment, mustNotRun(t))
		link.Restore()
		assert.NoError(t, sqltest.Next(t, outcome))
		require.NoError(t, err)
		assert.Equal(t, "slow", string(result))
	})
}

func TestNoEffectStartsWhileTheStoreIsDown(t *testing.T) {
	eachServer(t, func(t *testing.T, p place) {
		far, link := p.proxied(t)
		g := far.guard(t, dedup.GuardConfig{})
		link.Refuse()
		_, err := g.Do(t.Context(), payment, mustNotRun(t))
		require.ErrorContains(t, err, "claiming")
		link.Restore()
		sqltest.Until(t, "a new connection", func() bool {
			_, err = g.Do(t.Context(), payment, returning(""))
			return err == nil
		})
	})
}

func TestEffectThatOutlastsItsLeaseKeepsItsClaim(t *testing.T) {
	eachServer(t, func(t *testing.T, p place) {
		first := startSlowWorker(t, p.guard(t, dedup.GuardConfig{Lease: 2 * shortLease}))
		_, err := p.guard(t, dedup.GuardConfig{Wait: 3 * shortLease}).Do(t.Context(), payment, mustNotRun(t))
		require.ErrorIs(t, err, dedup.ErrClaimed)
		assert.NoError(t, first.ctx.Err())
		assert.NoError(t, first.finish(nil))
	})
}
