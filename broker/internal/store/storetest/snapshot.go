package storetest

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/store"
)

func (s *suite) snapshot() {
	t, ctx := s.t, s.t.Context()
	batches := []store.Batch{batch(0, 1), batch(5, 2), batch(5, 3), batch(300, 4)}
	chunks := []store.Chunk{{Key: "a", Data: []byte("1")}, {Key: "a\x00", Data: []byte("2")}, {Key: "\xff", Data: []byte("3")}}
	s.write(store.Write{Batches: batches, Chunks: chunks})
	_, err := s.Write(ctx, []store.Write{
		{Partition: before, Epoch: 1, Batches: batches, Chunks: chunks}, {Partition: after, Epoch: 1, Batches: batches, Chunks: chunks},
	})
	require.NoError(t, err)
	version, err := s.Swap(ctx, catalog.Entry{Key: "k", Value: []byte("old")})
	require.NoError(t, err)

	snapshot, err := s.Snapshot(ctx)
	require.NoError(t, err)
	defer func() { assert.NoError(t, snapshot.Close()) }()
	s.write(store.Write{Batches: []store.Batch{batch(301, 5)}, Chunks: []store.Chunk{{Key: "b", Data: []byte("4")}}})
	require.NoError(t, s.Drop(ctx, subject))
	_, err = s.Swap(ctx, catalog.Entry{Key: "k", Version: version, Value: []byte("new")})
	require.NoError(t, err)

	entries, err := snapshot.Entries(ctx)
	require.NoError(t, err)
	assert.Equal(t, []catalog.Entry{{Key: "k", Version: version, Value: []byte("old")}}, entries)
	for i, b := range batches {
		for maxBytes, want := range map[int][]store.Batch{1: batches[i : i+1], 1 << 20: batches[i:]} {
			page, err := snapshot.Batches(ctx, subject, b.Position, maxBytes)
			require.NoError(t, err)
			assert.Equal(t, want, page)
		}
	}
	for i, from := range []string{"", "a\x00", "a\x00\x00"} {
		for maxBytes, want := range map[int][]store.Chunk{1: chunks[i : i+1], 1 << 20: chunks[i:]} {
			page, err := snapshot.Chunks(ctx, subject, from, maxBytes)
			require.NoError(t, err)
			assert.Equal(t, want, page)
		}
	}
}

func (s *suite) history() {
	t, ctx := s.t, s.t.Context()
	read := func() uint64 {
		history, err := s.History(ctx)
		require.NoError(t, err)
		return history
	}
	seen := map[uint64]bool{}
	for range 3 {
		history := read()
		require.False(t, seen[history])
		seen[history] = true

		s.write(store.Write{Batches: []store.Batch{batch(1, uint64(len(seen)))}})
		require.NoError(t, s.Close())
		var err error
		s.Store, err = s.open()
		require.NoError(t, err)
		require.Equal(t, history, read())

		entries, err := s.Changes(ctx, 0)
		require.NoError(t, err)
		_, err = s.Swap(ctx, catalog.NewHistory(entries))
		require.NoError(t, err)
	}
}
