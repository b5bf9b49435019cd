package partition

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

// maxInspected bounds the lanes that one report looks at for each kind of
// cause, since the partition does nothing else meanwhile.
const maxInspected = 20_000

// statusBytes ends the lists of groups, so that all of a topic's fit one frame.
const statusBytes = 8 << 20

// Status describes the partition, with changes that are not yet durable.
func (p *Partition) Status() *wire.PartitionStatus {
	p.recount()
	status := &wire.PartitionStatus{
		NextOffset: p.nextOffset, JournalBytes: p.bytes, Undecided: uint64(len(p.halves)), InDoubt: uint64(p.inDoubt),
		Delayed: uint64(p.delays.group.owed), Rejoined: p.rejoined,
		Unconfirmed: uint64(p.Usage().Messages), UnconfirmedBytes: uint64(p.Usage().Bytes), Retained: uint64(p.retained.len()),
		Subscribers: uint32(p.broadcasts.index.Len()), CutOff: p.broadcasts.cutOff,
		Expired: p.tally.GetExpired(), EndedGroups: p.tally.GetEndedGroups(), EndedMessages: p.tally.GetEndedMessages(),
		Duplicates: p.duplicates, OldestUndecidedMs: p.oldestUndecided(),
	}
	if p.broadcasts.early != nil {
		status.Subscribers--
	}
	oldest := p.oldestOwed()
	for room := statusBytes / max(p.cfg.Routing.Partitions, 1); room > 0 && len(status.GetGroups()) < len(p.groups.all); {
		g := p.groups.all[len(status.GetGroups())]
		described := &wire.GroupStatus{
			Name: g.GetName(), Config: g.GetConfig(), Consumers: uint32(len(g.members)),
			Backlog: uint64(g.backlog()), Failing: uint64(len(g.failed) - g.dead), Held: uint64(g.held), Dead: uint64(g.dead),
			Dropped: g.GetDropped(), Expired: g.GetExpired(), Paused: g.GetPaused(), PausedKeys: uint32(len(g.pausedKeys)),
			OldestMs: oldest[g], ReadyLanes: uint64(g.readyLanes()), Confirmed: g.handled, FailedAttempts: g.failedAttempts,
		}
		status.Groups, room = append(status.Groups, described), room-proto.Size(described)
	}
	status.UnlistedGroups = uint64(len(p.groups.all) - len(status.GetGroups()))
	return status
}

func (g *group) readyLanes() int {
	ready, running := g.lanes.ReadyLanes()
	if g.GetPaused() {
		return running
	}
	return ready + running
}

// PausedKeys returns a group's, in no order.
func (p *Partition) PausedKeys(group string) ([]string, *wire.Error) {
	g, err := p.findGroup(group)
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Keys(g.pausedKeys)), nil
}

// DescribeLanes reports a group's hot keys and blocked lanes.
func (p *Partition) DescribeLanes(request *wire.DescribeLanesRequest) (*wire.DescribeLanesResponse, *wire.Error) {
	g, err := p.findGroup(request.GetGroup())
	limit := int(request.GetLimit())
	if err == nil && (limit < 1 || limit > wire.MaxListed) {
		err = invalidf("the limit is %d; it must be from 1 to %d", limit, wire.MaxListed)
	}
	if err != nil {
		return nil, err
	}
	rates := p.traffic.rates(p.now)
	describe := func(keys ...string) (described []*wire.KeyStatus) {
		for _, key := range keys[:min(len(keys), limit)] {
			k := g.lanes.Key(key)
			described = append(described, &wire.KeyStatus{Key: key, Backlog: uint64(k.Backlog), Rate: rates[key], Lanes: uint64(k.Lanes), Runs: uint32(k.Runs)})
		}
		return described
	}
	largest, fastest := []string{request.GetKey()}, []string{request.GetKey()}
	if request.Key == nil {
		largest = nil
		for _, k := range g.lanes.Largest(limit) {
			largest = append(largest, k.Key)
		}
		fastest = slices.SortedFunc(maps.Keys(rates), func(a, b string) int { return cmp.Or(cmp.Compare(rates[b], rates[a]), cmp.Compare(a, b)) })
	}
	r := laneReport{g: g, key: request.Key, blocked: map[uint64]*wire.BlockedLane{}, keys: map[string]bool{}}
	r.findBlocked(p, largest)
	blocked := slices.SortedFunc(maps.Values(r.blocked), func(a, b *wire.BlockedLane) int {
		return cmp.Or(cmp.Compare(a.GetReason(), b.GetReason()), cmp.Compare(a.GetOffset(), b.GetOffset()))
	})
	return &wire.DescribeLanesResponse{ByBacklog: describe(largest...), ByRate: describe(fastest...), Blocked: blocked[:min(len(blocked), limit)]}, nil
}

// laneReport finds blocked lanes from their causes, which are few, and not by
// going through the lanes, which may be millions.
type laneReport struct {
	g       *group
	key     *string
	blocked map[uint64]*wire.BlockedLane // by the offset of the lane's next message
	// keys have a blocked lane, so others of theirs may wait for a barrier.
	keys map[string]bool
	left int
}

// add returns nil unless the message is next in a lane that is wanted, and has no reason yet.
func (r *laneReport) add(lane ordering.Lane, offset uint64, reason wire.BlockedLane_Reason) *wire.BlockedLane {
	if r.left == 0 || r.blocked[offset] != nil || r.key != nil && *r.key != lane.Key {
		return nil
	}
	status, ok := r.g.lanes.Lane(lane)
	if lane.Key != "" && (!ok || status.First != offset) {
		return nil
	}
	f := r.g.failureOf(offset)
	r.left--
	r.keys[lane.Key] = true
	r.blocked[offset] = &wire.BlockedLane{
		Key: lane.Key, SubKey: lane.SubKey, Reason: reason, Backlog: uint64(max(status.Backlog, 1)), Offset: offset,
		Attempts: f.GetAttempt(), LastError: f.GetReason(), Since: f.GetTime(),
	}
	return r.blocked[offset]
}

func (r *laneReport) findBlocked(p *Partition, largest []string) {
	g := r.g
	r.left = maxInspected
	for _, m := range g.members {
		for _, l := range m.runs {
			if l.run == nil || len(l.run.Offsets()) == 0 {
				continue
			}
			if b := r.add(l.run.Lane(), l.run.Offsets()[0], wire.BlockedLane_REASON_HOLDER); b != nil {
				b.Holder, b.Since = cmp.Or(m.name, storedID(m.GetConsumer()).String()), l.since
				// Its being tried again just now must not hide a message that keeps failing.
				if b.GetAttempts() > 0 {
					b.Reason = wire.BlockedLane_REASON_RETRY
				}
			}
		}
	}
	r.findLent()
	for _, state := range []journal.Failure_State{journal.Failure_STATE_HELD, journal.Failure_STATE_UNSPECIFIED} {
		r.findFailed(state)
	}
	r.left = maxInspected
	for _, h := range p.halves {
		if r.left == 0 {
			break
		}
		for i, lane := range h.GetLanes() {
			offset := h.GetFirstOffset() + uint64(i)
			if s := p.segmentOf(offset); s == nil || !s.owedBy(g).has(int(offset-s.first)) {
				continue
			}
			if b := r.add(g.laneOf(lane), offset, wire.BlockedLane_REASON_UNDECIDED); b != nil {
				b.Transaction, b.ProducerGroup, b.Since = h.GetTransaction(), h.GetProducerGroup(), h.GetTime()
			}
		}
	}
	r.findWaiting(slices.Concat(slices.Sorted(maps.Keys(g.pausedKeys)), largest, slices.Sorted(maps.Keys(r.keys))))
}

func (r *laneReport) findFailed(state journal.Failure_State) {
	reason := wire.BlockedLane_REASON_RETRY
	if state == journal.Failure_STATE_HELD {
		reason = wire.BlockedLane_REASON_HELD
	}
	r.left = maxInspected
	for offset, f := range r.g.failed {
		if r.left == 0 {
			return
		}
		if f.GetState() != state {
			continue
		}
		if b := r.add(r.g.laneOf(f.GetLane()), offset, reason); b != nil {
			b.RetryAt = f.GetRetryAt()
		}
	}
}

// findWaiting goes through the lanes of some keys, for those that are paused or behind a barrier.
func (r *laneReport) findWaiting(keys []string) {
	r.left = maxInspected
	for _, key := range keys {
		if r.key != nil && *r.key != key {
			continue
		}
		seen := 0
		for lane := range r.g.lanes.Lanes(key) {
			if r.g.GetPaused() || r.g.pausedKeys[key] {
				r.add(lane.Lane, lane.First, wire.BlockedLane_REASON_PAUSED)
			} else if lane.Waits {
				if b := r.add(lane.Lane, lane.First, wire.BlockedLane_REASON_BARRIER); b != nil {
					b.Barrier = lane.Barrier
				}
			}
			if seen++; seen >= max(maxInspected/len(keys), 1) || r.left == 0 {
				break
			}
		}
	}
}
