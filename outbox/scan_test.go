package outbox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
)

const insertSeries = `INSERT INTO {outbox} (topic, key, payload)
	SELECT $1, $2, i::text::bytea FROM generate_series($3::integer, $4::integer - 1) i`

func TestALateCommitIsNotSkipped(t *testing.T) {
	t.Parallel()
	sqltest.EachPostgres(t, func(t *testing.T, d *sqltest.Database) {
		b, got := relayed(t, d)
		// The second has more rows than a page.
		small, large := b.hold(event("small", "0")), b.hold(numbered(topic, 2100, "large")...)
		b.send(event("k", "0"))
		got.expect("k", "0")
		d.Await(0, countRows)

		b.commit(small)
		got.expect("small", "0")
		require.NoError(t, large.Commit(t.Context()))
		b.send(event("large", "2100"))
		got.expect("large", numbers(2101)...)
	})
}

// The relay is paging through a backlog when a row commits below its cursor,
// and then another of the same key above it.
func TestALateCommitInABacklogKeepsItsOrder(t *testing.T) {
	t.Parallel()
	d := sqltest.New(t, sqltest.Pgx)
	b, client := open(t, d), brokertest.Start(t, broker.Config{}).Client()
	late := b.hold(event("late", "0"))
	d.Exec(insertSeries, topic, "bulk", 0, 9000)

	producer, started, resume := newProducer(t, client), make(chan struct{}, 1), make(chan struct{})
	b.relay(outbox.RelayConfig{Sink: sinkFunc(func(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error) {
		select {
		case started <- struct{}{}:
		default:
		}
		select {
		case <-resume:
		case <-ctx.Done():
		}
		return producer.Publish(ctx, messages...)
	})})
	sqltest.Next(t, started)
	b.commit(late)
	b.send(event("late", "1"))
	close(resume)

	got := receive(t, client, topic)
	got.expect("late", "0", "1")
	got.expect("bulk", numbers(9000)...)
}

func TestAnOpenTransactionNeitherStopsNorSlowsTheScan(t *testing.T) {
	t.Parallel()
	const dead, rounds = 10_000, 40
	for name, prepare := range map[string]string{"never analysed": "SELECT 1", "analysed when empty": "VACUUM ANALYZE {outbox}"} {
		t.Run(name, func(t *testing.T) {
			d := sqltest.New(t, sqltest.Pgx)
			d.Exec("CREATE TABLE unrelated (n integer)")
			pool := d.Again(2)
			b, client := open(t, pool), brokertest.Start(t, broker.Config{}).Client()
			d.Exec("ALTER TABLE {outbox} SET (autovacuum_enabled = false)")
			d.Exec(prepare)
			require.NoError(t, d.Begin().Exec(t.Context(), "INSERT INTO unrelated VALUES (1)"))

			// Plans are cached while the table is small.
			relay, got := b.relay(outbox.RelayConfig{Client: client}), receive(t, client, topic)
			for i := range rounds {
				if i == 10 {
					// Each poll before the commit would read these rows too, and
					// make the count of dead ones depend on timing.
					tx := d.Begin()
					require.NoError(t, tx.Exec(t.Context(), d.Render("LOCK TABLE {outbox}")))
					require.NoError(t, tx.Exec(t.Context(), d.Render(insertSeries), topic, "bulk", 0, dead))
					b.commit(tx)
					got.await("bulk", dead)
				}
				b.send(event("k", strconv.Itoa(i)))
				got.await("k", i+1)
			}
			require.NoError(t, relay.Close())

			// A backend reports its counts when it ends.
			pool.Pool.Close()
			d.Await(dead+rounds, "SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'outbox'")
			assert.Less(t, d.Int("SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'outbox'"), 6*dead)
			assert.Equal(t, 2, d.Int("SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'outbox'"), "only to build its indexes")
		})
	}
}

// Each transaction writes elsewhere first, so the order of transaction IDs is
// not that of the account's lock.
func emitVersions(t *testing.T, b box, d *sqltest.Database, accounts []string, transactions int) {
	d.Exec("CREATE TABLE elsewhere (n integer)")
	d.Exec("CREATE TABLE accounts (id text PRIMARY KEY, version integer NOT NULL)")
	for _, account := range accounts {
		d.Exec("INSERT INTO accounts VALUES ($1, -1)", account)
	}
	var writers errgroup.Group
	writers.SetLimit(6)
	random := rand.New(rand.NewPCG(1, 2))
	for range transactions {
		account, keep := accounts[random.IntN(len(accounts))], random.IntN(10) > 0
		before, after := time.Duration(random.IntN(3))*time.Millisecond, time.Duration(random.IntN(3))*time.Millisecond
		writers.Go(func() error {
			tx := b.user.Begin()
			defer tx.Rollback(t.Context())
			if err := tx.Exec(t.Context(), "INSERT INTO elsewhere VALUES (1)"); err != nil {
				return err
			}
			time.Sleep(before)
			var version int
			err := tx.Row(t.Context(), "UPDATE accounts SET version = version + 1 WHERE id = $1 RETURNING version", account).Scan(&version)
			if err == nil {
				err = b.add(tx, event(account, strconv.Itoa(version)))
			}
			if time.Sleep(after); err != nil || !keep {
				return err
			}
			defer b.Wake()
			return tx.Commit(t.Context())
		})
	}
	require.NoError(t, writers.Wait())
}

func expectVersions(t *testing.T, got *received, d *sqltest.Database, accounts []string) {
	t.Helper()
	for _, account := range accounts {
		got.expect(account, numbers(d.Int("SELECT version + 1 FROM accounts WHERE id = $1", account))...)
	}
	d.Await(0, countRows)
	assert.Equal(t, d.Int("SELECT sum(version + 1) FROM accounts"), got.stored())
}

func TestVersionsArriveInLockOrder(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, got := relayed(t, d)
		emitVersions(t, b, d, keys(4), 200)
		expectVersions(t, got, d, keys(4))
	})
}

// Cursors fall behind, go back and rejoin while transactions commit out of order.
func TestOrderSurvivesASinkThatFailsAtRandom(t *testing.T) {
	t.Parallel()
	sqltest.Only(t, func(t *testing.T, d *sqltest.Database) {
		b, client := open(t, d), brokertest.Start(t, broker.Config{}).Client()
		producer, dice := newProducer(t, client), map[string]*rand.Rand{topic: rand.New(rand.NewPCG(3, 0))}
		for i := range 3 {
			dice[fmt.Sprint("bulk", i)] = rand.New(rand.NewPCG(3, uint64(i+1)))
			b.send(numbered(fmt.Sprint("bulk", i), 2500, "k")...)
		}
		b.relay(outbox.RelayConfig{Lease: time.Minute, Sink: sinkFunc(func(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error) {
			random, stored := dice[messages[0].Topic], len(messages)
			if random.IntN(3) == 0 {
				stored = random.IntN(len(messages))
			}
			acks, _ := producer.Publish(ctx, messages[:stored]...)
			for range len(messages) - stored {
				acks = append(acks, lanemq.Ack{Err: lanemq.ErrFull})
			}
			return acks, nil
		})})
		emitVersions(t, b, d, keys(4), 200)
		expectVersions(t, receive(t, client, topic), d, keys(4))
		for i := range 3 {
			receive(t, client, fmt.Sprint("bulk", i)).expect("k", numbers(2500)...)
		}
	}, sqltest.Pgx, sqltest.SQLite)
}

func TestARowWithAnotherServersXIDIsFound(t *testing.T) {
	t.Parallel()
	d := sqltest.New(t, sqltest.Pgx)
	b, client := open(t, d), brokertest.Start(t, broker.Config{}).Client()
	b.relay(outbox.WithRescan(outbox.RelayConfig{Client: client, Lease: time.Hour}, time.Millisecond))
	b.send(event("k", "0"))
	d.Await(0, countRows)
	d.Exec("INSERT INTO {outbox} (xid, topic, key, payload) VALUES ('3', 'orders', 'k', '1'), ('99999999999', 'orders', 'k', '2')")
	receive(t, client, topic).expect("k", numbers(3)...)
}

func TestOneReadCrossesALimitedPartOfABacklog(t *testing.T) {
	t.Parallel()
	sqltest.Only(t, func(t *testing.T, d *sqltest.Database) {
		o, err := outbox.NewSQL(t.Context(), d.SQL, outbox.Config{})
		require.NoError(t, err)
		insert := "INSERT INTO {outbox} (position, topic, key, payload) OVERRIDING SYSTEM VALUE VALUES ($1, 'orders', 'k', $2)"
		if d.Driver == sqltest.SQLite {
			insert = strings.Replace(insert, "OVERRIDING SYSTEM VALUE", "", 1)
		}
		positions := []int64{1, outbox.ScanSpan, outbox.ScanSpan + 1, 1 << 40, 1<<40 + outbox.ScanSpan}
		for i, position := range positions {
			d.Exec(insert, position, []byte(strconv.Itoa(i)))
		}
		var starts []int64
		for position, more := int64(0), true; more && len(starts) < 10; {
			starts = append(starts, position)
			position, more, err = o.ScanPast(t.Context(), position, topic)
			require.NoError(t, err)
		}
		assert.Equal(t, []int64{0, positions[2] - 1, positions[3] - 1, positions[4] - 1}, starts)

		_, got := relayed(t, d)
		got.expect("k", numbers(len(positions))...)
	}, sqltest.Postgres, sqltest.SQLite)
}

func TestPollingDeliversWithoutWakeUps(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		_, got := relayed(t, d)
		elsewhere := open(t, d.Again(2))
		for i := range 5 {
			elsewhere.send(event("k", strconv.Itoa(i)))
			got.expect("k", numbers(i+1)...)
		}
	})
}
