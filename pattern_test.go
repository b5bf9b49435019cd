package lanemq_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
)

const allOrders = "orders.*"

// sentTo is a message of the key k.
func sentTo(topic, payload string) lanemq.Message {
	return lanemq.Message{Topic: topic, Key: "k", Payload: []byte(payload)}
}

// awaitSources returns "topic payload" for each delivery, sorted, once there are at least n.
func (r *recorder) awaitSources(t *testing.T, n int) (got []string) {
	t.Helper()
	r.await(t, n)
	for _, d := range r.all() {
		got = append(got, d.Topic+" "+string(d.Payload))
	}
	slices.Sort(got)
	return got
}

// clientLog keeps what a client has logged.
type clientLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func loggingClient(t *testing.T, b *brokertest.Broker) (*lanemq.Client, *clientLog) {
	log := &clientLog{}
	return brokertest.NewClient(t, lanemq.Config{Addrs: []string{b.Addr()}, Logger: slog.New(slog.NewTextHandler(log, nil))}), log
}

func (l *clientLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *clientLog) await(t *testing.T, parts ...string) {
	t.Helper()
	eventually(t, fmt.Sprint("a line in the log with ", parts), func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return slices.ContainsFunc(strings.Split(l.text.String(), "\n"), func(line string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
		})
	})
}

func TestAPatternReadsTheMatchingTopicsOfOneTier(t *testing.T) {
	client := startBroker(t).Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), "orders.uk", lanemq.TopicConfig{Partitions: 3}))
	others := []string{"orders", "refunds.uk", "lane://default~dev/orders.uk", "lane://shop/orders.uk"}
	for _, name := range append(others, "orders.uk", "orders.fr.north") {
		publish(t, client, sentTo(name, "1"))
	}
	var plain, tier recorder
	consume(t, client, lanemq.ConsumerConfig{Topic: "lane://default/orders.*"}, plain.handle)
	assert.Equal(t, []string{"orders.fr.north 1", "orders.uk 1"}, plain.awaitSources(t, 2))
	for _, name := range others {
		status, err := client.Admin().Topic(t.Context(), name)
		require.NoError(t, err)
		assert.Empty(t, status.Groups, name)
	}
	consume(t, client, lanemq.ConsumerConfig{Topic: "lane://default~dev/*"}, tier.handle)
	assert.Equal(t, []string{"lane://default~dev/orders.uk 1"}, tier.awaitSources(t, 1))

	names, err := client.Admin().MatchingTopics(t.Context(), "*.uk")
	require.NoError(t, err)
	assert.Equal(t, []string{"orders.uk", "refunds.uk"}, names)
}

func TestABadPatternIsRefused(t *testing.T) {
	client := startBroker(t).Client()
	for _, pattern := range []string{"lane://*/orders", "lane://shop~*/orders", "orders *"} {
		_, err := client.NewPuller(t.Context(), lanemq.ConsumerConfig{Topic: pattern, Group: "g"})
		assert.ErrorIs(t, err, lanemq.ErrInvalid, pattern)
		_, err = client.Subscribe(t.Context(), lanemq.SubscriptionConfig{Topic: pattern}, func(context.Context, *lanemq.Delivery) {})
		assert.ErrorIs(t, err, lanemq.ErrInvalid, pattern)
	}
	_, err := newProducer(t, client, lanemq.ProducerConfig{}).Publish(t.Context(), sentTo(allOrders, "1"))
	assert.ErrorIs(t, err, lanemq.ErrInvalid)
}

func TestALaterTopicIsReadFromItsFirstMessageWhateverTheStart(t *testing.T) {
	b := startBroker(t)
	direct := b.Client()
	client, link := through(t, b, patience)
	publish(t, direct, sentTo("orders.old", "before"))
	var got recorder
	// Unlike Latest, a time in the future does not allow for how long the consumer has been running.
	for group, start := range map[string]lanemq.Position{"latest": lanemq.Latest(), "future": lanemq.At(time.Now().Add(time.Hour))} {
		consume(t, client, lanemq.ConsumerConfig{Topic: allOrders, Group: group, Start: start, Lease: time.Minute}, got.handle)
	}
	link.Refuse()
	publish(t, direct, sentTo("orders.new", "first"))
	link.Restore()
	assert.Contains(t, got.awaitSources(t, 2), "orders.new first")
	eventually(t, "both groups to have the new topic's message", func() bool {
		return strings.Count(strings.Join(got.payloads(), " "), "first") == 2
	})
	assert.False(t, slices.ContainsFunc(got.all(), func(d *lanemq.Delivery) bool { return d.Group == "future" && d.Topic == "orders.old" }))
}

func TestAPatternOutlivesTheDeletionOfItsTopics(t *testing.T) {
	client := startBroker(t).Client()
	var got recorder
	consumer := consume(t, client, lanemq.ConsumerConfig{Topic: allOrders, Concurrency: 1, Lease: time.Minute}, func(ctx context.Context, d *lanemq.Delivery) error {
		_ = got.handle(ctx, d)
		if string(d.Payload) == "hangs" {
			<-ctx.Done()
		}
		return nil
	})
	for i, payload := range []string{"first", "hangs", "third"} {
		publish(t, client, sentTo("orders.uk", payload))
		assert.Equal(t, payload, got.await(t, i+1)[i])
		require.NoError(t, client.Admin().DeleteTopic(t.Context(), "orders.uk"))
	}
	require.NoError(t, consumer.Close())
	names, err := client.Admin().MatchingTopics(t.Context(), allOrders)
	require.NoError(t, err)
	assert.Empty(t, names, "the consumer has brought the topic back")
}

func TestAPatternsTopicsShareOneBoundAndNoneStarves(t *testing.T) {
	client := startBroker(t).Client()
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	const concurrency, quiet = 2, 5
	for key := range 20 {
		publish(t, client, lanemq.Message{Topic: "orders.busy", Key: fmt.Sprint(key)})
	}
	var running atomic.Int32
	var got recorder
	consumer := consume(t, client, lanemq.ConsumerConfig{Topic: allOrders, Concurrency: concurrency, Lease: time.Minute}, func(ctx context.Context, d *lanemq.Delivery) error {
		assert.LessOrEqual(t, running.Add(1), int32(concurrency))
		defer running.Add(-1)
		if d.Topic != "orders.busy" {
			return got.handle(ctx, d)
		}
		// So that its backlog never ends.
		_, err := producer.Publish(ctx, lanemq.Message{Topic: d.Topic, Key: d.Key})
		return err
	})
	for i := range quiet {
		publish(t, client, sentTo(fmt.Sprint("orders.quiet", i), "1"), sentTo(fmt.Sprint("orders.quiet", i), "2"))
	}
	assert.Len(t, got.await(t, 2*quiet), 2*quiet)
	require.NoError(t, consumer.Close())
}

func TestBatchesAndPullsFollowAPattern(t *testing.T) {
	client := startBroker(t).Client()
	var got recorder
	_, err := client.ConsumeBatches(t.Context(), lanemq.ConsumerConfig{Topic: allOrders, Group: "batches", Lease: time.Minute},
		func(ctx context.Context, batch []*lanemq.Delivery) error { return got.handle(ctx, batch[0]) })
	require.NoError(t, err)
	puller, err := client.NewPuller(t.Context(), lanemq.ConsumerConfig{Topic: allOrders, Group: "pulls", Lease: time.Minute})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var runs []*lanemq.Run
	for _, name := range []string{"orders.fr", "orders.uk"} {
		publish(t, client, sentTo(name, "1"))
		pulled, err := puller.Pull(ctx, 1)
		require.NoError(t, err)
		require.Len(t, pulled, 1)
		assert.Equal(t, name, pulled[0].Deliveries[0].Topic)
		runs = append(runs, pulled...)
	}
	assert.Equal(t, []string{"orders.fr 1", "orders.uk 1"}, got.awaitSources(t, 2))

	require.NoError(t, client.Admin().DeleteTopic(t.Context(), "orders.fr"))
	receive(t, runs[0].Context().Done())
	require.ErrorIs(t, runs[0].Confirm(), lanemq.ErrLeaseLost)
	require.NoError(t, runs[1].Confirm())
	require.NoError(t, puller.Close())
}

func TestATopicThatRefusesIsAnErrorOnlyAtTheStart(t *testing.T) {
	client, log := loggingClient(t, startBroker(t))
	admin := client.Admin()
	var got recorder
	cfg := lanemq.ConsumerConfig{Topic: allOrders, Group: "g", Lease: time.Minute}
	consumer := consume(t, client, cfg, got.handle)
	require.NoError(t, admin.CreateTopic(t.Context(), "orders.live", lanemq.TopicConfig{Settings: lanemq.Settings{Mode: lanemq.Broadcast}}))
	log.await(t, "refuses", "topic=orders.live", "broadcast")
	publish(t, client, sentTo("orders.uk", "1"))
	got.await(t, 1)

	_, err := client.NewPuller(t.Context(), cfg)
	require.ErrorIs(t, err, lanemq.ErrInvalid)
	assert.ErrorContains(t, err, "orders.live")

	require.NoError(t, admin.ConfigureTopic(t.Context(), "orders.live", lanemq.Settings{}))
	publish(t, client, sentTo("orders.live", "2"))
	assert.Equal(t, []string{"orders.live 2", "orders.uk 1"}, got.awaitSources(t, 2))
	require.NoError(t, consumer.Close())

	cfg.Filter.KeyPattern = "other"
	_, err = client.NewPuller(t.Context(), cfg)
	require.ErrorIs(t, err, lanemq.ErrExists)
	_, err = client.NewPuller(t.Context(), lanemq.ConsumerConfig{Topic: allOrders, Group: "missing", MustExist: true})
	require.ErrorIs(t, err, lanemq.ErrNotFound)
}

func TestAPatternRejoinsADeletedGroupButDoesNotMakeIt(t *testing.T) {
	client, log := loggingClient(t, startBroker(t))
	group := client.Admin().Group("orders.uk", "g")
	var got recorder
	consumer := consume(t, client, lanemq.ConsumerConfig{Topic: allOrders, Lease: time.Minute}, got.handle)
	publish(t, client, sentTo("orders.uk", "1"))
	got.await(t, 1)
	_, err := group.Delete(t.Context())
	require.NoError(t, err)
	log.await(t, "refuses", "topic=orders.uk")

	// Had the consumer made the group by now, this would be refused for its sub-keys.
	publish(t, client, sentTo("orders.fr", "2"))
	got.await(t, 2)
	require.NoError(t, group.Create(t.Context(), lanemq.GroupConfig{Strict: true}))
	assert.Equal(t, []string{"1", "2", "1"}, got.await(t, 3))
	require.NoError(t, consumer.Close())
}

func TestAPatternThatMatchesTooMuchIsRefused(t *testing.T) {
	client := startBroker(t).Client()
	for i, partitions := range []int{256, 256, 256, 256, 1} {
		require.NoError(t, client.Admin().CreateTopic(t.Context(), fmt.Sprint("orders.", i), lanemq.TopicConfig{Partitions: partitions}))
	}
	_, err := client.NewPuller(t.Context(), lanemq.ConsumerConfig{Topic: allOrders, Group: "g"})
	require.ErrorIs(t, err, lanemq.ErrTooLarge)
	assert.ErrorContains(t, err, "1025 partitions; the limit is 1024")
}
