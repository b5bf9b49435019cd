package lanemq_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/wire"
)

func inSubKey(key, subKey string, n int) lanemq.Message {
	m := message(key, n)
	m.SubKey = subKey
	return m
}

func TestFilterBelongsToItsGroup(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	var want []string
	send := func(from, to int) {
		var messages []lanemq.Message
		for n := from; n < to; n++ {
			m := message([]string{"eu-fr", "us"}[n%2], n)
			if n%3 == 0 {
				m.Metadata = map[string]string{"type": "paid"}
			}
			if messages = append(messages, m); n%6 == 0 {
				want = append(want, string(m.Payload))
			}
		}
		publish(t, client, messages...)
	}
	send(0, 10_000)
	filter := lanemq.Filter{KeyPattern: "eu-*", Expression: `metadata.type == "paid"`}
	require.NoError(t, groupOf(client).Create(t.Context(), lanemq.GroupConfig{Filter: filter}))
	send(10_000, 10_600)
	b.Restart()

	var got recorder
	for _, other := range []lanemq.Filter{{}, {KeyPattern: "eu-*"}} {
		_, err := client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "g", Filter: other}, got.handle)
		require.ErrorIs(t, err, lanemq.ErrExists)
		require.ErrorContains(t, err, "another filter")
	}
	_, err := client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "bad", Filter: lanemq.Filter{Expression: "key =="}}, got.handle)
	require.ErrorIs(t, err, lanemq.ErrInvalid)
	consume(t, client, lanemq.ConsumerConfig{Filter: filter}, got.handle)
	awaitGroup(t, client, "no backlog", func(g lanemq.GroupStatus) bool { return g.Backlog == 0 })
	assert.Equal(t, want, got.payloads())
	assert.Len(t, status(t, client).Groups, 1)
}

func TestGroupStartsAndSeeksAtAPosition(t *testing.T) {
	b := startBroker(t)
	client, group := b.Client(), groupOf(b.Client())
	publish(t, client, once("A", 1))
	time.Sleep(50 * time.Millisecond)
	between := time.Now()
	time.Sleep(50 * time.Millisecond)
	publish(t, client, once("A", 2))
	b.Restart()
	require.NoError(t, client.Admin().Group(topic, "timed").Create(t.Context(), lanemq.GroupConfig{Start: lanemq.At(between)}))
	var got recorder
	consumer := consume(t, client, lanemq.ConsumerConfig{Start: lanemq.Latest()}, got.handle)
	publish(t, client, once("A", 3))
	assert.Equal(t, []string{"A2", "A3"}, drain(t, client, "timed"))
	assert.Equal(t, []string{"A3"}, got.await(t, 1))

	counts(t, 0)(group.Seek(t.Context(), lanemq.Earliest()))
	assert.Equal(t, []string{"A3", "A1", "A2", "A3"}, got.await(t, 4), "inside their dedup window too")
	require.NoError(t, consumer.Close())
	counts(t, 0)(group.Seek(t.Context(), lanemq.At(between)))
	counts(t, 2)(group.Seek(t.Context(), lanemq.Latest()))
	b.Restart()
	assert.Empty(t, drain(t, client, "g"))
	assert.EqualValues(t, 2, status(t, client).Groups["g"].Dropped)
}

func TestPausedKeyAndGroupWaitAcrossARestart(t *testing.T) {
	b := startBroker(t)
	client, group := b.Client(), groupOf(b.Client())
	require.ErrorIs(t, group.Pause(t.Context()), lanemq.ErrNotFound)
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{Concurrency: 1}, got.handle)
	require.NoError(t, group.PauseKey(t.Context(), "A"))
	require.NoError(t, group.Pause(t.Context()))
	publish(t, client, message("A", 1), message("B", 1))
	b.Restart()
	publish(t, client, message("B", 2))
	assert.EqualValues(t, 3, status(t, client).Groups["g"].Backlog)
	assert.Empty(t, got.all())
	require.NoError(t, group.Resume(t.Context()))
	assert.Equal(t, []string{"B1", "B2"}, got.await(t, 2))
	require.NoError(t, group.ResumeKey(t.Context(), "A"))
	assert.Equal(t, "A1", got.await(t, 3)[2])
}

func TestDeletedGroupEndsItsConsumersAlsoThoseThatWereAway(t *testing.T) {
	b := startBroker(t)
	client, group := b.Client(), groupOf(b.Client())
	var got recorder
	far, link := through(t, b, patience)
	consumers := []*lanemq.Consumer{consume(t, client, lanemq.ConsumerConfig{}, got.handle), consume(t, far, lanemq.ConsumerConfig{}, got.handle)}
	require.NoError(t, group.Pause(t.Context()))
	publish(t, client, message("A", 1))
	link.Refuse()
	counts(t, 1)(group.Delete(t.Context()))
	receive(t, consumers[0].Done())
	b.Restart()
	link.Restore()
	for _, consumer := range consumers {
		receive(t, consumer.Done())
		require.ErrorIs(t, consumer.Close(), lanemq.ErrNotFound)
	}
	assert.Empty(t, status(t, client).Groups)
	assert.Equal(t, []string{"A1"}, drain(t, client, "g"))
}

func TestStrictGroupIgnoresSubKeys(t *testing.T) {
	client := startBroker(t).Client()
	var want []string
	for n := range 50 {
		publish(t, client, inSubKey("A", fmt.Sprint(n%7), n))
		want = append(want, fmt.Sprint("A", n))
	}
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{Strict: true, MaxBackoff: time.Millisecond}, failing("A3", 3, errDeclined, got.handle))
	assert.Equal(t, want, got.await(t, 50))
	assert.Equal(t, "3", got.all()[3].SubKey)

	drain(t, client, "loose")
	strict := lanemq.GroupConfig{Strict: true}
	require.ErrorIs(t, client.Admin().Group(topic, "loose").Create(t.Context(), strict), lanemq.ErrExists)
	require.NoError(t, client.Admin().CreateTopic(t.Context(), "wide", lanemq.TopicConfig{Spread: true}))
	require.ErrorIs(t, client.Admin().Group("wide", "g").Create(t.Context(), strict), lanemq.ErrInvalid)
}

func TestLanesReportNamesHotKeysAndWhyEachLaneWaits(t *testing.T) {
	client := startBroker(t).Client()
	group, producer := groupOf(client), newProducer(t, client, lanemq.ProducerConfig{Group: "shop"})
	require.NoError(t, group.Create(t.Context(), lanemq.GroupConfig{}))
	require.NoError(t, group.PauseKey(t.Context(), "paused"))
	tx, err := producer.NewTransaction(t.Context(), message("half", 1))
	require.NoError(t, err)
	require.NoError(t, producer.Prepare(t.Context(), tx))
	publish(t, client, message("failing", 1), message("paused", 1),
		inSubKey("hot", "x", 1), inSubKey("hot", "x", 2), message("hot", 3), inSubKey("hot", "y", 4))
	consume(t, client, lanemq.ConsumerConfig{Name: "billing-1", MinBackoff: time.Hour, Grace: time.Millisecond}, func(ctx context.Context, d *lanemq.Delivery) error {
		if d.Key == "hot" {
			<-ctx.Done()
		}
		return errDeclined
	})
	awaitGroup(t, client, "the failure", func(g lanemq.GroupStatus) bool { return g.Failing == 1 })

	report, err := group.Lanes(t.Context(), lanemq.LanesQuery{})
	require.NoError(t, err)
	assert.Equal(t, lanemq.KeyStatus{Key: "hot", Backlog: 4, Lanes: 3, Workers: 1, Rate: report.ByRate[0].Rate}, report.ByBacklog[0])
	assert.InEpsilon(t, 4*report.ByRate[1].Rate, report.ByRate[0].Rate, 0.01)
	var lanes []string
	for _, l := range report.Blocked {
		lanes = append(lanes, fmt.Sprintf("%s/%s %s %s%s%s %d", l.Key, l.SubKey, l.Reason, l.LastError, l.ProducerGroup, l.Holder, l.Barrier))
	}
	assert.Equal(t, []string{
		"failing/ retry card declined 0", "half/ undecided shop 0", "paused/ paused  0", "hot/x holder billing-1 0", "hot/ barrier  5", "hot/y barrier  5",
	}, lanes)
	assert.Equal(t, tx.ID, report.Blocked[1].Transaction)
}

func TestNodeAtItsMemoryLimitRefusesPublishesAndDrains(t *testing.T) {
	t.Parallel()
	client := brokertest.Start(t, broker.Config{LaneBytes: 100_000}).Client()
	require.NoError(t, groupOf(client).Create(t.Context(), lanemq.GroupConfig{}))
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	stored := 0
	for ; ; stored++ {
		if _, err := producer.Publish(t.Context(), message(fmt.Sprint("key", stored), 1)); err != nil {
			require.ErrorIs(t, err, lanemq.ErrFull)
			require.ErrorContains(t, err, "memory")
			break
		}
		require.Less(t, stored, 1000)
	}
	assert.Len(t, drain(t, client, "g"), stored)
	publish(t, client, message("A", 1))
}

func TestKeysOfAnotherPartitionGoBeforeAHotKeysFurtherWorkers(t *testing.T) {
	client := startBroker(t).Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 2}))
	const each = 400
	var messages []lanemq.Message
	for n := 0; len(messages) < 2*each; n++ {
		if key := fmt.Sprint("quiet", n); wire.PartitionOf([]byte(key), 2) != wire.PartitionOf([]byte("hot"), 2) {
			messages = append(messages, inSubKey("hot", key, n), message(key, 1))
		}
	}
	publish(t, client, messages...)
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{Concurrency: 16}, func(ctx context.Context, d *lanemq.Delivery) error {
		time.Sleep(10 * time.Millisecond)
		return got.handle(ctx, d)
	})
	got.await(t, 2*each)
	hot := 0
	for _, d := range got.all()[:each] {
		if d.Key == "hot" {
			hot++
		}
	}
	assert.Less(t, hot, each/3, "it would be half if partitions took turns")
	assert.Positive(t, hot)
}
