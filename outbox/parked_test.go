package outbox_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
)

func TestARowThatIsTooLargeParksOnlyItsKey(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := open(t, d)
		b.send(event("a", "0"))
		d.Exec(insertRow, topic, "a", make([]byte, lanemq.MaxPayloadBytes+1))
		b.send(event("a", "2"), event("b", "0"), lanemq.Message{Topic: "other", Key: "a", Payload: []byte("0")})
		client := brokertest.Start(t, broker.Config{}).Client()
		first := b.relay(outbox.RelayConfig{Client: client})

		got := receive(t, client, topic)
		got.expect("b", "0")
		receive(t, client, "other").expect("a", "0")
		parked := b.awaitParked(1)[0]
		assert.Equal(t, []string{topic, "a"}, []string{parked.Topic, parked.Key})
		assert.Contains(t, parked.Reason, "the payload has 4194305 bytes")

		// The key waits through a restart, and under the topic's other spelling.
		require.NoError(t, first.Close())
		b.relay(outbox.RelayConfig{Client: client})
		b.send(lanemq.Message{Topic: "lane://default/" + topic, Key: "a", Payload: []byte("3")}, event("b", "1"))
		got.expect("b", "0", "1")
		d.Await(3, countRows)
		assert.Equal(t, 3, got.stored())
		assert.EqualValues(t, 1, b.status().Parked)

		require.NoError(t, b.Retry(t.Context(), parked.Position))
		assert.Equal(t, parked.Position, b.awaitParked(1)[0].Position, "it is still too large")

		d.Exec("UPDATE {outbox} SET payload = $1 WHERE position = $2", []byte("1"), parked.Position)
		require.NoError(t, b.Retry(t.Context(), parked.Position))
		b.send(event("a", "4"))
		got.expect("a", numbers(5)...)
		d.Await(0, "SELECT count(*) FROM {outbox_parked}")
	})
}

func TestABarrierThatASpreadTopicRefusesParksNoOtherKey(t *testing.T) {
	t.Parallel()
	d, client := sqltest.New(t, sqltest.Pgx), brokertest.Start(t, broker.Config{}).Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 3, Spread: true}))
	b, messages := open(t, d), numbered(topic, 20, keys(5)...)
	for i := range messages {
		messages[i].SubKey = "s"
	}
	messages[7].SubKey, messages[61].SubKey = "", "" // key2's second, and key1's thirteenth
	b.send(messages...)
	b.relay(outbox.RelayConfig{Client: client})

	got := receive(t, client, topic)
	for key, count := range map[string]int{"key0": 20, "key1": 12, "key2": 1, "key3": 20, "key4": 20} {
		got.expect(key, numbers(count)...)
	}
	parked := b.awaitParked(2)
	assert.Equal(t, []int64{8, 62}, []int64{parked[0].Position, parked[1].Position})
	assert.Contains(t, parked[0].Reason, "no barriers")
	d.Await(8+19, countRows)

	d.Exec("UPDATE {outbox} SET sub_key = 's'")
	require.NoError(t, b.Retry(t.Context(), 8, 62))
	got.expect("key1", numbers(20)...)
	got.expect("key2", numbers(20)...)
}

func TestARowThatTheSinkRefusesCanBeDropped(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		client := brokertest.Start(t, broker.Config{}).Client()
		producer, got, b := newProducer(t, client), receive(t, client, topic), open(t, d)
		var refusals atomic.Int32
		b.relay(outbox.RelayConfig{Sink: sinkFunc(func(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error) {
			bad := slices.IndexFunc(messages, func(m lanemq.Message) bool { return string(m.Payload) == "bad" })
			if bad < 0 {
				return producer.Publish(ctx, messages...)
			}
			acks, _ := producer.Publish(ctx, messages[:bad]...)
			refusals.Add(1)
			acks = append(acks, lanemq.Ack{Err: fmt.Errorf("%w: for \x00\xff this sink", lanemq.ErrTooLarge)})
			return append(acks, slices.Repeat([]lanemq.Ack{{Err: lanemq.ErrUnavailable}}, len(messages)-len(acks))...), nil
		})})
		b.send(event("a", "0"), event("a", "bad"), event("a", "1"), event("b", "0"))
		got.expect("b", "0")
		parked := b.awaitParked(1)[0]
		assert.Equal(t, "too large: for ?? this sink", parked.Reason)

		require.ErrorIs(t, b.Drop(t.Context(), parked.Position, parked.Position+1), lanemq.ErrNotFound)
		require.ErrorIs(t, b.Retry(t.Context(), parked.Position+1), lanemq.ErrNotFound)
		d.Await(2, countRows)
		require.NoError(t, b.Drop(t.Context(), parked.Position, parked.Position))
		got.expect("a", "0", "1")
		assert.EqualValues(t, 1, refusals.Load())
	})
}

func TestAnInvalidRowNeverFailsItsNeighbours(t *testing.T) {
	t.Parallel()
	type invalid struct {
		column string
		value  any
		reason string
	}
	everywhere := []invalid{
		{"topic", "a b", `the topic "a b"`},
		{"topic", "", "the topic is empty"},
		{"key", strings.Repeat("k", 100_000), "the key has 100000 bytes"},
		{"key", nil, "a sub-key and no key"},
		{"message_id", strings.Repeat("k", 1025), "the ID has 1025 bytes"},
		{"metadata", `{"a":`, "JSON object of strings"},
		{"metadata", `{"a": 1}`, "JSON object of strings"},
		{"metadata", `{"a": null}`, `"a" is null`},
		{"binary_metadata", []byte{0xff}, "for Outbox.Add alone"},
		{"delay_seconds", 1e300, "366 days"},
		{"payload", make([]byte, 6<<20), "the row has 6291"},
	}
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		cases := slices.Clone(everywhere)
		if d.Driver == sqltest.SQLite {
			cases = append(cases, invalid{"key", []byte("a\x00\xff"), "UTF-8 without NUL"}, invalid{"metadata", 1.5, "JSON object"},
				invalid{"metadata", []byte("{\"a\":\"\xff\"}"), "not UTF-8"}, invalid{"uuid", "", "uuid is empty"},
				invalid{"due_at", "2030-01-01", "due_at"}, invalid{"delay_seconds", "soon", "delay_seconds"}, invalid{"retain", "perhaps", "column retain"})
		} else {
			cases = append(cases, invalid{"due_at", "infinity", "due_at"}, invalid{"delay_seconds", math.NaN(), "delay_seconds"})
		}
		b := open(t, d)
		for i, c := range cases {
			d.Exec("INSERT INTO {outbox} (topic, key, sub_key) VALUES ('orders', $1, 's')", fmt.Sprint("bad", i))
			d.Exec("UPDATE {outbox} SET "+c.column+" = $1 WHERE position = (SELECT max(position) FROM {outbox})", c.value)
			b.send(event("good", fmt.Sprint(i)), event("", "keyless"))
		}
		client := brokertest.Start(t, broker.Config{}).Client()
		b.relay(outbox.RelayConfig{Client: client})
		got := receive(t, client, topic)
		got.expect("good", numbers(len(cases))...)
		got.await("", len(cases))
		for i, parked := range b.awaitParked(len(cases)) {
			assert.Contains(t, parked.Reason, cases[i].reason)
		}
		d.Await(len(cases), countRows)
	})
}

func TestThousandsOfParkedRowsAreListedInPages(t *testing.T) {
	t.Parallel()
	sqltest.Only(t, func(t *testing.T, d *sqltest.Database) {
		b, got := relayed(t, d)
		d.Exec(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
			INSERT INTO {outbox} (topic, key) SELECT 'no good', 'key' || i FROM n`)
		b.send(event("k", "0"))
		got.expect("k", "0")
		d.Await(2500, "SELECT count(*) FROM {outbox_parked}")
		var sizes []int
		for after := int64(0); len(sizes) < 3; {
			rows, err := b.Parked(t.Context(), after)
			require.NoError(t, err)
			sizes, after = append(sizes, len(rows)), rows[len(rows)-1].Position
		}
		assert.Equal(t, []int{1000, 1000, 500}, sizes)
	}, sqltest.Pgx, sqltest.SQLite)
}

// The relay that gets the mended row has long passed it, and is not the one that held it.
func TestARowWhoseKeyIsMendedReachesItsNewShard(t *testing.T) {
	t.Parallel()
	d, client := sqltest.New(t, sqltest.Pgx), brokertest.Start(t, broker.Config{}).Client()
	b, got := open(t, d), receive(t, client, topic)
	for range 2 {
		b.relay(outbox.RelayConfig{Client: client, Lease: 5 * shortLease})
	}
	d.Await(2, countOwners)
	d.Exec("INSERT INTO {outbox} (topic, sub_key, payload) VALUES ('orders', 'no key', '1')")
	position := b.awaitParked(1)[0].Position
	key := fmt.Sprint(d.Int(`SELECT min(i) FROM generate_series(1, 100) i JOIN {outbox_shards} ON shard = hashtext(i::text) & 15
		WHERE relay <> (SELECT relay FROM {outbox_shards} WHERE shard = $1)`, position&15))
	b.send(event(key, "0"))
	d.Await(1, countRows)

	d.Exec("UPDATE {outbox} SET key = $1", key)
	require.NoError(t, b.Retry(t.Context(), position))
	got.expect(key, "0", "1")
}

// SQLite keeps a name that was bound as bytes as a blob, which equals no text.
func TestNamesBoundAsBytesKeepTheirOrder(t *testing.T) {
	t.Parallel()
	d, client := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, broker.Config{}).Client()
	b, producer, got := open(t, d), newProducer(t, client), receive(t, client, topic)
	d.Exec(insertRow, topic, "k", "0")
	d.Exec(insertRow, []byte(topic), "k", "1")
	d.Exec(insertRow, topic, "k", "2")
	d.Exec("INSERT INTO {outbox} (topic, key, metadata) VALUES ('orders', $1, '['), ('orders', 'b', '[')", []byte("a"))
	d.Exec(insertRow, topic, "a", "held")
	d.Exec(insertRow, topic, []byte("b"), "held")
	d.Exec(insertRow, topic, "k", "3")
	var failed atomic.Bool
	b.relay(outbox.RelayConfig{Lease: time.Hour, Sink: sinkFunc(func(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error) {
		if !failed.Swap(true) {
			return nil, lanemq.ErrUnavailable
		}
		return producer.Publish(ctx, messages...)
	})})
	got.expect("k", numbers(4)...)
	assert.Equal(t, 4, got.stored())
}

func TestAParkedKeysBacklogIsNotReadAgainAndAgain(t *testing.T) {
	t.Parallel()
	const backlog = outbox.ScanSpan + 5000
	d, client := sqltest.New(t, sqltest.Pgx), brokertest.Start(t, broker.Config{}).Client()
	pool := d.Again(2)
	b, got := open(t, pool), receive(t, client, topic)
	const insertInvalid = "INSERT INTO {outbox} (topic, key, metadata) VALUES ('orders', $1, '[')"
	d.Exec(insertInvalid, "hot")
	d.Exec(insertSeries, topic, "hot", 0, backlog)
	d.Exec(insertInvalid, "last")
	b.send(event("k", "0"))
	relay := b.relay(outbox.WithRescan(outbox.RelayConfig{Client: client, Lease: time.Hour}, time.Millisecond))
	got.expect("k", "0")
	for range 4 { // Each waits for a round of chores, at which a rescan is due.
		require.NoError(t, b.Retry(t.Context(), b.awaitParked(2)[1].Position))
	}
	b.awaitParked(2)
	require.NoError(t, relay.Close())

	// A backend reports its counts when it ends. Each row that is read costs two probes.
	pool.Pool.Close()
	d.Await(4, "SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'outbox_parked'")
	assert.Less(t, d.Int("SELECT idx_scan FROM pg_stat_user_tables WHERE relname = 'outbox_parked'"), 3*backlog)
}
