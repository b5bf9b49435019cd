package partition

import (
	"slices"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/ordering"
)

// group is what one group owes, and who is working on it.
//
// What it owes is journaled as a bit for each message, in the segments where
// it owes any, so a message that it has no part in costs it nothing. Its lanes
// are not journaled: they are fed from those bits and the segments' indexes,
// the same way after a write, after a restart and when the group is new.
type group struct {
	// Group is replaced whole, and never changed.
	*journal.Group
	filter *filter.Filter
	// owed counts its bits. Those of dead messages stay set, which keeps them stored.
	owed int
	// owedBytes is at least their size, if the group has a limit on that.
	owedBytes uint64
	// priorities counts the members by theirs, and top is the highest.
	priorities map[int32]int
	top        int32
	idleTimer  *timer
	deleted    bool
	// streams counts its consumers' streams, and called means that the watchers have heard of it since the last.
	streams    int
	called     bool
	broadcasts *broadcasts
	members    map[uuid.UUID]*member
	pausedKeys map[string]bool
	// occupied counts, by key, the leases that have a key and no run.
	occupied map[string]int
	failures
	loans loans
	// recent saves most confirms the search for their segment.
	recent *unconfirmed
	// confirms are for the open batch. lastConfirm is the latest of them.
	confirms    *journal.Confirm
	lastConfirm uint64
	// expiredIn is the batch that has its latest expiries.
	expiredIn uint64
	// handled and failedAttempts count from the load.
	handled, failedAttempts uint64

	lanes *ordering.Scheduler
	// fed is the offset up to which the lanes are complete, and waitsFor the
	// segment, if not 0, whose index they need in order to go on.
	fed, waitsFor uint64
	// owesTo is above every offset that it owes.
	owesTo uint64
	// touched means that it is in that list, and memory is its part of the partition's.
	touched bool
	memory  int
	// sifted is what SiftFrom was in the last durable write.
	sifted     uint64
	wantsFetch bool

	// awaited counts what must end before any run is handed out: members from
	// before the start that have yet to reclaim their runs, the rebuilding of
	// lanes that loans have, a seek that is not durable, and the runs from before it.
	awaited int
	// moving counts the seeks among those.
	moving int
	// idle has the consumers that wait for a run and have room for one.
	idle []*Consumer
}

func newGroup(record *journal.Group) *group {
	return &group{Group: record, lanes: ordering.New(), members: map[uuid.UUID]*member{}, occupied: map[string]int{}, priorities: map[int32]int{}}
}

func (g *group) backlog() int { return g.owed - g.dead }

// lane is where a message goes in this group.
func (g *group) lane(key, subKey string) ordering.Lane {
	if g.GetConfig().GetStrict() {
		return ordering.Lane{Key: key}
	}
	return ordering.Lane{Key: key, SubKey: subKey}
}

func (g *group) laneOf(stored *journal.Lane) ordering.Lane {
	return g.lane(stored.GetKey(), stored.GetSubKey())
}

// groups has a partition's groups.
type groups struct {
	all    []*group // by ID
	byName map[string]*group
	// Each is among the unfiltered, or in the index.
	unfiltered []*group
	filtered   filter.Index[*group]
	// incarnation is the latest that any has had.
	incarnation uint32
	// mostOwed is at least what any owes, and touched has those that the next write's
	// end must look at. So a group that a message skips costs it nothing.
	mostOwed int
	touched  []*group
	memory   int
}

func (s *groups) byID(id uint32) *group {
	i, found := slices.BinarySearchFunc(s.all, id, func(g *group, id uint32) int { return int(g.GetId()) - int(id) })
	if !found {
		return nil
	}
	return s.all[i]
}

func (s *groups) add(g *group) {
	s.all, s.byName[g.GetName()] = append(s.all, g), g
	if g.filter == nil {
		s.unfiltered = append(s.unfiltered, g)
	} else {
		s.filtered.Add(g.filter, g)
	}
}

func (s *groups) remove(gone *group) {
	isGone := func(g *group) bool { return g == gone }
	s.all = slices.DeleteFunc(s.all, isGone)
	delete(s.byName, gone.GetName())
	if gone.deleted = true; gone.filter == nil {
		s.unfiltered = slices.DeleteFunc(s.unfiltered, isGone)
	} else {
		s.filtered.Remove(gone.filter, gone)
	}
}

// HasExpressions reports whether an append may take long, because filters must evaluate each message.
func (p *Partition) HasExpressions() bool {
	return p.groups.filtered.Expressions()+p.broadcasts.index.Expressions() > 0
}

func (p *Partition) inGroup(id uint32, change func(*group)) error {
	g := p.delays.group
	if id != 0 {
		g = p.groups.byID(id)
	}
	if g == nil {
		return journal.Corruptf("there is no group %d", id)
	}
	change(g)
	return nil
}

// putGroup makes a group or replaces its record.
func (p *Partition) putGroup(record *journal.Group) (*group, error) {
	g := p.groups.byID(record.GetId())
	if g == nil {
		g = newGroup(record)
		g.broadcasts = &p.broadcasts
		compiled, refusal := filter.Compile(record.GetConfig().GetFilter())
		if refusal != nil {
			return nil, journal.Corruptf("group %s: %v", record.GetName(), refusal)
		}
		g.filter = compiled
		p.groups.add(g)
	}
	g.Group, p.groups.incarnation = record, max(p.groups.incarnation, record.GetIncarnation())
	p.checkpoint.put(groupKey(g.GetId()), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Group{Group: record}}
	})
	return g, nil
}

func (p *Partition) applyPutGroup(put *journal.PutGroup) error {
	if put.GetSeekEnd() > 0 {
		p.openSegment().mentions = mentions{any: true}
	}
	moves := put.GetGroup().GetIncarnation() > p.groups.incarnation
	g, err := p.putGroup(put.GetGroup())
	if err == nil && moves {
		p.moveGroup(g, put.GetFrom())
	}
	return err
}

func (p *Partition) applyDeleteGroup(g *group) {
	p.dropLoans(g)
	for offset := range g.failed {
		p.dropFailure(g, offset)
	}
	for key := range g.pausedKeys {
		p.setKeyPaused(g, &journal.PausedKey{Key: key}, false)
	}
	for _, s := range p.segments {
		p.setOwed(g, s, nil)
	}
	p.checkpoint.drop(groupKey(g.GetId()))
	p.groups.remove(g)
	p.touch(g)
	p.tally = p.changedTally(func(t *journal.Tally) { t.Unclaimed = p.nextOffset })
}

func (p *Partition) setKeyPaused(g *group, record *journal.PausedKey, paused bool) {
	key := record.GetKey()
	g.lanes.Pause(key, paused || g.occupied[key] > 0)
	if !paused {
		delete(g.pausedKeys, key)
		p.checkpoint.drop(pausedKeyKey(g, key))
		return
	}
	if g.pausedKeys == nil {
		g.pausedKeys = map[string]bool{}
	}
	g.pausedKeys[key] = true
	p.checkpoint.put(pausedKeyKey(g, key), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_PausedKey{PausedKey: record}}
	})
}
