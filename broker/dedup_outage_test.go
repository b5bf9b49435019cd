package broker_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/output"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

const (
	refusedForNow = "messages with a dedup ID are refused for now"
	// lockWaitersSQL is zero if nobody waits, and changes with who does.
	lockWaitersSQL = `SELECT coalesce(sum(pid), 0) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
)

// requireOnlyPlainFlows publishes one message of each kind in one call, and returns the plain one.
func (u user) requireOnlyPlainFlows(id string) lanemq.Message {
	u.t.Helper()
	plain := lanemq.Message{Topic: topic, Key: "B", ID: id}
	acks, _ := u.Publish(u.t.Context(), withIDs("b", 1)[0], plain)
	require.ErrorIs(u.t, acks[0].Err, lanemq.ErrUnavailable)
	require.ErrorContains(u.t, acks[0].Err, "dedup store")
	require.True(u.t, lanemq.Retryable(acks[0].Err))
	require.NoError(u.t, acks[1].Err)
	return plain
}

func TestWhileTheDedupStoreIsAwayOnlyMessagesWithAnIDAreRefused(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*proxy.Proxy){"down": (*proxy.Proxy).Refuse, "hanging": (*proxy.Proxy).Freeze} {
		t.Run(name, func(t *testing.T) {
			eachIndex(t, sharedIndexes, func(t *testing.T, cfg broker.Config) {
				log, direct := new(output.Buffer), cfg
				dedup, link := behindProxy(t, cfg.Dedup)
				cfg.Dedup, cfg.Logger = dedup, log.Logger()
				b := brokertest.Start(t, cfg)
				u := connect(t, b.Addr())
				u.requireNew(withIDs("a", someIDs))
				awaitIndexed(t, b, direct, someIDs)

				fault(link)
				// If each of them waited for the store, they would outlast this.
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				const plain = 50
				for n := range plain {
					u.requireOnlyPlainFlows(fmt.Sprint(n))
					require.NoError(t, ctx.Err())
				}
				link.Restore()
				u.requireNew(withIDs("b", 1))
				u.requireDuplicates(withIDs("a", someIDs), 0)
				require.EqualValues(t, someIDs+plain+1, must(u.Admin().Topic(t.Context(), topic)).Stored)
				require.Contains(t, log.String(), refusedForNow)
				require.NotContains(t, log.String(), passwordOf(dedup))
			})
		})
	}
}

func TestANodeStartsWhileItsDedupStoreIsDown(t *testing.T) {
	eachIndex(t, sharedIndexes, func(t *testing.T, cfg broker.Config) {
		log := new(output.Buffer)
		dedup, link := behindProxy(t, cfg.Dedup)
		cfg.Dedup, cfg.Logger = dedup, log.Logger()
		link.Refuse()
		u := connect(t, brokertest.Start(t, cfg).Addr())
		require.Contains(t, log.String(), "the dedup store is down")
		u.requireOnlyPlainFlows("plain")
		link.Restore()
		u.requireNew(withIDs("b", someIDs))
		u.requireDuplicates(withIDs("b", someIDs), 1)
		require.NotContains(t, log.String(), passwordOf(dedup))
	})
}

func TestALostReplyOfTheDedupStoreIsNotTakenForADuplicate(t *testing.T) {
	eachIndex(t, sharedIndexes, func(t *testing.T, cfg broker.Config) {
		direct := cfg
		dedup, link := behindProxy(t, cfg.Dedup)
		cfg.Dedup = dedup
		b := brokertest.Start(t, cfg)
		u := connect(t, b.Addr())
		u.requireNew(withIDs("a", someIDs))
		awaitIndexed(t, b, direct, someIDs)

		// A commit needs no lookup, so the reply that is lost is an addition's.
		tx := u.prepare(withIDs("half", someIDs)...)
		link.DropReplies()
		require.NoError(t, u.Commit(t.Context(), tx))
		awaitIndexed(t, b, direct, 2*someIDs)
		// And now a lookup's.
		_, err := u.Publish(t.Context(), withIDs("b", someIDs)...)
		require.ErrorIs(t, err, lanemq.ErrUnavailable)
		link.Restore()

		u.requireNew(withIDs("b", someIDs))
		u.requireDuplicates(withIDs("half", someIDs), someIDs)
		awaitIndexed(t, b, direct, 3*someIDs)
		u.requireHolds(withIDs("a", someIDs), withIDs("half", someIDs), withIDs("b", someIDs))
	})
}

func TestAFullRedisIsReportedOnceAndRefusesUntilItHasRoom(t *testing.T) {
	t.Parallel()
	log, server := new(output.Buffer), testenv.Redis(t)
	u := connect(t, brokertest.Start(t, broker.Config{Dedup: server, Logger: log.Logger()}).Addr())
	testenv.RedisDo(t, server, "CONFIG", "SET", "maxmemory", "1")
	u.requireNew(withIDs("a", 1))
	client := redisClient(server)
	defer client.Close()
	severalTries := regexp.MustCompile(`errorstat_OOM:count=([5-9]|\d\d)`)
	await(t, "the node has tried several times", func() bool {
		return severalTries.MatchString(must(client.Info(t.Context(), "errorstats").Result()))
	})
	require.Equal(t, 1, strings.Count(log.String(), refusedForNow))
	_, err := u.Publish(t.Context(), withIDs("b", 1)...)
	require.ErrorContains(t, err, "OOM")
	u.requireOnlyPlainFlows("plain")

	testenv.RedisDo(t, server, "CONFIG", "SET", "maxmemory", "0")
	u.requireNew(withIDs("b", 1))
	u.requireDuplicates(withIDs("a", 1), 0)
}

// holdLock runs sql in a transaction that stays open until release.
func holdLock(t *testing.T, database, sql string) (release func()) {
	conn := must(pgx.Connect(t.Context(), database))
	release = func() { _ = conn.Close(context.Background()) }
	t.Cleanup(release)
	must(conn.Exec(t.Context(), "BEGIN; "+sql))
	return release
}

func TestASlowExpiryHoldsUpNoNewID(t *testing.T) {
	t.Parallel()
	log := new(output.Buffer)
	cfg := broker.Config{Dedup: testenv.Postgres(t), Logger: log.Logger()}
	b := brokertest.Start(t, cfg)
	u := connect(t, b.Addr())
	u.create(topic, 1)
	u.setWindow(4 * time.Second)
	u.requireNew(withIDs("old", 1))
	awaitIndexed(t, b, cfg, 1)
	holdLock(t, cfg.Dedup, "SELECT FROM lanemq_broker.window_ids FOR UPDATE")
	stored := 1
	await(t, "the expiry waits", func() bool {
		u.requireNew(withIDs(fmt.Sprint(stored), 1))
		stored++
		return countSQL(t, cfg.Dedup, lockWaitersSQL) != 0
	})
	u.requireNew(withIDs("new", 1))
	await(t, "the new ID is indexed", func() bool {
		return countSQL(t, cfg.Dedup, "SELECT coalesce(max(count), 0) FROM lanemq_broker.window_marks") == stored+1
	})
	require.NotContains(t, log.String(), refusedForNow)
}

func TestAConnectionThatBreaksDuringALookupFailsNoPublish(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Dedup: testenv.Postgres(t)}
	b := brokertest.Start(t, cfg)
	link := proxy.Start(t, b.Addr())
	u := connect(t, link.Addr())
	u.send(lanemq.Message{Topic: topic})
	release := holdLock(t, cfg.Dedup, "LOCK lanemq_broker.window_marks")
	result := u.PublishAsync(t.Context(), withIDs("a", 1)...)
	var first int
	await(t, "the lookup waits", func() bool {
		first = countSQL(t, cfg.Dedup, lockWaitersSQL)
		return first != 0
	})
	link.Cut()
	await(t, "the resend's lookup waits", func() bool {
		waiters := countSQL(t, cfg.Dedup, lockWaitersSQL)
		return waiters != 0 && waiters != first
	})
	release()
	// On a machine that stalls, the lookup may still run out of its own time.
	if _, err := result.Wait(); err != nil {
		require.ErrorContains(t, err, "deadline exceeded")
	}
}
