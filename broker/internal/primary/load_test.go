package primary

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
	"github.com/lanemq/lanemq/internal/wire"
)

// slowIndexes takes its time over each index, and knows the least that its clock can show.
type slowIndexes struct {
	store.Store
	told  time.Time
	spent time.Duration
}

func (s *slowIndexes) Now(ctx context.Context) (_ time.Time, err error) {
	s.told, err = s.Store.Now(ctx)
	s.spent = 0
	return s.told, err
}

func (s *slowIndexes) ReadChunks(ctx context.Context, id uint64, prefix string) ([]store.Chunk, error) {
	const pause = 100 * time.Millisecond
	time.Sleep(pause)
	s.spent += pause
	return s.Store.ReadChunks(ctx, id, prefix)
}

// A clock that was behind would date messages too early, and a seek to a time would give up later ones.
func TestASlowLoadDoesNotPutTheClockBack(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	s, err := pebble.Open(vfs.NewMem(), "data", log)
	require.NoError(t, err)
	defer s.Close()
	load := func(from store.Store) (*Set, *Primary) {
		set := NewSet(Config{
			CacheBytes: 1 << 20, LaneBytes: 1 << 20, InFlightBytes: 1 << 20, Logger: log,
			Partition: partition.Config{MaxBacklog: 100, SegmentMessages: 1, Jitter: func() float64 { return 0 }},
		}, loneOwner{})
		target := catalog.Partition{ID: 1, Topic: "costly"}
		set.Own(target, from, nil)
		p, err := set.Primary(t.Context(), target)
		require.NoError(t, err)
		return set, p
	}

	set, p := load(s)
	for sequence := range uint64(3) {
		request := &wire.ProduceRequest{Sequence: sequence + 1, Messages: [][]byte{wire.AppendMessage(nil, "id", "", "", nil, nil)}}
		_, err := p.Produce(t.Context(), partition.Sender{}, nil, request)
		require.NoError(t, err)
	}
	set.Close()

	slow := &slowIndexes{Store: s}
	set, p = load(slow)
	defer set.Close()
	require.NotZero(t, slow.spent, "the load has read no index")
	require.GreaterOrEqual(t, p.now(), slow.told.Add(slow.spent).UnixNano())
}
