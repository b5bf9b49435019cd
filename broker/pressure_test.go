package broker

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// slowStore is a real one whose writes can be held up.
type slowStore struct {
	store.Store
	gate sync.RWMutex
}

func (s *slowStore) Write(ctx context.Context, writes []store.Write) ([]bool, error) {
	s.gate.RLock()
	defer s.gate.RUnlock()
	return s.Store.Write(ctx, writes)
}

// shedLog has an entry once the node has said that it refuses publishes.
type shedLog chan struct{}

func (l shedLog) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("refusing publishes")) && len(l) == 0 {
		l <- struct{}{}
	}
	return len(line), nil
}

func TestPressureShedsBroadcastThenPublishesAndNeverDecisions(t *testing.T) {
	t.Parallel()
	slow := &slowStore{Store: openStore(t, vfs.NewMem(), "data")}
	shed := make(shedLog, 1)
	f, ctx := startWith(t, slow, Config{InFlightBytes: 1 << 20, Logger: slog.New(slog.NewTextHandler(shed, nil))}), t.Context()
	newProducer := func() *lanemq.Producer {
		p, err := f.client.NewProducer(lanemq.ProducerConfig{Group: "shop"})
		require.NoError(t, err)
		return p
	}
	decider := newProducer()
	half, err := decider.NewTransaction(ctx, lanemq.Message{Topic: "orders", ID: "half"})
	require.NoError(t, err)
	require.NoError(t, decider.Prepare(ctx, half))
	f.publish("news", 0, 1)
	subscribe := func() error {
		return f.client.Retained(ctx, "news", lanemq.Filter{}, func(*lanemq.Delivery) {})
	}
	require.NoError(t, subscribe())

	// Two fit, and the third does not.
	slow.gate.Lock()
	resume := sync.OnceFunc(slow.gate.Unlock)
	defer resume()
	var results []*lanemq.Result
	for range 3 {
		results = append(results, newProducer().PublishAsync(ctx, lanemq.Message{Topic: "orders", ID: "large", Payload: make([]byte, 500_000)}))
	}
	require.Eventually(t, func() bool { return subscribe() != nil }, patience, time.Millisecond)
	assert.ErrorContains(t, subscribe(), "under pressure")
	committed := make(chan error, 1)
	go func() { committed <- decider.Commit(ctx, half) }()
	require.Eventually(t, func() bool { return len(shed) > 0 }, patience, time.Millisecond)
	resume()

	refused := 0
	for _, r := range results {
		if _, err := r.Wait(); err != nil {
			assert.ErrorContains(t, err, "the node is overloaded")
			assert.Positive(t, lanemq.RetryDelay(err))
			refused++
		}
	}
	assert.Equal(t, 1, refused)
	require.NoError(t, <-committed)
	assert.ElementsMatch(t, []string{"half", "large", "large"}, f.mustDrain("orders", "g"))
	require.NoError(t, subscribe())
}
