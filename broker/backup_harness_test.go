package broker_test

import (
	"bytes"
	"context"
	"io"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/testenv"
)

func inFolder(t *testing.T) broker.Storage {
	return broker.Storage{Dir: filepath.Join(t.TempDir(), "data")}
}

func inDatabases(t *testing.T, n int) (s broker.Storage) {
	for range n {
		s.Stores = append(s.Stores, testenv.Postgres(t))
	}
	return s
}

func nodeOn(s broker.Storage) broker.Config { return broker.Config{Dir: s.Dir, Stores: s.Stores} }

func exportOf(t *testing.T, from broker.Storage) []byte {
	t.Helper()
	var file bytes.Buffer
	summary, err := broker.Export(t.Context(), from, &file)
	require.NoError(t, err)
	require.EqualValues(t, file.Len(), summary.Bytes)
	require.Empty(t, summary.Damaged)
	return file.Bytes()
}

func importInto(t *testing.T, to broker.Storage, file []byte) {
	t.Helper()
	_, err := broker.Import(t.Context(), broker.ImportConfig{Storage: to}, bytes.NewReader(file))
	require.NoError(t, err)
}

// piped hides that a reader can seek.
func piped(file []byte) io.Reader { return io.MultiReader(bytes.NewReader(file)) }

// checks answers "unknown" to every check-back, and passes them on.
func (u user) checks() <-chan lanemq.Check {
	checks := make(chan lanemq.Check)
	must(u.NewProducer(lanemq.ProducerConfig{Group: "shop", Checker: func(ctx context.Context, check lanemq.Check) (lanemq.Verdict, error) {
		select {
		case checks <- check:
		case <-ctx.Done():
		}
		return lanemq.VerdictUnknown, nil
	}}))
	return checks
}

func awaitCheck(t *testing.T, checks <-chan lanemq.Check, tx *lanemq.Transaction) (check lanemq.Check) {
	t.Helper()
	await(t, "a check-back", func() bool {
		check = take(t, checks, 1)[0]
		return check.Transaction == tx.ID
	})
	return check
}

// fillWithEverything leaves the group "g" owing "dead", "half", "delayed" and
// "waiting", and returns the half's transaction.
func (u user) fillWithEverything(bulk []lanemq.Message) *lanemq.Transaction {
	t, ctx := u.t, u.t.Context()
	u.configure("shop", lanemq.Settings{TTL: 48 * time.Hour})
	u.create(topic, 3)
	u.create("deleted", 2)
	u.send(lanemq.Message{Topic: "deleted"})
	require.NoError(t, u.Admin().DeleteTopic(ctx, "deleted"))
	u.create("unused", 1)
	u.create("copies", 1)
	require.NoError(t, u.Admin().PutRoute(ctx, lanemq.Route{Name: "tap", From: "unused", To: "copies"}))
	must(u.Records(topic).Swap(ctx, lanemq.Record{Key: "session", Value: []byte("state")}, 0))
	u.publishAll(bulk)

	u.send(lanemq.Message{Topic: topic, Key: "price", ID: "retained", Retain: true, Payload: []byte("7")}, keyed("a", "done"), keyed("b", "dead"))
	cfg := lanemq.ConsumerConfig{Topic: topic, Group: "g", MaxAttempts: 2, OnLimit: lanemq.Dead, MinBackoff: time.Millisecond}
	consumer := must(u.Consume(ctx, cfg, func(_ context.Context, d *lanemq.Delivery) error {
		if d.ID == "dead" {
			return assert.AnError
		}
		return nil
	}))
	u.awaitGroup("one dead message", func(g lanemq.GroupStatus) bool { return g.Dead == 1 && g.Backlog == 0 })
	require.NoError(t, consumer.Close())
	require.NoError(t, u.Admin().Group(topic, "late").Create(ctx, lanemq.GroupConfig{}))
	require.NoError(t, u.Admin().Group(topic, "late").PauseKey(ctx, "a"))
	tx := u.prepare(keyed("a", "half"))
	u.send(keyed("a", "waiting"), lanemq.Message{Topic: topic, Key: "c", ID: "delayed", Delay: 24 * time.Hour})
	return tx
}

// description is what a broker says of itself, less what depends on its stores,
// on time and on when it started.
type description struct {
	ID      string
	Domain  lanemq.DomainInfo
	Routes  []lanemq.Route
	Record  lanemq.Record
	Dead    []lanemq.DeadMessage
	Topics  []string
	Ordered lanemq.TopicStatus
}

func (u user) describeAll() description {
	ctx, admin := u.t.Context(), u.Admin()
	d := description{
		ID: must(admin.BrokerID(ctx)).String(), Domain: must(admin.Domain(ctx, "shop")), Routes: must(admin.Routes(ctx)),
		Record: must(u.Records(topic).Get(ctx, "session")), Dead: u.dead(), Topics: must(admin.MatchingTopics(ctx, "*")), Ordered: u.status(),
	}
	d.Ordered.InDoubt, d.Ordered.JournalBytes, d.Ordered.OldestUndecided = 0, 0, 0
	for name, g := range d.Ordered.Groups {
		g.Oldest, g.Confirmed, g.FailedAttempts = 0, 0, 0
		d.Ordered.Groups[name] = g
	}
	return d
}

func smallExport(t *testing.T) []byte {
	from := inFolder(t)
	node := startNode(t, nodeOn(from))
	u := connect(t, node.Addr())
	u.create(topic, 2)
	u.send(in(0, 2, "0"), in(1, 2, "1"))
	require.NoError(t, node.Close())
	return exportOf(t, from)
}
