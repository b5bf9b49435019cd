package lanemq_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

const (
	topic = "orders"
	// patience is how long a test waits for what must happen.
	patience = 60 * time.Second
	poll     = 2 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startBroker(t *testing.T) *brokertest.Broker {
	t.Parallel()
	return brokertest.Start(t, broker.Config{})
}

// through returns a client whose connection can be damaged.
func through(t *testing.T, b *brokertest.Broker, timeout time.Duration) (*lanemq.Client, *proxy.Proxy) {
	link := proxy.Start(t, b.Addr())
	return brokertest.NewClient(t, lanemq.Config{Addrs: []string{link.Addr()}, Timeout: timeout}), link
}

func newProducer(t *testing.T, client *lanemq.Client, cfg lanemq.ProducerConfig) *lanemq.Producer {
	t.Helper()
	producer, err := client.NewProducer(cfg)
	require.NoError(t, err)
	return producer
}

// message is named for its key and number, as in A1.
func message(key string, n int) lanemq.Message {
	return lanemq.Message{Topic: topic, Key: key, Payload: fmt.Appendf(nil, "%s%d", key, n)}
}

// series is a key's messages from 1 to n, and their payloads.
func series(key string, n int) (messages []lanemq.Message, payloads []string) {
	for i := 1; i <= n; i++ {
		messages = append(messages, message(key, i))
		payloads = append(payloads, string(messages[i-1].Payload))
	}
	return messages, payloads
}

func publish(t *testing.T, client *lanemq.Client, messages ...lanemq.Message) {
	t.Helper()
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	_, err := producer.Publish(t.Context(), messages...)
	require.NoError(t, err)
	require.NoError(t, producer.Close())
}

// consume joins group "g" of the topic unless cfg says otherwise.
func consume(t *testing.T, client *lanemq.Client, cfg lanemq.ConsumerConfig, handler lanemq.Handler) *lanemq.Consumer {
	t.Helper()
	if cfg.Topic == "" {
		cfg.Topic = topic
	}
	if cfg.Group == "" {
		cfg.Group = "g"
	}
	consumer, err := client.Consume(t.Context(), cfg, handler)
	require.NoError(t, err)
	return consumer
}

// recorder keeps what its handler was given, in order.
type recorder struct {
	mu         sync.Mutex
	deliveries []*lanemq.Delivery
}

func (r *recorder) handle(_ context.Context, d *lanemq.Delivery) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deliveries = append(r.deliveries, d)
	return nil
}

func (r *recorder) all() []*lanemq.Delivery {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.deliveries)
}

func (r *recorder) payloads() []string {
	var payloads []string
	for _, d := range r.all() {
		payloads = append(payloads, string(d.Payload))
	}
	return payloads
}

// await returns the payloads once there are at least n.
func (r *recorder) await(t *testing.T, n int) []string {
	t.Helper()
	eventually(t, fmt.Sprint(n, " deliveries"), func() bool { return len(r.all()) >= n })
	return r.payloads()
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(poll) {
		require.True(t, time.Now().Before(deadline), "waiting for %s", what)
	}
}

func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(patience):
		require.FailNow(t, "nothing came on the channel")
		panic("unreachable")
	}
}

func status(t *testing.T, client *lanemq.Client) lanemq.TopicStatus {
	t.Helper()
	status, err := client.Admin().Topic(t.Context(), topic)
	require.NoError(t, err)
	return status
}

// drain returns every payload that a group has yet to confirm, in the order of
// a lone worker.
func drain(t *testing.T, client *lanemq.Client, group string) []string {
	t.Helper()
	var got recorder
	consumer := consume(t, client, lanemq.ConsumerConfig{Group: group, Concurrency: 1}, got.handle)
	eventually(t, "an empty backlog", func() bool { return status(t, client).Groups[group].Backlog == 0 })
	require.NoError(t, consumer.Close())
	return got.payloads()
}
