// Package ordering decides which messages may be handled now, so that each key
// keeps its order and none waits for another. It does no I/O, has no clock and
// starts no goroutine.
//
// Messages are known by their offsets, and fall into lanes:
//
//   - Those with a key and a sub-key are ordered within the sub-key.
//   - One with a key and no sub-key is a barrier. It waits for all before it in
//     its key, and all after it wait for it. So a key that has no sub-keys is
//     strictly ordered.
//   - Those with no key are a work queue, handed out oldest first.
//
// A worker asks for a [Run], the next few messages of one lane, and holds that
// lane until it ends the run. The key with the fewest runs out goes first, and
// its sub-keys take turns, so a hot key gets only the workers that other keys
// leave idle. Within a deep backlog, turns follow the order of the offsets as far
// as fairness allows, so that a caller can read the messages from disk in order.
package ordering

import (
	"fmt"
	"strings"
)

// Lane says what a message is ordered by. SubKey is ignored without a Key.
type Lane struct {
	Key, SubKey string
}

// Hold is a reason why a message may not be handed out. A held message keeps
// its place, so all that is ordered after it waits too.
type Hold uint8

// The reasons to hold a message.
const (
	NoHold Hold = iota
	// Undecided is for a message that may yet be removed.
	Undecided
	// Failed is for a message that waits to be tried again.
	Failed
)

// Scheduler holds one group's unconfirmed messages, at 8 bytes each. An empty
// lane costs nothing. It is not safe for concurrent use.
type Scheduler struct {
	keys map[string]*key
	// keyless takes turns like any key. Its messages are in pool.
	keyless *key
	pool    pool
	// spare has emptied keys to use again: when workers keep up, every message makes one.
	spare  []*key
	turns  turns
	holds  map[uint64]Hold
	paused map[string]bool
	// large has the keys with at least largeKey messages.
	large map[*key]struct{}
	// laneBytes is for the keys and sub-keys, and mostKeys for shrinking keys.
	laneBytes int
	mostKeys  int32
	length    int
	// ready counts the lanes that could start a run, and running the runs.
	ready, running int
	region         uint64
	noSplit        split
	noSub          sub
	next           uint64 // the lowest offset that may be added
}

// New returns an empty scheduler.
func New() *Scheduler {
	s := &Scheduler{
		keys: map[string]*key{}, pool: pool{held: map[uint64]bool{}},
		region: defaultRegion, holds: map[uint64]Hold{}, paused: map[string]bool{}, large: map[*key]struct{}{},
	}
	s.keyless = s.newKey("")
	return s
}

// Len counts the messages that have been added and not confirmed or removed.
func (s *Scheduler) Len() int { return s.length }

// Ready reports whether [Scheduler.Next] would return a run.
func (s *Scheduler) Ready() bool { return s.turns.first() != nil }

// ReadyLanes counts the lanes that could start a run now, and the runs that are
// out. A keyless message counts as a lane.
func (s *Scheduler) ReadyLanes() (ready, running int) { return s.ready, s.running }

// Starved reports whether a key that has no run out is ready. It would be next.
func (s *Scheduler) Starved() bool { return s.turns.first() == &s.turns.byRuns[0] }

// Add puts a message at the tail of its lane. Offsets must rise from call to
// call, and Add panics if they do not. It keeps no reference to id's strings.
func (s *Scheduler) Add(id Lane, offset uint64, hold Hold) {
	if offset < s.next {
		panic(fmt.Sprintf("ordering: offset %d added after %d", offset, s.next-1))
	}
	s.next = offset + 1
	if hold != NoHold {
		s.holds[offset] = hold
	}
	if id.Key == "" {
		s.pool.add(offset, hold != NoHold)
		s.count(s.keyless, 1)
		s.updateKeyless()
		return
	}
	l := s.makeLane(id)
	l.offsets.push(offset)
	if s.count(l.key, 1); l.offsets.len() == 1 {
		s.update(l)
	}
}

// count notes that k has n more messages.
func (s *Scheduler) count(k *key, n int) {
	was := k.length >= largeKey
	s.length, k.length = s.length+n, k.length+n
	if is := k.length >= largeKey; is && !was {
		s.large[k] = struct{}{}
	} else if was && !is {
		delete(s.large, k)
	}
}

// Pause starts no further run of a key, also for messages that are added later,
// until it is called with false. The empty key stands for the keyless messages.
func (s *Scheduler) Pause(name string, paused bool) {
	if delete(s.paused, name); paused {
		s.paused[strings.Clone(name)] = true
	}
	if l := s.lane(Lane{Key: name}); l != nil {
		l.key.paused = paused
		s.updateTurn(l.key)
	}
}

// Block holds a message as [Failed]. It reports false, and does nothing, unless
// the lane has the message, no run has that lane or message, and it is not undecided.
func (s *Scheduler) Block(id Lane, offset uint64) bool {
	l := s.lane(id)
	if l == nil || l.leased || !s.has(l, offset) || s.holds[offset] == Undecided {
		return false
	}
	if l.key == s.keyless && s.pool.take(offset) {
		s.pool.add(offset, true)
	}
	s.holds[offset] = Failed
	s.update(l)
	return true
}

// has is false for a keyless message that is in a run.
func (s *Scheduler) has(l *lane, offset uint64) bool {
	if l.key == s.keyless {
		return s.pool.has(offset)
	}
	_, found := l.offsets.before(offset)
	return found
}

// Unblock ends a message's hold. It does nothing unless the lane has the
// message, and it is held.
func (s *Scheduler) Unblock(id Lane, offset uint64) {
	if l := s.endHold(id, offset); l != nil {
		if l.key == s.keyless {
			s.pool.add(offset, false)
		}
		s.update(l)
	}
}

// Remove drops a held message. It does nothing unless the lane has the
// message, and it is held.
func (s *Scheduler) Remove(id Lane, offset uint64) {
	if l := s.endHold(id, offset); l != nil {
		l.offsets.remove(offset)
		s.count(l.key, -1)
		s.update(l)
	}
}

// endHold returns the message's lane, or nil if there was no such hold.
func (s *Scheduler) endHold(id Lane, offset uint64) *lane {
	l := s.lane(id)
	if l == nil || !s.held(offset) {
		return nil
	}
	if _, found := l.offsets.before(offset); !found && (l.key != s.keyless || !s.pool.release(offset)) {
		return nil
	}
	delete(s.holds, offset)
	return l
}

func (s *Scheduler) held(offset uint64) bool {
	return len(s.holds) > 0 && s.holds[offset] != NoHold
}

// lane returns nil if the lane is empty.
func (s *Scheduler) lane(id Lane) *lane {
	if id.Key == "" {
		return &s.keyless.barriers
	}
	k := s.keys[id.Key]
	switch {
	case k == nil:
		return nil
	case id.SubKey == "":
		return &k.barriers
	default:
		return k.subs[id.SubKey]
	}
}

func (s *Scheduler) makeLane(id Lane) *lane {
	k := s.keys[id.Key]
	if k == nil {
		k = s.newKey(strings.Clone(id.Key))
		s.keys[k.name] = k
		s.laneBytes += keyBytes + len(k.name)
	}
	if id.SubKey == "" {
		return &k.barriers
	}
	l := k.subs[id.SubKey]
	if l == nil {
		if k.split == &s.noSplit {
			k.split = &split{subs: map[string]*lane{}}
			s.laneBytes += splitBytes
		}
		both := &struct {
			lane
			rest sub
		}{rest: sub{subKey: strings.Clone(id.SubKey)}} // one allocation
		both.lane = lane{key: k, sub: &both.rest}
		l = &both.lane
		k.subs[l.subKey] = l
		s.laneBytes += subKeyBytes + len(l.subKey)
	}
	return l
}
