// Package windowtest is the conformance suite of package window.
package windowtest

import (
	"crypto/sha256"
	"encoding/binary"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/window"
)

// Subject is an empty store, which its maker closes when the test ends.
type Subject struct {
	Store window.Store
	// Peer is the same store as another node has it. It is Store again where
	// there can be only one node.
	Peer window.Store
	// Bytes is the space that the store takes.
	Bytes func() int64
	// ServerCPU is what the store has used outside this process. Only Benchmark
	// calls it, and it may be nil.
	ServerCPU func() time.Duration
}

// Run holds an implementation to the interface.
func Run(t *testing.T, create func(testing.TB) Subject) {
	for name, test := range map[string]func(*suite){
		"an unknown partition is empty":          (*suite).unknown,
		"entries are found in the order asked":   (*suite).order,
		"every bit is kept":                      (*suite).bits,
		"the later entry replaces the earlier":   (*suite).replaces,
		"only an addition at the mark is made":   (*suite).marks,
		"a call takes the most IDs":              (*suite).largest,
		"partitions and brokers are apart":       (*suite).apart,
		"expiry follows changed windows":         (*suite).changedWindows,
		"a call ends with its context":           (*suite).cancelled,
		"it agrees with a model":                 (*suite).model,
		"one of many additions wins":             (*suite).race,
		"a mark never comes without its entries": (*suite).atomic,
		"expiry spares what is added meanwhile":  (*suite).expiryRace,
		"expiry and clearing free space":         (*suite).space,
	} {
		t.Run(name, func(t *testing.T) { test(&suite{Subject: create(t), t: t}) })
	}
}

// Epoch is a time at which tests' journals begin.
const Epoch = 1_800_000_000_000

// ID is the nth of a fixed series.
func ID(n uint64) window.ID {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(nil, n))
	return window.ID(sum[:16])
}

// Entries has count IDs of the series from first on, each at the offset of its number.
func Entries(first uint64, count int, at int64) []window.Entry {
	entries := make([]window.Entry, count)
	for i := range entries {
		n := first + uint64(i)
		entries[i] = window.Entry{ID: ID(n), Offset: n, Time: at}
	}
	return entries
}

// IDs are those of entries.
func IDs(entries []window.Entry) []window.ID {
	ids := make([]window.ID, len(entries))
	for i, e := range entries {
		ids[i] = e.ID
	}
	return ids
}

// Mark is the nth mark of a fixed history.
func Mark(n uint64) window.Mark { return window.Mark{Count: n, Checksum: n * 0x9e3779b97f4a7c15} }

// Addition takes a partition from the nth mark to the next.
func Addition(n uint64, length time.Duration, entries []window.Entry) window.Addition {
	return window.Addition{From: Mark(n), To: Mark(n + 1), Entries: entries, Window: length}
}

// Add makes an addition, and fails the test if the store does not.
func Add(t testing.TB, s window.Store, p window.Partition, a window.Addition) {
	t.Helper()
	mark, err := s.Add(t.Context(), p, a)
	require.NoError(t, err)
	require.Equal(t, a.To, mark)
}

// Expect fails the test unless a lookup of ids gives the mark and the entries.
func Expect(t testing.TB, s window.Store, p window.Partition, ids []window.ID, mark window.Mark, entries []window.Entry) {
	t.Helper()
	gotMark, got, err := s.Lookup(t.Context(), p, ids)
	require.NoError(t, err)
	require.Equal(t, mark, gotMark)
	require.Equal(t, len(entries), len(got), "entries found")
	for i := range got {
		if got[i] != entries[i] {
			require.Equal(t, entries[i], got[i], "entry %d", i)
		}
	}
}

var (
	subject = window.Partition{Broker: uuid.UUID{15: 0xff}, ID: 0xff}
	// Neighbours, so that a scan that runs over its end shows.
	neighbours = []window.Partition{
		{Broker: subject.Broker, ID: 0xfe},
		{Broker: subject.Broker, ID: 0x100},
		{Broker: subject.Broker, ID: 1<<63 | 0xff},
		{Broker: uuid.UUID{14: 1}, ID: subject.ID},
		{},
	}
)

type suite struct {
	Subject
	t     *testing.T
	added uint64 // the subject's mark
}

func (s *suite) add(length time.Duration, entries []window.Entry) {
	s.t.Helper()
	Add(s.t, s.Store, subject, Addition(s.added, length, entries))
	s.added++
}

func (s *suite) expire(before int64) {
	s.t.Helper()
	require.NoError(s.t, s.Store.Expire(s.t.Context(), subject, before))
}

func (s *suite) has(entries []window.Entry) {
	s.t.Helper()
	Expect(s.t, s.Peer, subject, IDs(entries), Mark(s.added), entries)
}

func (s *suite) lacks(entries []window.Entry) {
	s.t.Helper()
	Expect(s.t, s.Peer, subject, IDs(entries), Mark(s.added), nil)
}
