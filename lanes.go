package lanemq

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

const defaultListed = 10

// LanesQuery narrows what [Group.Lanes] reports. Its zero value works.
type LanesQuery struct {
	// Key, if set, is the only one to report on.
	Key string
	// Limit is for each list. Default: 10. At most 1,000.
	Limit int
}

// LanesReport says where a group's work is, and what holds it up.
type LanesReport struct {
	// ByBacklog and ByRate have the top keys, largest first. Among more than
	// 50,000 keys, ByBacklog may miss those that have under 32 messages.
	ByBacklog, ByRate []KeyStatus
	// Blocked is in the order of the reasons, and within each the oldest first.
	// Without a Key, lanes behind a barrier are looked for only in the keys that
	// are listed for another cause.
	Blocked []BlockedLane
}

// KeyStatus describes one key. The empty key stands for the keyless messages.
type KeyStatus struct {
	Key     string
	Backlog int
	// Rate is the messages published a second, from a sample of the last 10 to 20 s.
	Rate float64
	// Lanes is how wide the key is split, and Workers how many of its runs consumers have.
	Lanes, Workers int
}

// BlockReason is why a lane's next message cannot be handed out.
type BlockReason string

// The reasons, most pressing first.
const (
	// BlockedHeld has reached the attempt limit, and waits for an operator.
	BlockedHeld BlockReason = "held"
	// BlockedRetry has failed, and waits for its next attempt or is in it.
	BlockedRetry BlockReason = "retry"
	// BlockedUndecided is a half whose transaction is not decided.
	BlockedUndecided BlockReason = "undecided"
	// BlockedPaused is in a key or group that is paused.
	BlockedPaused BlockReason = "paused"
	// BlockedHolder is with a consumer.
	BlockedHolder BlockReason = "holder"
	// BlockedBarrier waits for a barrier of its key, or is one and waits for all before it.
	BlockedBarrier BlockReason = "barrier"
	// BlockedReady could be, and waits for a consumer with room. Only a trace has it.
	BlockedReady BlockReason = "ready"
	// BlockedLoading is in a group that is reading its backlog after a start or a
	// seek, or waits to hear what its consumers are running. Only a trace has it.
	BlockedLoading BlockReason = "loading"
)

// blockReasons is in the order of the protocol's, from 1.
var blockReasons = []BlockReason{BlockedHeld, BlockedRetry, BlockedUndecided, BlockedPaused, BlockedHolder, BlockedBarrier, BlockedReady, BlockedLoading}

// BlockedLane is a lane that waits, and why.
type BlockedLane struct {
	Key, SubKey string
	Reason      BlockReason
	Backlog     int
	// Location is that of its next message, and Attempts and LastError tell of
	// that one's failures.
	Location
	Attempts  int
	LastError string
	// Since is when a consumer took it or, if none has it, when it last failed.
	// For an undecided half, it is when that was prepared.
	Since, RetryAt time.Time
	// Holder is the [ConsumerConfig.Name] of the consumer that has it, if one does.
	Holder string
	// Transaction and ProducerGroup are those of an undecided half.
	Transaction   uuid.UUID
	ProducerGroup string
	// Barrier is the offset of the barrier that it waits for, or is.
	Barrier uint64
}

// Lanes reports the group's hot keys and blocked lanes. It needs every partition to be up.
func (g *Group) Lanes(ctx context.Context, query LanesQuery) (LanesReport, error) {
	limit := cmp.Or(query.Limit, defaultListed)
	if limit < 1 || limit > wire.MaxListed {
		return LanesReport{}, invalidf("the Limit is %d; it must be from 1 to %d", limit, wire.MaxListed)
	}
	if refusal := wire.CheckKey(query.Key); refusal != nil {
		return LanesReport{}, fromWire(refusal)
	}
	var mu sync.Mutex
	var blocked []BlockedLane
	keys := map[string]KeyStatus{}
	err := g.each(ctx, false, func(partition *wire.Partition) error {
		request := &wire.DescribeLanesRequest{Partition: partition, Group: g.name, Key: unlessEmpty(query.Key), Limit: uint32(limit)}
		response, err := ask(ctx, g.client, request, wire.AdminServiceClient.DescribeLanes)
		mu.Lock()
		defer mu.Unlock()
		addKeys(keys, slices.Concat(response.GetByBacklog(), response.GetByRate()))
		for _, lane := range response.GetBlocked() {
			blocked = append(blocked, toBlockedLane(int(partition.GetIndex()), lane))
		}
		return err
	})
	if err != nil {
		return LanesReport{}, err
	}
	slices.SortFunc(blocked, func(a, b BlockedLane) int {
		return cmp.Or(slices.Index(blockReasons, a.Reason)-slices.Index(blockReasons, b.Reason), cmp.Compare(a.Offset, b.Offset), a.Partition-b.Partition)
	})
	return LanesReport{
		ByBacklog: topKeys(keys, limit, func(k KeyStatus) float64 { return float64(k.Backlog) }),
		ByRate:    topKeys(keys, limit, func(k KeyStatus) float64 { return k.Rate }),
		Blocked:   blocked[:min(len(blocked), limit)],
	}, nil
}

// addKeys sums up a key that is spread over partitions.
func addKeys(sums map[string]KeyStatus, ofPartition []*wire.KeyStatus) {
	seen := map[string]bool{}
	for _, k := range ofPartition {
		if sum := sums[k.GetKey()]; !seen[k.GetKey()] {
			seen[k.GetKey()] = true
			sums[k.GetKey()] = KeyStatus{
				Key: k.GetKey(), Backlog: sum.Backlog + int(k.GetBacklog()), Rate: sum.Rate + k.GetRate(),
				Lanes: sum.Lanes + int(k.GetLanes()), Workers: sum.Workers + int(k.GetRuns()),
			}
		}
	}
}

func topKeys(keys map[string]KeyStatus, limit int, by func(KeyStatus) float64) []KeyStatus {
	top := slices.SortedFunc(maps.Values(keys), func(a, b KeyStatus) int { return cmp.Or(cmp.Compare(by(b), by(a)), cmp.Compare(a.Key, b.Key)) })
	top = slices.DeleteFunc(top, func(k KeyStatus) bool { return by(k) == 0 })
	return top[:min(len(top), limit)]
}

func toBlockedLane(partition int, l *wire.BlockedLane) BlockedLane {
	return BlockedLane{
		Reason: named(blockReasons, l.GetReason()),
		Key:    l.GetKey(), SubKey: l.GetSubKey(), Backlog: int(l.GetBacklog()), Location: Location{partition, l.GetOffset()},
		Attempts: int(l.GetAttempts()), LastError: l.GetLastError(), Since: toTime(l.GetSince()), RetryAt: toTime(l.GetRetryAt()),
		Holder: l.GetHolder(), Transaction: toID(l.GetTransaction()), ProducerGroup: l.GetProducerGroup(), Barrier: l.GetBarrier(),
	}
}

// named is empty for a number that names, which start at 1, lacks.
func named[Name ~string, Number ~int32](names []Name, n Number) Name {
	if n < 1 || int(n) > len(names) {
		return ""
	}
	return names[n-1]
}

// PausedKeys lists, in order, the keys that are paused in any partition.
func (g *Group) PausedKeys(ctx context.Context) ([]string, error) {
	var mu sync.Mutex
	keys := map[string]bool{}
	err := g.each(ctx, false, func(partition *wire.Partition) error {
		for request := (&wire.ListPausedKeysRequest{Partition: partition, Group: g.name}); ; {
			page, err := ask(ctx, g.client, request, wire.AdminServiceClient.ListPausedKeys)
			if err != nil || len(page.GetKeys()) == 0 {
				return err
			}
			mu.Lock()
			for _, key := range page.GetKeys() {
				keys[key], request.After = true, &key
			}
			mu.Unlock()
		}
	})
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(keys)), nil
}
