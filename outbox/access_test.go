package outbox_test

import (
	"log/slog"
	"strings"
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

// logLines passes on what is logged, while it has room.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func (l logLines) await(t *testing.T, part string) (line string) {
	t.Helper()
	sqltest.Until(t, "a line with "+part, func() bool {
		line = sqltest.Next(t, l)
		return strings.Contains(line, part)
	})
	return line
}

func TestARefusedRelaySaysWhyBacksOffAndKeepsItsRows(t *testing.T) {
	t.Parallel()
	const rootToken = "the-root-token-of-this-test"
	addr := brokertest.Start(t, broker.Config{RootToken: rootToken}).Addr()
	root := brokertest.NewClient(t, lanemq.Config{Addrs: []string{addr}, Token: rootToken})
	mayPublish := func(topics string) lanemq.User {
		return lanemq.User{Name: "relay", Grants: []lanemq.Grant{{Domain: "default", Topics: topics, Publish: true}}}
	}
	token, err := root.Admin().CreateUser(t.Context(), mayPublish("allowed"))
	require.NoError(t, err)
	d, logged := sqltest.New(t, sqltest.SQLite), make(logLines, 64)
	b, got := open(t, d), receive(t, root, topic)
	b.operations, err = outbox.NewSQL(t.Context(), d.SQL, outbox.Config{Logger: slog.New(slog.NewTextHandler(logged, nil))})
	require.NoError(t, err)

	b.send(append(numbered(topic, 3, "k"), numbered("allowed", 3, "k")...)...)
	began := time.Now()
	first := b.relay(outbox.RelayConfig{Client: root.WithToken(token)})
	assert.Contains(t, logged.await(t, "failures=4"), "user relay may not use topic orders")
	assert.Greater(t, time.Since(began), 150*time.Millisecond, "it pauses between its tries")
	receive(t, root, "allowed").expect("k", numbers(3)...)
	require.NoError(t, root.Admin().UpdateUser(t.Context(), mayPublish("*")))
	d.Await(0, countRows)

	renewed, err := root.Admin().ReplaceToken(t.Context(), mayPublish("*"))
	require.NoError(t, err)
	b.send(event("k", "3"))
	assert.NotContains(t, logged.await(t, "revoked"), token)
	require.NoError(t, first.Close())
	assert.EqualValues(t, 1, b.status().Backlog)
	assert.Zero(t, b.status().Parked)

	b.relay(outbox.RelayConfig{Client: root.WithToken(renewed)})
	d.Await(0, countRows)
	got.expect("k", numbers(4)...)
	assert.Equal(t, 4, got.stored())
}
