// Package storetest is the conformance suite of package store.
package storetest

import (
	"bytes"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// Open opens the same store each time that it is called.
type Open func() (store.Store, error)

// Run holds an implementation to the interface. create makes room for an empty store.
func Run(t *testing.T, create func(t *testing.T) Open) {
	for name, test := range map[string]func(*suite){
		"batches are found by sequence and by offset": (*suite).batches,
		"deleting leaves holes":                       (*suite).deletes,
		"chunks are put, deleted and listed":          (*suite).chunks,
		"a stale write is fenced alone":               (*suite).fence,
		"a claim sees a write or stops it":            (*suite).claimRace,
		"one of many swaps wins":                      (*suite).swaps,
		"a reader of changes misses none":             (*suite).commitOrder,
		"a dropped partition stays empty":             (*suite).drop,
		"a snapshot has everything, and no more":      (*suite).snapshot,
		"only a restore changes the history":          (*suite).history,
		"it has a clock and a copy":                   (*suite).describes,
		"everything is there after reopening":         (*suite).reopening,
	} {
		t.Run(name, func(t *testing.T) {
			s := &suite{t: t, open: create(t)}
			var err error
			s.Store, err = s.open()
			require.NoError(t, err)
			defer func() { assert.NoError(t, s.Close()) }()
			for _, partition := range []uint64{before, subject, after} {
				require.NoError(t, s.Claim(t.Context(), partition, 0))
			}
			test(s)
		})
	}
}

// Neighbours, so that a scan that runs over its end shows.
const (
	before  = 0xfe
	subject = 0xff
	after   = 0x100
)

type suite struct {
	store.Store
	t    *testing.T
	open Open
}

func batch(nextOffset, sequence uint64) store.Batch {
	return store.Batch{Position: store.Position{NextOffset: nextOffset, Sequence: sequence}, Data: fmt.Appendf(nil, "batch %d", sequence)}
}

// write applies w to the subject.
func (s *suite) write(w store.Write) {
	w.Partition, w.Epoch = subject, 1
	fenced, err := s.Write(s.t.Context(), []store.Write{w})
	require.NoError(s.t, err)
	require.Equal(s.t, []bool{false}, fenced)
}

func (s *suite) fillNeighbours() {
	var writes []store.Write
	for _, partition := range []uint64{before, after} {
		writes = append(writes, store.Write{
			Partition: partition, Epoch: 1, Batches: []store.Batch{batch(3, 99)}, Chunks: []store.Chunk{{Key: "a", Data: []byte("other")}},
		})
	}
	_, err := s.Write(s.t.Context(), writes)
	require.NoError(s.t, err)
}

func (s *suite) read(partition uint64, from store.Position, maxBytes int) string {
	batches, err := s.ReadBatches(s.t.Context(), partition, from, maxBytes)
	require.NoError(s.t, err)
	return string(bytes.Join(batches, []byte(", ")))
}

func (s *suite) all(partition uint64) string {
	return s.read(partition, store.Position{}, math.MaxInt32)
}

func (s *suite) batches() {
	s.fillNeighbours()
	// The first and third have no messages.
	s.write(store.Write{Batches: []store.Batch{batch(0, 1), batch(2, 2), batch(2, 3)}})
	s.write(store.Write{Batches: []store.Batch{batch(256, 4)}})
	assert.Equal(s.t, "batch 1, batch 2, batch 3, batch 4", s.all(subject))
	assert.Equal(s.t, "batch 3, batch 4", s.read(subject, store.Position{NextOffset: 2, Sequence: 3}, 100))
	assert.Equal(s.t, "batch 1, batch 2", s.read(subject, store.Position{}, len("batch 1")+1))
	for offset, want := range map[uint64]string{0: "batch 2", 1: "batch 2", 2: "batch 4", 255: "batch 4", 256: ""} {
		assert.Equal(s.t, want, s.read(subject, store.Position{NextOffset: offset + 1}, 1), "offset %d", offset)
	}
}

func (s *suite) deletes() {
	s.fillNeighbours()
	s.write(store.Write{Batches: []store.Batch{batch(1, 1), batch(2, 2), batch(2, 3), batch(4, 4)}})
	s.write(store.Write{Batches: []store.Batch{batch(5, 5), batch(6, 6)}, Deletes: []store.Range{
		{From: store.Position{}, To: batch(2, 3).Position}, {From: batch(4, 4).Position, To: batch(6, 6).Position},
	}})
	assert.Equal(s.t, "batch 3, batch 6", s.all(subject))
	assert.Equal(s.t, "batch 99", s.all(before))
	assert.Equal(s.t, "batch 99", s.all(after))
}

func (s *suite) chunks() {
	s.fillNeighbours()
	chunk := func(key, data string) store.Chunk { return store.Chunk{Key: key, Data: []byte(data)} }
	s.write(store.Write{Chunks: []store.Chunk{chunk("a\xff\x00", "1"), chunk("a\xff", "2"), chunk("a%", "3"), chunk("b", "4"), chunk("c", "5")}})
	s.write(store.Write{Chunks: []store.Chunk{chunk("a\xff", "new"), {Key: "c"}, {Key: "never stored"}}})
	for prefix, want := range map[string][]store.Chunk{
		"":      {chunk("a%", "3"), chunk("a\xff", "new"), chunk("a\xff\x00", "1"), chunk("b", "4")},
		"a\xff": {chunk("a\xff", "new"), chunk("a\xff\x00", "1")},
		"a%":    {chunk("a%", "3")},
		"c":     nil,
	} {
		got, err := s.ReadChunks(s.t.Context(), subject, prefix)
		require.NoError(s.t, err)
		assert.Equal(s.t, want, got, "prefix %q", prefix)
	}
}

func (s *suite) fence() {
	ctx := s.t.Context()
	s.write(store.Write{Batches: []store.Batch{batch(1, 1)}})
	require.NoError(s.t, s.Claim(ctx, subject, 1))
	require.ErrorIs(s.t, s.Claim(ctx, subject, 1), store.ErrConflict)
	require.ErrorIs(s.t, s.Claim(ctx, subject, 0), store.ErrConflict)

	const unclaimed = 1
	fenced, err := s.Write(ctx, []store.Write{
		{Partition: after, Epoch: 1, Batches: []store.Batch{batch(1, 1)}},
		{
			Partition: subject, Epoch: 1, Batches: []store.Batch{batch(2, 2)}, Chunks: []store.Chunk{{Key: "a", Data: []byte("stale")}},
			Deletes: []store.Range{{To: batch(9, 9).Position}},
		},
		{Partition: unclaimed, Batches: []store.Batch{batch(1, 1)}},
	})
	require.NoError(s.t, err)
	assert.Equal(s.t, []bool{false, true, true}, fenced)
	assert.Equal(s.t, []string{"batch 1", "batch 1", ""}, []string{s.all(after), s.all(subject), s.all(unclaimed)})
	chunks, err := s.ReadChunks(ctx, subject, "")
	require.NoError(s.t, err)
	assert.Empty(s.t, chunks)
}

func (s *suite) claimRace() {
	ctx := s.t.Context()
	var sequence uint64
	for epoch := uint64(1); epoch <= 30; epoch++ {
		writing := make(chan struct{})
		var old sync.WaitGroup
		old.Go(func() {
			for i := range 1000 {
				fenced, err := s.Write(ctx, []store.Write{{Partition: subject, Epoch: epoch, Batches: []store.Batch{batch(0, sequence+1)}}})
				if i == 0 {
					close(writing)
				}
				if !assert.NoError(s.t, err) || fenced[0] {
					return
				}
				sequence++
			}
		})
		<-writing
		require.NoError(s.t, s.Claim(ctx, subject, epoch))
		seen := s.all(subject)
		old.Wait()
		require.Equal(s.t, s.all(subject), seen, "a write landed after the claim")
		require.True(s.t, bytes.HasSuffix([]byte(seen), batch(0, sequence).Data), "an acked write is missing")
	}
}

func (s *suite) swap(key string, version uint64, value []byte) uint64 {
	next, err := s.Swap(s.t.Context(), catalog.Entry{Key: key, Version: version, Value: value})
	assert.NoError(s.t, err)
	return next
}

func (s *suite) changes(after uint64) []catalog.Entry {
	entries, err := s.Changes(s.t.Context(), after)
	require.NoError(s.t, err)
	return entries
}

func (s *suite) swaps() {
	var version uint64
	for round := range byte(3) {
		wins := make(chan uint64, 8)
		var swaps sync.WaitGroup
		for range cap(wins) {
			swaps.Go(func() {
				if next := s.swap("a", version, []byte{round}); next != 0 {
					wins <- next
				}
			})
		}
		swaps.Wait()
		require.Len(s.t, wins, 1)
		next := <-wins
		require.Greater(s.t, next, version)
		version = next
	}
	require.Zero(s.t, s.swap("missing", version, []byte{0}))
	other := catalog.Entry{Key: "b", Version: s.swap("b", 0, []byte{0}), Value: []byte{0}}
	assert.Equal(s.t, []catalog.Entry{{Key: "a", Version: version, Value: []byte{2}}, other}, s.changes(0))

	deleted := catalog.Entry{Key: "a", Version: s.swap("a", version, nil)}
	assert.Equal(s.t, []catalog.Entry{other, deleted}, s.changes(0))
	assert.Equal(s.t, []catalog.Entry{deleted}, s.changes(other.Version))
	assert.Empty(s.t, s.changes(deleted.Version))
	assert.Zero(s.t, s.swap("a", 0, []byte{0}), "a deleted entry keeps its version")
	assert.NotZero(s.t, s.swap("a", deleted.Version, []byte{0}))
}

func (s *suite) commitOrder() {
	const writers, each = 4, 50
	var swaps sync.WaitGroup
	defer swaps.Wait()
	var finished atomic.Int32
	for w := range writers {
		swaps.Go(func() {
			defer finished.Add(1)
			for i := range each {
				s.swap(fmt.Sprint(w, "/", i), 0, []byte{0})
			}
		})
	}
	var after uint64
	seen := 0
	for last := false; !last; {
		last = finished.Load() == writers
		for _, e := range s.changes(after) {
			after = e.Version
			seen++
		}
	}
	assert.Equal(s.t, writers*each, seen)
}

func (s *suite) drop() {
	ctx := s.t.Context()
	s.fillNeighbours()
	s.write(store.Write{Batches: []store.Batch{batch(1, 1)}, Chunks: []store.Chunk{{Key: "a", Data: []byte("1")}}})
	const unclaimed = 1
	for _, partition := range []uint64{subject, subject, unclaimed} {
		require.NoError(s.t, s.Drop(ctx, partition))
		epoch, err := s.Epoch(ctx, partition)
		require.NoError(s.t, err)
		for _, epoch := range []uint64{0, 1, epoch} {
			require.ErrorIs(s.t, s.Claim(ctx, partition, epoch), store.ErrConflict)
			fenced, err := s.Write(ctx, []store.Write{{Partition: partition, Epoch: epoch, Batches: []store.Batch{batch(2, 2)}}})
			require.NoError(s.t, err)
			require.Equal(s.t, []bool{true}, fenced)
		}
	}
	assert.Equal(s.t, []string{"batch 99", "", "batch 99"}, []string{s.all(before), s.all(subject), s.all(after)})
	chunks, err := s.ReadChunks(ctx, subject, "")
	require.NoError(s.t, err)
	assert.Empty(s.t, chunks)
}

func (s *suite) describes() {
	now, err := s.Now(s.t.Context())
	require.NoError(s.t, err)
	assert.WithinDuration(s.t, time.Now(), now, time.Minute)
	copies, err := s.Copies(s.t.Context())
	require.NoError(s.t, err)
	assert.Equal(s.t, 1, copies)
}

func (s *suite) reopening() {
	ctx := s.t.Context()
	large := store.Batch{Position: store.Position{NextOffset: 1 << 40, Sequence: 1 << 50}, Data: bytes.Repeat([]byte{0, 0xff}, 8<<20)}
	chunks := []store.Chunk{{Key: "a", Data: []byte("1")}}
	s.write(store.Write{Batches: []store.Batch{large}, Chunks: chunks})
	version := s.swap("id", 0, []byte("2"))
	require.NoError(s.t, s.Close())
	var err error
	s.Store, err = s.open()
	require.NoError(s.t, err)

	assert.True(s.t, string(large.Data) == s.all(subject))
	gotChunks, err := s.ReadChunks(ctx, subject, "")
	require.NoError(s.t, err)
	assert.Equal(s.t, chunks, gotChunks)
	assert.Equal(s.t, []catalog.Entry{{Key: "id", Version: version, Value: []byte("2")}}, s.changes(0))
	assert.Greater(s.t, s.swap("other", 0, []byte{0}), version)
	epoch, err := s.Epoch(ctx, subject)
	require.NoError(s.t, err)
	assert.Equal(s.t, uint64(1), epoch)
}
