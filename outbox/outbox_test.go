package outbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
)

func TestMessagesAreDeliveredOnlyIfTheTransactionCommits(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, got := relayed(t, d)
		require.NoError(t, b.hold(event("k", "rolled back")).Rollback(t.Context()))
		b.send(numbered(topic, 77, "k")...)
		got.expect("k", numbers(77)...)
		d.Await(0, countRows)
		assert.Equal(t, 77, got.stored())
	})
}

func TestEveryValidMessageArrivesUnchanged(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("é", lanemq.MaxKeyBytes/2)
	messages := []lanemq.Message{
		{ID: "plain", SubKey: `'"; --`, Metadata: map[string]string{"a": "null", "": "<\x00\u2028>"}, Payload: []byte{0, 0xff}},
		{ID: "binary", Metadata: map[string]string{"\xff": "\x00\xfe"}},
		{ID: "escaped", Metadata: map[string]string{"a": strings.Repeat("\x01", lanemq.MaxMetadataBytes-1)}, Payload: make([]byte, lanemq.MaxPayloadBytes)},
		{ID: long, SubKey: long, DedupID: long, Payload: make([]byte, lanemq.MaxPayloadBytes)},
		{ID: "last"},
	}
	for i := range messages {
		messages[i].Topic, messages[i].Key = "lane://default/"+topic, long
	}
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, got := relayed(t, d)
		b.send(messages...)
		for i, m := range got.await(long, len(messages)) {
			want := messages[i]
			assert.True(t, want.ID == m.ID && want.SubKey == m.SubKey && string(want.Payload) == string(m.Payload), "message %d", i)
			assert.Equal(t, want.Metadata, m.Metadata)
		}
	})
}

func TestAnInvalidMessageWritesNothing(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := open(t, d)
		tx := d.Begin()
		err := b.add(tx, append(numbered(topic, 64, "k"), event("nul\x00", ""))...)
		require.ErrorIs(t, err, lanemq.ErrInvalid)
		assert.ErrorContains(t, err, "message 65 of 65")
		require.ErrorIs(t, b.add(tx, lanemq.Message{Topic: topic, Payload: make([]byte, lanemq.MaxPayloadBytes+1)}), lanemq.ErrTooLarge)
		require.ErrorIs(t, b.add(sqltest.Tx{}, event("k", "")), lanemq.ErrInvalid)
		b.commit(tx)
		assert.Zero(t, d.Int(countRows))
	})
}

func TestAPlainInsertNeedsOnlyATopic(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		_, got := relayed(t, d)
		id := uuid.NewString()
		d.Exec(`INSERT INTO {outbox} (topic) VALUES ('orders')`)
		d.Exec(`INSERT INTO {outbox} (uuid, topic, key, sub_key, metadata, payload)
			VALUES ($1, 'orders', 'k', 's', '{"type": "placed"}', '{"order": 1}')`, id)
		assert.NotEmpty(t, got.await("", 1)[0].ID)
		assert.Equal(t, lanemq.Message{
			Topic: topic, ID: id, Key: "k", SubKey: "s", Metadata: map[string]string{"type": "placed"}, Payload: []byte(`{"order": 1}`),
		}, got.await("k", 1)[0])
	})
}

func TestStatusReportsTheBacklogAndItsAge(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := open(t, d)
		assert.Zero(t, b.status())
		b.send(numbered(topic, 3, "k")...)
		age(d, "position = 2")
		s := b.status()
		assert.EqualValues(t, 3, s.Backlog)
		assert.Equal(t, time.Hour, s.OldestAge.Truncate(time.Hour))
	})
}

func TestMigrationsCanBeAppliedByHand(t *testing.T) {
	t.Parallel()
	sqltest.Only(t, func(t *testing.T, d *sqltest.Database) {
		cfg := outbox.Config{Schema: `my "odd" $1 {outbox}`, SkipMigrations: true}
		_, err := outbox.NewSQL(t.Context(), d.SQL, cfg)
		require.ErrorContains(t, err, "must be migrated")
		scripts, err := outbox.Migrations(string(d.Dialect()), cfg.Schema)
		require.NoError(t, err)
		for _, script := range scripts {
			_, err := d.SQL.ExecContext(t.Context(), script)
			require.NoError(t, err)
		}
		o, err := outbox.NewSQL(t.Context(), d.SQL, cfg)
		require.NoError(t, err)
		tx := d.Begin()
		require.NoError(t, o.Add(t.Context(), tx.SQL, event("k", "0")))
		require.NoError(t, tx.Commit(t.Context()))

		client := brokertest.Start(t, broker.Config{}).Client()
		box{operations: o, t: t}.relay(outbox.RelayConfig{Client: client})
		receive(t, client, topic).expect("k", "0")
	}, sqltest.Postgres, sqltest.SQLite)
}

func TestABadRelayConfigNamesItsField(t *testing.T) {
	t.Parallel()
	b, client := open(t, sqltest.New(t, sqltest.SQLite)), brokertest.NewClient(t, lanemq.Config{Addrs: []string{brokertest.FreeAddr(t)}})
	for want, cfg := range map[string]outbox.RelayConfig{
		"Client":       {},
		"Sink":         {Client: client, Sink: newProducer(t, client)},
		"Lease":        {Client: client, Lease: time.Millisecond},
		"PollInterval": {Client: client, PollInterval: -1},
	} {
		_, err := b.StartRelay(cfg)
		require.ErrorIs(t, err, lanemq.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}
