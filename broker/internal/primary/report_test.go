package primary

import (
	"context"
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
	"github.com/lanemq/lanemq/internal/wire"
)

func startLonePrimary(t *testing.T) *Primary {
	log := slog.New(slog.DiscardHandler)
	s, err := pebble.Open(vfs.NewMem(), "data", log)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	set := NewSet(Config{
		CacheBytes: 1 << 20, LaneBytes: 1 << 20, InFlightBytes: 1 << 20, Logger: log,
		Partition: partition.Config{MaxBacklog: 100, SegmentMessages: 100, Jitter: func() float64 { return 0 }},
	}, loneOwner{})
	t.Cleanup(set.Close)
	target := catalog.Partition{ID: 1, Topic: "orders"}
	set.Own(target, s, nil)
	p, err := set.Primary(t.Context(), target)
	require.NoError(t, err)
	return p
}

func TestReportsDoNotWaitForAStuckPrimary(t *testing.T) {
	p := startLonePrimary(t)
	require.Equal(t, Serving, p.set.Reports(t.Context())[0].State)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	p.tell(func() {
		assert.Equal(t, Stuck, p.set.Reports(ended)[0].State)
		assert.Equal(t, Stuck, p.set.Reports(t.Context())[0].State, "it is not asked twice")
	})
}

func TestAFullBudgetShowsAsPressureAndShedding(t *testing.T) {
	p := startLonePrimary(t)
	require.False(t, p.set.Load().Pressed)
	for range 2 {
		release, refusal := p.slot.writer.unwritten.reserve(t.Context(), "", 1<<19)
		require.Nil(t, refusal)
		defer release()
	}
	require.True(t, p.set.Load().Pressed)
	require.EqualValues(t, 1<<20, p.set.Load().InFlight)

	message := wire.AppendMessage(nil, "id", "", "", nil, nil)
	_, err := p.Produce(t.Context(), partition.Sender{}, nil, &wire.ProduceRequest{Sequence: 1, Messages: [][]byte{message, message}})
	require.NoError(t, err)
	require.Equal(t, 2.0, testutil.ToFloat64(p.set.instruments.shed.WithLabelValues(causeInFlight)))
}
