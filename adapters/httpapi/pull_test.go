package httpapi_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

func (a *api) publishAll(key string, texts ...string) {
	var messages []string
	for _, text := range texts {
		messages = append(messages, keyed(key, text))
	}
	a.ok("/v1/messages", list(messages...))
}

func (a *api) createOrders(partitions int) {
	require.NoError(a.t, a.client.Admin().CreateTopic(a.t.Context(), "orders", lanemq.TopicConfig{Partitions: partitions}))
}

func TestARunHoldsItsLaneUntilItIsAnswered(t *testing.T) {
	a := start(t)
	a.publishAll("k", "1", "2", "3", "4", "5")
	r := a.next("&batch_size=4&name=scanner")
	a.publishAll("other", "free")
	for range 2 {
		a.ok(r.at("confirm?handled=1"), "")
	}
	a.ok(r.at("extend?timeout=1h"), "")
	assert.Equal(t, []string{"free"}, a.ready())
	assert.EqualValues(t, 5, a.group().Backlog)
	lanes := must(a.client.Admin().Group("orders", "billing").Lanes(t.Context(), lanemq.LanesQuery{}))
	require.Len(t, lanes.Blocked, 1)
	assert.Equal(t, "scanner", lanes.Blocked[0].Holder)
	a.ok(a.next("").at("confirm"), "")

	a.refused(http.StatusBadRequest, "invalid", a.post(r.at("confirm?handled=5"), ""))
	a.refused(http.StatusBadRequest, "invalid", a.post(r.at("nack?handled=4"), ""))
	a.refused(http.StatusBadRequest, "invalid", a.post(r.at("confirm"), `{"handled":2}`))
	for range 2 {
		a.ok(r.at("nack?handled=2&reason=no+stock&retry_after=1ms"), "")
	}
	a.refused(http.StatusGone, "lease-lost", a.post(r.at("confirm"), ""))

	r = a.next("&batch_size=4")
	assert.Equal(t, []string{"3"}, r.texts())
	assert.Equal(t, 2, r.Messages[0].Attempt)
	a.ok(r.at("confirm"), "")
	a.ok(a.next("&batch_size=4").at("release?handled=1"), "")
	r = a.next("&batch_size=4")
	assert.Equal(t, []string{"5"}, r.texts())
	assert.Equal(t, 1, r.Messages[0].Attempt)
}

func TestTimeoutsReachTheAttemptLimit(t *testing.T) {
	a := start(t)
	a.publishAll("k", "poison", "hopeless", "good")
	var stale run
	for attempt := 1; attempt <= 2; attempt++ {
		stale = a.next("&max_attempts=2&on_limit=dead")
		assert.Equal(t, []string{"poison"}, stale.texts())
		assert.Equal(t, attempt, stale.Messages[0].Attempt)
		a.ok(stale.at("extend?timeout=200ms"), "")
	}
	hopeless := a.next("")
	assert.Contains(t, a.refused(http.StatusGone, "lease-lost", a.post(stale.at("confirm"), "")).Detail, "timed out")
	a.ok(hopeless.at("nack?permanent=true"), "")
	assert.Equal(t, []string{"good"}, a.next("").texts())
	assert.EqualValues(t, 2, a.group().Dead)
}

func TestAForgedReceiptChangesNothing(t *testing.T) {
	a := start(t)
	a.publishAll("k", "1")
	r := a.next("")
	for _, change := range []func(*wire.Receipt){
		func(r *wire.Receipt) { r.Loan[0]++ },
		func(r *wire.Receipt) { r.Group = "other" },
		func(r *wire.Receipt) { r.Partition.Index++ },
		func(r *wire.Receipt) { r.Partition.TopicId++ },
		func(r *wire.Receipt) { r.Partition.Topic = "other" },
	} {
		forged, refusal := wire.ParseReceipt(r.Receipt)
		require.Nil(t, refusal)
		change(forged)
		a.refused(http.StatusGone, "lease-lost", a.post(run{Receipt: forged.Text()}.at("confirm"), ""))
	}
	noTopicID := &wire.Receipt{Partition: &wire.Partition{Topic: "other"}, Group: "billing", Loan: make([]byte, 16)}
	for _, receipt := range []string{"null", r.Receipt[:len(r.Receipt)-1], r.Receipt + "A", noTopicID.Text(), strings.Repeat("A", 5000)} {
		a.refused(http.StatusBadRequest, "invalid", a.post(run{Receipt: receipt}.at("confirm"), ""))
	}
	assert.Len(t, must(a.client.Admin().Topics(t.Context())), 1)
	assert.EqualValues(t, 1, a.group().Backlog)
	a.ok(r.at("confirm"), "")
	assert.Zero(t, a.group().Backlog)
}

func TestAPullMakesItsGroupOnlyOnce(t *testing.T) {
	a := start(t)
	a.refused(http.StatusNotFound, "not-found", a.post(billing+"?must_exist=true", ""))
	a.ok("/v1/messages", list(keyed("eu-1", "wanted"), keyed("us-1", "skipped")))
	a.refused(http.StatusNotFound, "not-found", a.post(billing+"?must_exist=true", ""))
	a.ok(a.next("&key_pattern=eu-*&filter=true&strict=true&max_attempts=3").at("release"), "")
	a.refused(http.StatusConflict, "exists", a.post(billing+"?key_pattern=us-*", ""))
	a.ok(a.next("&max_attempts=9&must_exist=true").at("release"), "")
	assert.Equal(t, []string{"wanted"}, a.ready())
	assert.Equal(t, 3, a.group().FailurePolicy.MaxAttempts)
}

func TestAWaitingPullHearsOfAnyPartition(t *testing.T) {
	a := start(t)
	a.createOrders(8)
	answered := a.waiting("")
	a.ok(orders+"?key=k", "late")
	runs := receive(t, answered).Runs
	require.Len(t, runs, 1)
	assert.Equal(t, []string{"late"}, runs[0].texts())
	assert.Empty(t, a.ok(billing+"?wait=50ms", "").Runs)
}

func TestNoPartitionWaitsBehindAnothersBacklog(t *testing.T) {
	a := start(t)
	const partitions = 4
	a.createOrders(partitions)
	for key := range 16 {
		a.publishAll(fmt.Sprint(key), "x")
	}
	// Nothing is confirmed, so each partition stays as ready as the others.
	served := map[int]bool{}
	for i := 0; i < 200 && len(served) < partitions; i++ {
		r := a.next("")
		served[r.Messages[0].Partition] = true
		a.ok(r.at("release"), "")
	}
	assert.Len(t, served, partitions)
}

func TestAnAnswerEndsAtAMebibyte(t *testing.T) {
	a := start(t)
	large := strings.Repeat("x", 600<<10)
	for _, key := range []string{"a", "a", "b", "c"} {
		a.ok(orders+"?key="+key, large)
	}
	for range 2 {
		runs := a.ok(billing+"?runs=9&batch_size=9&timeout=10m", "").Runs
		require.Len(t, runs, 2)
		for _, r := range runs {
			require.Len(t, r.Messages, 1)
			assert.Equal(t, 1, r.Messages[0].Attempt)
			a.ok(r.at("confirm"), "")
		}
	}
	assert.Zero(t, a.group().Backlog)
}

func TestAPullStandsByForAConsumerOfHigherPriority(t *testing.T) {
	a := start(t)
	puller := must(a.client.NewPuller(t.Context(), lanemq.ConsumerConfig{Topic: "orders", Group: "billing", Priority: 5, Lease: time.Minute}))
	a.publishAll("k", "1")
	assert.Empty(t, a.ready())
	a.ok(a.next("&priority=5").at("release"), "")
	answered := a.waiting("")
	require.NoError(t, puller.Close())
	assert.Len(t, receive(t, answered).Runs, 1)
}

func TestPullsAndConsumersShareAGroupInOrder(t *testing.T) {
	a := start(t)
	a.createOrders(3)
	const keys, each = 8, 12
	var want []string
	for i := range each {
		want = append(want, fmt.Sprint(i))
	}
	var mu sync.Mutex
	got, left := map[string][]string{}, keys*each
	done, finish := context.WithCancel(t.Context())
	defer finish()
	handle := func(key, text string) {
		mu.Lock()
		defer mu.Unlock()
		got[key] = append(got[key], text)
		if left--; left == 0 {
			finish()
		}
	}
	// Its one worker waits for the pulls, so that both kinds surely get work.
	pushed, pulled := make(chan struct{}), make(chan struct{})
	hasPushed, hasPulled := sync.OnceFunc(func() { close(pushed) }), sync.OnceFunc(func() { close(pulled) })
	defer hasPulled()
	must(a.client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: "orders", Group: "billing", Concurrency: 1, Lease: time.Minute},
		func(_ context.Context, d *lanemq.Delivery) error {
			hasPushed()
			<-pulled
			handle(d.Key, string(d.Payload))
			return nil
		}))
	for key := range keys {
		a.publishAll(fmt.Sprint(key), want...)
	}
	receive(t, pushed)
	var pullers sync.WaitGroup
	defer pullers.Wait()
	defer finish()
	for range 3 {
		pullers.Go(func() {
			for done.Err() == nil {
				for _, r := range a.post(billing+"?wait=100ms&runs=2&batch_size=2&timeout=10m", "").Runs {
					for _, m := range r.Messages {
						handle(m.Key, m.Text)
					}
					assert.Equal(t, http.StatusNoContent, a.post(r.at("confirm"), "").Status)
					hasPulled()
				}
			}
		})
	}
	receive(t, done.Done())
	pullers.Wait()
	for key := range keys {
		assert.Equal(t, want, got[fmt.Sprint(key)])
	}
}
