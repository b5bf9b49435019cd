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
// leave idle.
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
	length int
	next   uint64 // the lowest offset that may be added
}

// New returns an empty scheduler.
func New() *Scheduler {
	s := &Scheduler{keys: map[string]*key{}, pool: pool{held: map[uint64]bool{}}, holds: map[uint64]Hold{}}
	s.keyless = s.newKey("")
	return s
}

// Len counts the messages that have been added and not confirmed or removed.
func (s *Scheduler) Len() int { return s.length }

// Ready reports whether [Scheduler.Next] would return a run.
func (s *Scheduler) Ready() bool { return s.turns.first() != nil }

// Add puts a message at the tail of its lane. Offsets must rise from call to
// call, and Add panics if they do not. It keeps no reference to id's strings.
func (s *Scheduler) Add(id Lane, offset uint64, hold Hold) {
	if offset < s.next {
		panic(fmt.Sprintf("ordering: offset %d added after %d", offset, s.next-1))
	}
	s.next = offset + 1
	s.length++
	if hold != NoHold {
		s.holds[offset] = hold
	}
	if id.Key == "" {
		s.pool.add(offset, hold != NoHold)
		s.updateKeyless()
		return
	}
	l := s.makeLane(id)
	l.offsets.push(offset)
	if len(l.offsets) == 1 {
		s.update(l)
	}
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
		s.length--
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
	}
	if id.SubKey == "" {
		return &k.barriers
	}
	l := k.subs[id.SubKey]
	if l == nil {
		if k.subs == nil {
			k.subs = map[string]*lane{}
		}
		l = &lane{key: k, subKey: strings.Clone(id.SubKey)}
		k.subs[l.subKey] = l
	}
	return l
}
