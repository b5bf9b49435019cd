package compat

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

// keep is how long the entries of the inbox and the guards last.
const keep = 200 * 365 * day

var drivers = []string{sqltest.Postgres, sqltest.SQLite}

// service is a user's database, and the broker that has its undecided halves.
type service struct {
	*node
	db *sqltest.Database
}

// name is that of its topic, and of its producer group.
func (s service) name() string { return "from-" + string(s.db.Dialect()) }

func (s service) message(key, name string) lanemq.Message { return message(s.name(), key, name) }

// waiting are the outbox's rows that no relay has seen.
func (s service) waiting() []lanemq.Message {
	rich, due := s.message("flowing", "rich"), s.message("due", "row")
	rich.SubKey, rich.DedupID, rich.Payload = "№7", "rich", []byte{0, 0xfe, '\''}
	rich.Metadata = map[string]string{"type": "it's text", "raw": "\x00\xff"}
	due.DueAt = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	retained := s.message("retained", "row")
	retained.Retain = true
	return []lanemq.Message{rich, due, retained}
}

func TestTheUsersTablesOpenWhole(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		n := start(t, broker.Config{Dir: f.folder(t)})
		for _, driver := range drivers {
			t.Run(driver, func(t *testing.T) {
				s := service{n, f.tables(t, driver)}
				t.Run("markers", s.checkMarkers)
				t.Run("outbox", s.checkOutbox)
				t.Run("inbox", func(t *testing.T) {
					assert.False(t, s.handle(t, "handled"))
					assert.True(t, s.handle(t, "new"))
				})
				t.Run("guard", func(t *testing.T) { checkGuard(t, s.guard(t)) })
			})
		}
	})
}

// fill returns a dump of the tables.
func (s service) fill(t *testing.T) string {
	s.fillMarkers(t)
	s.fillOutbox(t)
	require.True(t, s.handle(t, "handled"))
	fillGuard(t, s.guard(t))

	// What counts from a time in the past must have run out on any day.
	longAgo := "'2001-01-01 00:00:00+00'"
	if s.db.Dialect() == sqldb.SQLite {
		longAgo = "978307200"
	}
	s.db.Exec("UPDATE {txn_markers} SET touched_at = " + longAgo)
	s.db.Exec("UPDATE {outbox} SET created_at = " + longAgo)
	s.db.Exec("UPDATE {outbox_parked} SET parked_at = " + longAgo)

	var dump strings.Builder
	for _, migrations := range []func(dialect, schema string) ([]string, error){txn.Migrations, outbox.Migrations, dedup.Migrations, dedup.GuardMigrations} {
		scripts, err := migrations(string(s.db.Dialect()), "")
		require.NoError(t, err)
		dump.WriteString(strings.Join(scripts, "\n"))
	}
	return dump.String() + rowsFollow + dumpRows(t, s.db, "lanemq", nil)
}

// fillMarkers leaves a marker of each state, and two undecided halves, of which one has no marker.
func (s service) fillMarkers(t *testing.T) {
	// Only a check-back writes "rolled back", and this broker must make none.
	other := service{start(t, broker.Config{}), s.db}
	checker := other.txnProducer(t, txn.Config{})
	other.prepareAndDie(t)
	s.db.Await(1, "SELECT count(*) FROM {txn_markers}")
	require.NoError(t, checker.Close())

	producer := s.txnProducer(t, txn.Config{
		SweepInterval: time.Hour, AfterCommit: func(context.Context, uuid.UUID) error { return errors.New("the process dies") },
	})
	s.send(t, producer, s.message("sent", "committed"))
	require.NoError(t, producer.Close())
	s.prepareAndDie(t)
}

func (s service) prepareAndDie(t *testing.T) {
	producer, err := s.client.NewProducer(lanemq.ProducerConfig{Group: s.name()})
	require.NoError(t, err)
	id := texts(t, s.db.SQL, s.db.Render("SELECT CAST(id AS text) FROM {database_id}"))[0]
	prepare(t, producer, uuid.MustParse(id), s.message("sent", "never committed"))
	require.NoError(t, producer.Close())
}

func (s service) checkMarkers(t *testing.T) {
	// With the state, because a check-back that the sweep has overtaken leaves a new marker of the same ID.
	const oldMarkers = "SELECT count(*) FROM {txn_markers} JOIN old_markers USING (id, state)"
	s.db.Exec("CREATE TABLE old_markers AS SELECT id, state FROM {txn_markers}")
	require.Equal(t, 2, s.db.Int(oldMarkers))
	require.EqualValues(t, 2, s.topic(t, s.name()).Undecided)

	producer := s.txnProducer(t, txn.Config{SweepInterval: 100 * time.Millisecond})
	s.send(t, producer, s.message("sent", "today"))
	s.drain(t, s.name(), mainGroup, s.message("sent", "committed"), s.message("sent", "today"))
	s.db.Await(0, oldMarkers)
	require.NoError(t, producer.Close())
}

func (s service) txnProducer(t *testing.T, cfg txn.Config) *txn.Producer[*sql.Tx] {
	t.Helper()
	cfg.Group = s.name()
	producer, err := txn.NewSQL(t.Context(), s.client, s.db.SQL, cfg)
	require.NoError(t, err)
	return producer
}

func (s service) send(t *testing.T, producer *txn.Producer[*sql.Tx], m lanemq.Message) {
	t.Helper()
	require.NoError(t, txn.Run(t.Context(), producer, func(_ context.Context, _ *sql.Tx, out *txn.Messages) error { return out.Add(m) }))
}

func (s service) fillOutbox(t *testing.T) {
	box, err := outbox.NewSQL(t.Context(), s.db.SQL, outbox.Config{})
	require.NoError(t, err)
	s.add(t, box, s.message("parked", "first"), s.message("parked", "second"))
	s.db.Exec("UPDATE {outbox} SET metadata = 'no JSON' WHERE message_id = 'parked/first'")
	relay, err := box.StartRelay(outbox.RelayConfig{Client: s.client})
	require.NoError(t, err)
	s.db.Await(1, "SELECT count(*) FROM {outbox_parked}")
	require.NoError(t, relay.Close())
	s.add(t, box, s.waiting()...)
}

func (s service) checkOutbox(t *testing.T) {
	ctx := t.Context()
	box, err := outbox.NewSQL(ctx, s.db.SQL, outbox.Config{})
	require.NoError(t, err)
	parked, err := box.Parked(ctx, 0)
	require.NoError(t, err)
	require.Len(t, parked, 1)
	assert.Equal(t, "parked", parked[0].Key)
	assert.Contains(t, parked[0].Reason, "metadata")

	s.add(t, box, s.message("parked", "today"))
	relay, err := box.StartRelay(outbox.RelayConfig{Client: s.client, Lease: time.Second})
	require.NoError(t, err)
	defer func() { require.NoError(t, relay.Close()) }()
	s.drain(t, s.name(), mainGroup, s.waiting()...)
	assert.True(t, s.publish(t, s.waiting()[0])[0].Duplicate, "the row's dedup ID")

	s.db.Exec("UPDATE {outbox} SET metadata = NULL WHERE message_id = 'parked/first'")
	require.NoError(t, box.Retry(ctx, parked[0].Position))
	s.drain(t, s.name(), mainGroup, s.message("parked", "first"), s.message("parked", "second"), s.message("parked", "today"))
	s.db.Await(0, "SELECT count(*) FROM {outbox}")
}

func (s service) add(t *testing.T, box *outbox.Outbox[*sql.Tx], messages ...lanemq.Message) {
	t.Helper()
	tx := s.db.Begin()
	require.NoError(t, box.Add(t.Context(), tx.SQL, messages...))
	require.NoError(t, tx.Commit(t.Context()))
}

// handle reports whether the inbox lets a message through.
func (s service) handle(t *testing.T, id string) (ran bool) {
	t.Helper()
	inbox, err := dedup.NewSQLInbox(t.Context(), s.db.SQL, dedup.InboxConfig{Keep: keep})
	require.NoError(t, err)
	handler := inbox.Handler(func(context.Context, *sql.Tx, *lanemq.Delivery) error {
		ran = true
		return nil
	})
	err = handler(t.Context(), &lanemq.Delivery{Group: "billing", Message: lanemq.Message{Topic: orders, ID: id}})
	require.NoError(t, errors.Join(err, inbox.Close()))
	return ran
}

func (s service) guard(t *testing.T) *dedup.Guard {
	t.Helper()
	guard, err := dedup.NewSQLGuard(t.Context(), s.db.SQL, dedup.GuardConfig{Keep: keep})
	require.NoError(t, err)
	return guard
}

func fillGuard(t *testing.T, guard *dedup.Guard) {
	assert.Equal(t, "then\x00\xff", charge(t, guard, "order-7", "then\x00\xff"))
	require.NoError(t, guard.Close())
}

func checkGuard(t *testing.T, guard *dedup.Guard) {
	assert.Equal(t, "then\x00\xff", charge(t, guard, "order-7", "again"))
	assert.Equal(t, "today", charge(t, guard, "order-8", "today"))
	require.NoError(t, guard.Close())
}

// charge returns the result of the effect's first run.
func charge(t *testing.T, guard *dedup.Guard, id, result string) string {
	t.Helper()
	first, err := guard.Do(t.Context(), dedup.Entry{Group: "billing", Topic: orders, ID: id},
		func(context.Context) ([]byte, error) { return []byte(result), nil })
	require.NoError(t, err)
	return string(first)
}
