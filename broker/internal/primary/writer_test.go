package primary

import (
	"log/slog"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
	"github.com/lanemq/lanemq/internal/wire"
)

// loneOwner owns everything, and gives the topic "costly" a group with an expression.
type loneOwner struct{ Owner }

func (loneOwner) Leased() bool                    { return true }
func (loneOwner) Deleting(catalog.Partition) bool { return false }
func (loneOwner) Generation() uint64              { return 0 }
func (loneOwner) ID() uuid.UUID                   { return uuid.Nil }

func (loneOwner) Settings(p catalog.Partition) *wire.Settings {
	s := &wire.Settings{DedupWindowMs: 1000, RetentionMs: 1 << 30, RetentionBytes: 1 << 30, MaxGroups: 1}
	if p.Topic == "costly" {
		s.Groups = []*wire.DeclaredGroup{{Name: "g", Config: &wire.GroupConfig{Filter: &wire.Filter{Expression: `key == ""`}}}}
	}
	return s
}

func TestPartitionThatIsBusyFilteringHoldsUpNoOthersWrite(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	s, err := pebble.Open(vfs.NewMem(), "data", log)
	require.NoError(t, err)
	defer s.Close()
	set := NewSet(Config{
		CacheBytes: 1 << 20, LaneBytes: 1 << 20, InFlightBytes: 1 << 20, Logger: log,
		Partition: partition.Config{MaxBacklog: 100, SegmentMessages: 100, Jitter: func() float64 { return 0 }},
	}, loneOwner{})
	defer set.Close()
	var primaries []*Primary
	for id, topic := range []string{"costly", "other"} {
		target := catalog.Partition{ID: uint64(id + 1), Topic: topic}
		set.Own(target, s, nil)
		p, err := set.Primary(t.Context(), target)
		require.NoError(t, err)
		_, err = p.DescribePartition(t.Context(), nil)
		require.NoError(t, err)
		primaries = append(primaries, p)
	}

	// As an append does while it filters, with an earlier write still to be taken.
	costly, written := primaries[0], make(chan error, 1)
	costly.tell(func() {
		costly.queued = true
		costly.slot.writer.enqueue(share{primary: costly})
		go func() {
			request := &wire.ProduceRequest{Sequence: 1, Messages: [][]byte{wire.AppendMessage(nil, "id", "", "", nil, nil)}}
			_, err := primaries[1].Produce(t.Context(), partition.Sender{}, nil, request)
			written <- err
		}()
		select {
		case err := <-written:
			assert.NoError(t, err)
		case <-time.After(time.Minute):
			t.Error("the writer waits for the busy partition")
		}
	})
}

func TestBucketHoldsToItsRate(t *testing.T) {
	m, now := meters{byName: map[string]*meter{}}, time.Now()
	limits := []limit{{"user a", &wire.Rate{Messages: 100}}, {"domain d", &wire.Rate{Bytes: 10_000}}}
	taken := 0
	for range 10_000 {
		if now = now.Add(time.Millisecond); m.take(now, limits, partition.Usage{Messages: 1, Bytes: 10}) == nil {
			taken++
		}
	}
	assert.InDelta(t, 100+10*100, taken, 1)

	now = now.Add(time.Second + time.Millisecond)
	require.Nil(t, m.take(now, limits, partition.Usage{Messages: 1, Bytes: 50_000}))
	refusal := m.take(now, limits, partition.Usage{Messages: 1, Bytes: 10})
	assert.Contains(t, refusal.GetReason(), "domain d is past its rate of 10000 bytes")
	assert.InDelta(t, 4001, refusal.GetRetryAfterMs(), 1)
}
