package partition

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// StatePrefix starts the key of every chunk that Restore needs. The character
// after it puts each kind after those that it refers to.
const StatePrefix = "s"

const (
	headKey     = StatePrefix + "0"
	dedupLogKey = StatePrefix + "9"
)

func segmentKey(id uint64) string     { return StatePrefix + "1" + number(id) }
func groupKey(id uint32) string       { return StatePrefix + "2" + number(uint64(id)) }
func producerKey(id uuid.UUID) string { return StatePrefix + "6" + string(id[:]) }
func halfKey(id uuid.UUID) string     { return StatePrefix + "7" + string(id[:]) }
func retainedKey(key string) string   { return StatePrefix + "b" + key }
func recordKey(key string) string     { return StatePrefix + "c" + key }
func decisionsKey(id uint64) string   { return StatePrefix + "8" + number(id) }

func unconfirmedKey(g *group, s *segment) string {
	return StatePrefix + "3" + number(uint64(g.GetId())) + number(s.id)
}

func memberKey(g *group, id uuid.UUID) string {
	return StatePrefix + "4" + number(uint64(g.GetId())) + string(id[:])
}

func loanKey(g *group, id uuid.UUID) string {
	return StatePrefix + "l" + number(uint64(g.GetId())) + string(id[:])
}

func failureKey(g *group, offset uint64) string {
	return StatePrefix + "5" + number(uint64(g.GetId())) + number(offset)
}

func pausedKeyKey(g *group, key string) string {
	return StatePrefix + "a" + number(uint64(g.GetId())) + key
}

// IndexKey is the key of the chunk that has a segment's index.
func IndexKey(segment uint64) string { return "i" + number(segment) }

// pageKey is the key of a full page of the dedup log. Neighbours share a prefix.
func pageKey(page uint64) string    { return pagePrefix(page) + string(rune(page%pagesPerRead)) }
func pagePrefix(page uint64) string { return "d" + number(page/pagesPerRead) }

func number(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

// checkpoint keeps the stored copy of the journaled state up to date.
//
// Each thing is a chunk of its own, and only those that changed are written,
// so a checkpoint costs what happened since the last one, however large the
// backlog. A half that came and went between two is never written at all.
type checkpoint struct {
	// changed encodes each chunk to be written. A nil function deletes it.
	changed     map[string]func() *journal.Chunk
	deadIndexes []uint64
	// stored has each stored chunk's checksum, and sum is their XOR.
	stored map[string]uint64
	sum    uint64
	wanted bool
}

func (c *checkpoint) put(key string, chunk func() *journal.Chunk) { c.changed[key] = chunk }

func (c *checkpoint) drop(key string) {
	if _, stored := c.stored[key]; stored {
		c.changed[key] = nil
	} else {
		delete(c.changed, key)
	}
}

// takeCheckpoint closes the open segment, unless that is empty, and returns
// the chunks to write. Every record must have been sealed.
func (p *Partition) takeCheckpoint() (closed *segment, chunks []store.Chunk) {
	c := &p.checkpoint
	if s := p.openSegment(); len(s.index.Batches) > 0 {
		closed = s
		p.saveSegment(s)
		p.saveDecisions(s)
		chunks = append(chunks, store.Chunk{Key: IndexKey(s.id), Data: s.index.Encode(s.id)})
		p.startSegment()
		p.markStale(s) // so that its sizes are let go
		p.trim()
	}
	chunks = append(chunks, p.deletePages()...)
	for _, id := range c.deadIndexes {
		chunks = append(chunks, store.Chunk{Key: IndexKey(id)})
	}
	for _, key := range slices.Sorted(maps.Keys(c.changed)) {
		chunk := store.Chunk{Key: key}
		c.sum ^= c.stored[key]
		delete(c.stored, key)
		if encode := c.changed[key]; encode != nil {
			chunk.Data, c.stored[key] = journal.EncodeChunk(encode())
			c.sum ^= c.stored[key]
		}
		chunks = append(chunks, chunk)
	}
	clear(c.changed)
	c.deadIndexes, c.wanted = nil, false

	head, _ := journal.EncodeChunk(&journal.Chunk{Kind: &journal.Chunk_Head{Head: &journal.Head{
		Sequence: p.last.sequence, NextOffset: p.last.nextOffset, Checksum: p.last.checksum, Time: p.now, ChunkSum: c.sum,
		Incarnation: p.groups.incarnation, Tally: p.tally, Rejoined: p.rejoined, RecordVersion: p.records.version,
	}}})
	return closed, append(chunks, store.Chunk{Key: headKey, Data: head})
}
