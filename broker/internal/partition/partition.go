// Package partition is the state machine of one partition. Commands, clock
// readings and the store's results go in; writes and answers come out. It does
// no I/O and starts no goroutine, so a test can replay any history from a seed.
package partition

import (
	"container/list"
	"time"

	"github.com/google/btree"
	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// Config is a partition's settings. Every field is required.
type Config struct {
	// Index is its place in its topic's Routing, which says what keys it takes.
	Index   int
	Routing wire.Routing
	// Settings are those to start with; see Configure.
	Settings
	// Quotas returns those that the partition counts towards, given its own part.
	Quotas func(own Usage) []Quota
	// MaxBacklog refuses messages while a group owes this many.
	MaxBacklog int
	// NodeIsFull refuses messages while the node is at its limit on Memory.
	NodeIsFull func() bool
	// NodeIsPressed sheds broadcasts while the node is close to a limit.
	NodeIsPressed func() bool
	// CheckAfter is the wait before a half's first check-back. Later waits
	// double up to MaxCheckInterval.
	CheckAfter, MaxCheckInterval time.Duration
	// History is the store's.
	History uint64
	// SegmentMessages is how many messages may come between two checkpoints.
	SegmentMessages int
	// Jitter returns a random number in [0, 1).
	Jitter func() float64
}

// Partition is not safe for concurrent use.
//
// Its state has two parts. The journaled part is a fold of the journal's
// records (apply.go), and a checkpoint is a copy of it. The rest, such as
// lanes, runs and timers, is rebuilt from that at every start.
//
// A command changes the journaled part at once, before its record is written,
// so that the next command sees it and many can share one write. What keeps
// this safe is that nothing leaves early. The caller holds each answer back
// until the write after Sync is durable, and lanes learn of messages and
// decisions only in Durable. If a write fails, the caller drops the whole
// Partition and loads another, exactly as after a crash.
type Partition struct {
	id, epoch uint64
	cfg       Config
	// term is random, because a restored store repeats epochs, and offsets too.
	term uint64
	// now is the partition's time, in nanoseconds since 1970.
	now int64

	// The journaled state.
	last        position // of the latest sealed batch
	nextOffset  uint64
	segments    []*segment // the last is open
	bytes       uint64     // of all stored batches
	producers   map[uuid.UUID]*producer
	producersOf map[string]int // by user
	halves      map[uuid.UUID]*half
	decisions   decisions
	dedup       dedupLog
	groups      groups
	delays      delays
	retained    retained
	records     records
	// tally is replaced whole, and never changed.
	tally    *journal.Tally
	rejoined uint64 // how many offsets are copies of earlier messages

	checkpoint checkpoint
	writes     writes
	timers     timers
	// undecided has the offsets of the halves whose decision is not yet durable.
	undecided map[uint64]*journal.Half
	// due has the halves to ask about, by producer group, and dueChanges the
	// producer groups that have entered or left it since the caller last asked.
	due        map[string]*list.List
	dueChanges []string
	inDoubt    int
	// byAge has the same as halves, oldest first. It is nil until there is one.
	byAge *btree.BTreeG[*half]
	// duplicates counts from the load.
	duplicates uint64
	// behind has the groups whose lanes wait for a segment's index, and
	// untrimmed the segments whose retention does.
	behind     []*group
	untrimmed  []*segment
	fetches    fetches
	traffic    traffic
	usage      usage
	expiry     expiry
	broadcasts broadcasts
	upkeep     *timer
	views      []wire.View // scratch space for Produce
}

// position is where a journal ends.
type position struct {
	sequence, nextOffset, checksum uint64
}

// Now returns the partition's time. While loading it is that of the journal.
func (p *Partition) Now() int64 { return p.now }

// Advance moves the partition's time forward, and does what has fallen due.
// Call it before each command, and at each Deadline.
func (p *Partition) Advance(now int64) {
	p.now = max(p.now, now)
	p.timers.fire(p.now)
}

// Deadline is the time at which something next falls due.
func (p *Partition) Deadline() int64 {
	if p.delays.isDue(p.now) {
		return p.timers.next() // they wait for a Fetch, not for the time
	}
	return min(p.timers.next(), p.delays.next())
}

func (p *Partition) after(delay time.Duration, do func()) *timer {
	return p.timers.add(p.now+int64(delay), do)
}

// toID reads a producer's, consumer's or transaction's ID.
func toID(what string, b []byte) (uuid.UUID, *wire.Error) {
	if len(b) != len(uuid.Nil) {
		return uuid.Nil, invalidf("the %s's ID has %d bytes, not 16", what, len(b))
	}
	return uuid.UUID(b), nil
}

// storedID reads an ID that was checked before it was journaled.
func storedID(b []byte) (id uuid.UUID) {
	copy(id[:], b)
	return id
}

func invalidf(format string, args ...any) *wire.Error {
	return wire.Errorf(wire.Code_CODE_INVALID, format, args...)
}

func fullf(format string, args ...any) *wire.Error {
	return wire.Errorf(wire.Code_CODE_FULL, format, args...)
}
