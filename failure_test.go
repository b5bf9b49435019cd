package lanemq_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

var (
	errDeclined = errors.New("card declined")
	everything  = lanemq.Selection{All: true}
)

func groupOf(client *lanemq.Client) *lanemq.Group { return client.Admin().Group(topic, "g") }

func awaitGroup(t *testing.T, client *lanemq.Client, what string, test func(lanemq.GroupStatus) bool) {
	t.Helper()
	eventually(t, what, func() bool { return test(status(t, client).Groups["g"]) })
}

func deadOf(t *testing.T, client *lanemq.Client) (dead []lanemq.DeadMessage) {
	t.Helper()
	for m, err := range groupOf(client).Dead(t.Context()) {
		require.NoError(t, err)
		dead = append(dead, m)
	}
	return dead
}

// counts takes a command's results.
func counts(t *testing.T, want int) func(int, error) {
	return func(n int, err error) {
		t.Helper()
		require.NoError(t, err)
		require.Equal(t, want, n)
	}
}

// failing fails one payload until its attempts have started again, or passed the given number.
func failing(payload string, attempts int, err error, next lanemq.Handler) lanemq.Handler {
	failures := 0
	return func(ctx context.Context, d *lanemq.Delivery) error {
		if string(d.Payload) == payload && failures < attempts {
			failures++
			return err
		}
		return next(ctx, d)
	}
}

func TestDeadMessageFreesItsLaneAndIsRedrivenForItsGroupAlone(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	publish(t, client, message("A", 1), once("A", 2), message("A", 3))
	var got recorder
	cfg := lanemq.ConsumerConfig{MaxAttempts: 3, OnLimit: lanemq.Dead, MaxBackoff: time.Millisecond}
	consume(t, client, cfg, failing("A2", 3, errDeclined, got.handle))
	require.Equal(t, []string{"A1", "A3"}, got.await(t, 2))
	awaitGroup(t, client, "no backlog", func(g lanemq.GroupStatus) bool { return g.Backlog == 0 })
	b.Restart()

	dead := deadOf(t, client)
	require.Len(t, dead, 1)
	assert.Equal(t, "A2", string(dead[0].Payload))
	assert.Equal(t, 3, dead[0].Attempts)
	assert.Equal(t, "card declined", dead[0].LastError)
	counts(t, 0)(groupOf(client).Redrive(t.Context(), lanemq.Selection{Key: "B"}))
	counts(t, 1)(groupOf(client).Redrive(t.Context(), lanemq.Selection{At: []lanemq.Location{dead[0].Location}}))
	require.Equal(t, []string{"A1", "A3", "A2"}, got.await(t, 3), "inside its dedup window too")
	assert.Equal(t, 1, got.all()[2].Attempt)
	assert.Equal(t, dead[0].ID, got.all()[2].ID)
	assert.Empty(t, deadOf(t, client))
	assert.Equal(t, []string{"A1", "A2", "A3"}, drain(t, client, "other"))
	assert.EqualValues(t, 3, status(t, client).Stored)
}

func TestHeldLaneWaitsForARetryOrASkip(t *testing.T) {
	b := startBroker(t)
	client, group := b.Client(), groupOf(b.Client())
	publish(t, client, message("A", 1), message("A", 2), message("B", 1))
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{MaxAttempts: 2, MaxBackoff: time.Millisecond}, failing("A1", 100, errDeclined, got.handle))
	for _, attempts := range []int{2, 4} {
		awaitGroup(t, client, "the hold", func(g lanemq.GroupStatus) bool { return g.Held == 1 })
		b.Restart()
		report, err := group.Lanes(t.Context(), lanemq.LanesQuery{Key: "A"})
		require.NoError(t, err)
		lane := report.Blocked[0]
		assert.Equal(t, lanemq.BlockedLane{Key: "A", Reason: lanemq.BlockedHeld, Backlog: 2, Attempts: attempts, LastError: "card declined", Since: lane.Since}, lane)
		if attempts == 2 {
			counts(t, 1)(group.Retry(t.Context(), lanemq.Selection{Key: "A"}))
		}
	}
	assert.Equal(t, []string{"B1"}, got.await(t, 1))
	_, err := group.Skip(t.Context(), lanemq.Selection{})
	require.ErrorIs(t, err, lanemq.ErrInvalid)
	counts(t, 1)(group.Skip(t.Context(), everything))
	assert.Equal(t, []string{"B1", "A2"}, got.await(t, 2))
	counts(t, 1)(group.Drop(t.Context(), everything))
	b.Restart()
	assert.Empty(t, deadOf(t, client))
	assert.EqualValues(t, 1, status(t, client).Groups["g"].Dropped)
}

func TestHandlerChoosesItsRetryOrFailsForGood(t *testing.T) {
	client := startBroker(t).Client()
	publish(t, client, message("A", 1), message("B", 1))
	var got recorder
	const wait = 200 * time.Millisecond
	start := time.Now()
	consume(t, client, lanemq.ConsumerConfig{MinBackoff: time.Hour, OnLimit: lanemq.Dead},
		failing("A1", 1, fmt.Errorf("charging: %w", lanemq.RetryAfter(wait, errDeclined)),
			failing("B1", 1, lanemq.Permanent(errDeclined), got.handle)))
	assert.Equal(t, []string{"A1"}, got.await(t, 1))
	assert.GreaterOrEqual(t, time.Since(start), wait)
	assert.Equal(t, 2, got.all()[0].Attempt)
	awaitGroup(t, client, "the dead message", func(g lanemq.GroupStatus) bool { return g.Dead == 1 })
	assert.Equal(t, 1, deadOf(t, client)[0].Attempts)
}

func TestHungHandlerCountsAnAttemptAndFreesItsWorker(t *testing.T) {
	client := startBroker(t).Client()
	publish(t, client, message("A", 1), message("A", 2), message("A", 3))
	var got recorder
	release := make(chan struct{})
	defer close(release)
	cfg := lanemq.ConsumerConfig{Concurrency: 1, HandlerTimeout: 50 * time.Millisecond, MaxAttempts: 1, OnLimit: lanemq.Dead}
	consume(t, client, cfg, func(ctx context.Context, d *lanemq.Delivery) error {
		switch string(d.Payload) {
		case "A1":
			<-ctx.Done()
			return ctx.Err()
		case "A2":
			<-release
			return nil
		}
		return got.handle(ctx, d)
	})
	assert.Equal(t, []string{"A3"}, got.await(t, 1))
	dead := deadOf(t, client)
	require.Len(t, dead, 2)
	for _, m := range dead {
		assert.Contains(t, m.LastError, "timeout of 50ms")
	}
}

func TestMessageThatKillsItsConsumerDiesAlone(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 3}))
	var want []string
	for _, key := range []string{"A", "B", "C", "D", "E", "F"} {
		messages, payloads := series(key, 8)
		publish(t, client, messages...)
		want = append(want, payloads...)
	}
	var got recorder
	cfg := lanemq.ConsumerConfig{MaxAttempts: 2, OnLimit: lanemq.Dead, MaxBackoff: time.Millisecond, Lease: time.Second, Grace: time.Millisecond}
	deaths := 0
	for ; status(t, client).Groups["g"].Dead == 0; deaths++ {
		require.Less(t, deaths, 6)
		victim, link := through(t, b, patience)
		t.Cleanup(link.Restore) // or its Close would wait to report
		killed := make(chan struct{})
		consume(t, victim, cfg, func(ctx context.Context, d *lanemq.Delivery) error {
			if string(d.Payload) != "C4" {
				return got.handle(ctx, d)
			}
			link.Refuse()
			close(killed)
			<-ctx.Done()
			return nil
		})
		receive(t, killed)
		awaitGroup(t, client, "the end of its lease", func(g lanemq.GroupStatus) bool { return g.Consumers == 0 })
	}
	assert.Equal(t, 3, deaths, "one to become a suspect, and one for each attempt")
	handled := append(got.payloads(), drain(t, client, "g")...)
	dead := deadOf(t, client)
	require.Len(t, dead, 1)
	assert.Equal(t, "C4", string(dead[0].Payload))
	assert.Subset(t, append(handled, "C4"), want)
	for _, d := range got.all() {
		assert.Equal(t, 1, d.Attempt, "%s", d.Payload)
	}
}

func TestAtMostOnceRepeatsNothing(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	messages, want := series("A", 300)
	publish(t, client, messages...)
	var got recorder
	cfg := lanemq.ConsumerConfig{AtMostOnce: true, Lease: time.Second}
	// Neither an error nor a graceful stop loses a message.
	for len(got.all()) < len(want) {
		before := len(got.all())
		consumer := consume(t, client, cfg, func(ctx context.Context, d *lanemq.Delivery) error {
			time.Sleep(time.Millisecond)
			return errors.Join(got.handle(ctx, d), errDeclined)
		})
		got.await(t, before+1)
		require.NoError(t, consumer.Close())
	}
	require.Equal(t, want, got.payloads())

	publish(t, client, message("B", 1))
	victim, link := through(t, b, patience)
	t.Cleanup(link.Restore) // or its Close would wait to report
	started := make(chan struct{})
	consume(t, victim, cfg, func(ctx context.Context, _ *lanemq.Delivery) error {
		link.Refuse()
		close(started)
		<-ctx.Done()
		return ctx.Err()
	})
	receive(t, started)
	b.Restart()
	publish(t, client, message("B", 2))
	require.Equal(t, []string{"B2"}, drain(t, client, "g"))
}
