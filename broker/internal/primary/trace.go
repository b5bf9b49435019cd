package primary

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// maxTraces is how many a node runs at once. Others wait.
	maxTraces = 4
	// One call's search ends at either of these. The next call goes on from there.
	searchBytes, searchSegments = 32 << 20, 256
	// Past either of these, the trails that are left are not read.
	trailBytes, trailSegments = 256 << 20, 2048
	// tracedBytes ends a page. The message that passes it still goes in.
	tracedBytes = 2 << 20
)

// tracer answers one request. It reads from the store and past the cache, which
// belongs to the consumers, and takes the lock only for what is in memory.
type tracer struct {
	p       *Primary
	request *wire.TraceRequest
	// term and id are the hashes of the request's.
	term, id uint32
	read     int
	found    []*partition.Life // newest first
	next     *wire.Place
}

// Trace finds messages, and tells their lives.
func (p *Primary) Trace(ctx context.Context, request *wire.TraceRequest) (*wire.TraceResponse, error) {
	if refusal := wire.CheckTrace(request); refusal != nil {
		return nil, refusal
	}
	select {
	case p.set.traces <- struct{}{}:
		defer func() { <-p.set.traces }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	t := tracer{p: p, request: request, term: journal.HashID([]byte(request.GetTerm())), id: journal.HashID([]byte(request.GetId()))}
	var response *wire.TraceResponse
	err := t.search(ctx)
	if err == nil {
		response, err = t.tell(ctx)
	}
	// Looking must not stop a partition that may never need what is damaged.
	if isCorrupt(err) {
		return nil, wire.Errorf(wire.Code_CODE_CORRUPT, "%s: %v", p.partition, err)
	}
	return response, err
}

func (t *tracer) look(command func(*partition.Partition)) error {
	return t.p.do(func() *wire.Error {
		command(t.p.state)
		return nil
	})
}

// index returns nil if retention has just taken the segment.
func (t *tracer) index(ctx context.Context, s partition.Span) (*journal.Index, error) {
	if s.Index != nil {
		return s.Index, nil
	}
	index, err := t.p.readIndex(ctx, s.ID)
	if index != nil {
		t.read += index.Bytes()
	}
	return index, err
}

func (t *tracer) isFull() bool {
	return len(t.found) == int(t.request.GetLimit()) || t.read >= searchBytes
}

func (t *tracer) search(ctx context.Context) error {
	var spans []partition.Span
	if err := t.look(func(state *partition.Partition) { spans = state.SpansBefore(t.request.GetBefore(), searchSegments+1) }); err != nil {
		return err
	}
	for i, s := range spans {
		// The first may have nothing before the request's place, and the search must move.
		if i == searchSegments || i > 0 && t.isFull() {
			t.next = &wire.Place{Time: spans[i-1].FirstTime, Offset: spans[i-1].First}
			return nil
		}
		index, err := t.index(ctx, s)
		if index != nil {
			err = t.searchIn(ctx, s, index)
		}
		if err != nil || t.next != nil {
			return err
		}
	}
	return nil
}

func (t *tracer) searchIn(ctx context.Context, s partition.Span, index *journal.Index) error {
	before, end, moved := t.request.GetBefore(), s.First, false
	for _, size := range index.Batches {
		end += uint64(size.Count)
	}
	for n, size := range slices.Backward(index.Batches) {
		var batch *journal.Batch
		var records []*journal.Record
		for range size.Count {
			end--
			if end >= s.End || s.Deleted(n) || !t.mayMatch(index, int(end-s.First)) ||
				before != nil && (&wire.Place{Time: size.Time, Offset: end}).Compare(before) >= 0 {
				continue
			}
			if (moved || len(t.found) > 0) && t.isFull() {
				t.next = &wire.Place{Time: size.Time, Offset: end + 1}
				return nil
			}
			if moved = true; batch == nil {
				var err error
				if batch, records, err = t.readBatch(ctx, end); err != nil {
					return err
				}
			}
			if has(batch, end) && t.matches(batch.Message(end)) {
				t.found = append(t.found, partition.NewLife(s.ID, batch, records, end, int(t.request.GetPayloadBytes())))
			}
		}
	}
	return nil
}

// readBatch returns a later batch, or none, if retention has just taken the one with offset.
func (t *tracer) readBatch(ctx context.Context, offset uint64) (*journal.Batch, []*journal.Record, error) {
	stored, err := t.p.store.ReadBatches(ctx, t.p.partition.ID, store.Position{NextOffset: offset + 1}, 1)
	if err != nil || len(stored) == 0 {
		return nil, nil, err
	}
	t.read += len(stored[0])
	batch, err := journal.DecodeBatch(stored[0])
	if err != nil {
		return nil, nil, err
	}
	records, err := batch.Records()
	return batch, records, err
}

func (t *tracer) mayMatch(index *journal.Index, i int) bool {
	key, subKey := index.Lane(i)
	return t.match(key, subKey, index.IDHash(i) == t.term, index.IDHash(i) == t.id)
}

func (t *tracer) matches(message []byte) bool {
	v, _ := wire.ViewMessage(message) // its batch has passed its checksum
	return t.match(string(v.Key), string(v.SubKey), string(v.ID) == t.request.GetTerm(), string(v.ID) == t.request.GetId())
}

func (t *tracer) match(key, subKey string, idIsTerm, idIsID bool) bool {
	r := t.request
	return (r.GetTerm() == "" || idIsTerm || key == r.GetTerm() || subKey == r.GetTerm()) && (r.GetId() == "" || idIsID) &&
		(r.GetKey() == "" || key == r.GetKey()) && (r.GetSubKey() == "" || subKey == r.GetSubKey())
}

// tell adds each message's state and events.
func (t *tracer) tell(ctx context.Context) (*wire.TraceResponse, error) {
	lives, segments := partition.Lives{}, map[uint64]bool{}
	for _, l := range t.found {
		if err := t.look(func(state *partition.Partition) {
			if state.Stand(l, t.request.GetGroup()) {
				lives[l.Offset()], segments[l.Segment] = l, true
			}
		}); err != nil {
			return nil, err
		}
	}
	response := &wire.TraceResponse{Next: t.next}
	var spans []partition.Span
	var missingBefore uint64
	// Durably, so that it tells of nothing that a crash could undo.
	if err := t.p.doDurably(ctx, func() *wire.Error {
		if response.DeletedUntil, missingBefore = t.p.state.Deleted(); len(lives) > 0 {
			spans = t.p.state.SpansAbout(slices.Sorted(maps.Keys(segments)))
		}
		return nil
	}); err != nil {
		return nil, err
	}
	for i, s := range spans {
		if i == trailSegments || t.read >= trailBytes {
			missingBefore = max(missingBefore, s.ID+1)
			break
		}
		index, err := t.index(ctx, s)
		if index != nil {
			err = lives.Note(index)
		} else {
			missingBefore = max(missingBefore, s.ID+1)
		}
		if err != nil {
			return nil, err
		}
	}
	size := 0
	for _, l := range t.found {
		if size >= tracedBytes {
			response.Next = response.GetMessages()[len(response.GetMessages())-1].GetPlace()
			break
		}
		if lives[l.Offset()] != nil {
			told := l.Told(l.Segment < missingBefore)
			response.Messages, size = append(response.Messages, told), size+proto.Size(told)
		}
	}
	return response, nil
}
