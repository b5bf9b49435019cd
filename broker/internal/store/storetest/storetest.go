// Package storetest is the conformance suite of package store.
package storetest

import (
	"bytes"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"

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

func (s *suite) swap(key string, version uint64, value []byte) bool {
	swapped, err := s.Swap(s.t.Context(), catalog.Entry{Key: key, Version: version, Value: value})
	assert.NoError(s.t, err)
	return swapped
}

func (s *suite) swaps() {
	ctx := s.t.Context()
	for version := range uint64(3) {
		var wins atomic.Int32
		var swaps sync.WaitGroup
		for range 8 {
			swaps.Go(func() {
				if s.swap("topic/a_", version, []byte{byte(version)}) {
					wins.Add(1)
				}
			})
		}
		swaps.Wait()
		require.Equal(s.t, int32(1), wins.Load())
	}
	require.False(s.t, s.swap("missing", 1, []byte{0}))
	require.True(s.t, s.swap("topic/ab", 0, []byte{0}))
	entries, err := s.Entries(ctx, "topic/a_")
	require.NoError(s.t, err)
	assert.Equal(s.t, []catalog.Entry{{Key: "topic/a_", Version: 3, Value: []byte{2}}}, entries)
}

func (s *suite) reopening() {
	ctx := s.t.Context()
	large := store.Batch{Position: store.Position{NextOffset: 1 << 40, Sequence: 1 << 50}, Data: bytes.Repeat([]byte{0, 0xff}, 8<<20)}
	chunks := []store.Chunk{{Key: "a", Data: []byte("1")}}
	s.write(store.Write{Batches: []store.Batch{large}, Chunks: chunks})
	require.True(s.t, s.swap("id", 0, []byte("2")))
	require.NoError(s.t, s.Close())
	var err error
	s.Store, err = s.open()
	require.NoError(s.t, err)

	assert.True(s.t, string(large.Data) == s.all(subject))
	gotChunks, err := s.ReadChunks(ctx, subject, "")
	require.NoError(s.t, err)
	assert.Equal(s.t, chunks, gotChunks)
	entries, err := s.Entries(ctx, "")
	require.NoError(s.t, err)
	assert.Equal(s.t, []catalog.Entry{{Key: "id", Version: 1, Value: []byte("2")}}, entries)
	epoch, err := s.Epoch(ctx, subject)
	require.NoError(s.t, err)
	assert.Equal(s.t, uint64(1), epoch)
}
