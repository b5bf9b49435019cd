package broker

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

// fill stores so many segments' worth of messages, whose IDs count from 0.
func (f *fixture) fill(segments int) {
	const each = 128
	for i := range segments {
		messages := make([]lanemq.Message, each)
		for n := range messages {
			messages[n] = lanemq.Message{Topic: "orders", ID: fmt.Sprint(i*each + n), Key: fmt.Sprint("k", i*each+n), Payload: make([]byte, 64<<10)}
		}
		_, err := f.producer.Publish(f.t.Context(), messages...)
		require.NoError(f.t, err)
	}
}

func (f *fixture) trace(id string) lanemq.TracePage {
	page, err := f.client.Admin().Trace(f.t.Context(), lanemq.TraceQuery{Term: id})
	require.NoError(f.t, err)
	return page
}

func TestATraceReadsOneBatchAndSaysWhatRetentionTook(t *testing.T) {
	s := &faulty{Store: openStore(t, vfs.NewMem(), "data")}
	f := startOn(t, s)
	ctx, admin := t.Context(), f.client.Admin()
	f.fill(3)
	cfg := lanemq.ConsumerConfig{Topic: "orders", Group: "g", Lease: time.Minute}
	consumer, err := f.client.Consume(ctx, cfg, func(_ context.Context, d *lanemq.Delivery) error {
		if d.ID == "5" {
			return lanemq.Permanent(nil)
		}
		return nil
	})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		status, err := admin.Topic(ctx, "orders")
		return err == nil && status.Groups["g"].Backlog == 1 && status.Groups["g"].Held == 1
	}, patience, 5*time.Millisecond)
	require.NoError(t, consumer.Close())

	s.read.Store(0)
	page := f.trace("130")
	require.Less(t, s.read.Load(), int64(5<<20), "of 24 MiB, in batches of up to a frame")
	require.Len(t, page.Messages, 1)
	m := page.Messages[0]
	require.Equal(t, []any{lanemq.StateConfirmed, false, time.Time{}}, []any{m.Groups[0].State, m.Incomplete, page.DeletedUntil})
	s.read.Store(0)
	require.Empty(t, f.trace("no such").Messages)
	require.Less(t, s.read.Load(), int64(64<<10))

	require.NoError(t, admin.ConfigureTopic(ctx, "orders", lanemq.Settings{Retention: time.Second}))
	for deadline := time.Now().Add(patience); len(f.trace("5").Messages[0].Events) > 1; time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waiting for retention to take the record of the failure")
	}
	stuck := f.trace("5").Messages[0]
	require.Equal(t, []any{true, lanemq.BlockedHeld, 1}, []any{stuck.Incomplete, stuck.Groups[0].Waits[0].Reason, stuck.Groups[0].Attempts})
	require.Equal(t, lanemq.StateUnknown, f.trace("4").Messages[0].Groups[0].State, "its batch stays, and the record of its confirm has gone")
	page = f.trace("200")
	require.Empty(t, page.Messages)
	require.False(t, page.DeletedUntil.Before(m.StoredAt))
}
