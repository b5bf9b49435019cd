package journal

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Index is what a segment's lanes, retention and traces need without its
// payloads: each message's size, key, sub-key, due time and a hash of its ID, each
// batch's size and time, and a trail of what became of messages meanwhile. It is
// written once, when the segment closes. Its zero value is empty.
//
// After the envelope come the segment's ID, the numbers of batches and of delayed
// messages, and the trail's size; each batch's message count, bytes and time; each
// delayed message's place and due time; the trail; and each message's key and
// sub-key, after their 16-bit lengths and its 32-bit size and hash.
type Index struct {
	Batches []BatchSize

	delays []delay // by place
	trail  []byte
	lanes  strings.Builder
	starts []uint32
}

// BatchSize describes one batch of a segment.
type BatchSize struct {
	Count, Bytes uint32
	Time         int64
}

type delay struct {
	place uint32
	due   int64
}

const (
	indexHeaderBytes = 8 + 4 + 4 + 4
	batchSizeBytes   = 4 + 4 + 8
	delayBytes       = 4 + 8
	laneHeaderBytes  = 2 + 2 + 4 + 4
)

// Add notes the next message's ID, key, sub-key and serialized size.
func (x *Index) Add(id, key, subKey []byte, size int) {
	x.starts = append(x.starts, uint32(x.lanes.Len()))
	var lengths [laneHeaderBytes]byte
	le.PutUint16(lengths[:], uint16(len(key)))
	le.PutUint16(lengths[2:], uint16(len(subKey)))
	le.PutUint32(lengths[4:], uint32(size))
	le.PutUint32(lengths[8:], HashID(id))
	x.lanes.Write(lengths[:])
	x.lanes.Write(key)
	x.lanes.Write(subKey)
}

// AddDelay notes when the ith message falls due. i must rise from call to call.
func (x *Index) AddDelay(i int, due int64) { x.delays = append(x.delays, delay{uint32(i), due}) }

// Due returns when the ith message falls due, or 0 if it is not delayed.
func (x *Index) Due(i int) int64 {
	n, found := slices.BinarySearchFunc(x.delays, i, func(d delay, i int) int { return int(d.place) - i })
	if !found {
		return 0
	}
	return x.delays[n].due
}

// Count is the number of messages.
func (x *Index) Count() int { return len(x.starts) }

// Lane returns the ith message's key and sub-key, as slices of the index.
func (x *Index) Lane(i int) (key, subKey string) {
	s := x.lanes.String()[x.starts[i]:]
	keyBytes, subKeyBytes := laneLengths(s)
	s = s[laneHeaderBytes:]
	return s[:keyBytes], s[keyBytes:][:subKeyBytes]
}

// Size returns the ith message's.
func (x *Index) Size(i int) uint32 { return x.number(i, 4) }

// IDHash returns the [HashID] of the ith message's ID.
func (x *Index) IDHash(i int) uint32 { return x.number(i, 8) }

// HashID is short, so a search must check what it finds by it.
func HashID(id []byte) uint32 { return uint32(xxhash.Sum64(id)) }

func (x *Index) number(i int, at uint32) uint32 {
	s := x.lanes.String()[x.starts[i]+at:]
	return uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24
}

// Bytes is its size as it is stored.
func (x *Index) Bytes() int {
	return envelopeBytes + indexHeaderBytes + len(x.Batches)*batchSizeBytes + len(x.delays)*delayBytes + len(x.trail) + x.lanes.Len()
}

// Snapshot returns what x has so far, for another goroutine to read while x
// grows. It copies nothing, since x is only ever appended to.
func (x *Index) Snapshot() *Index {
	snapshot := *x
	return &snapshot
}

func laneLengths(s string) (key, subKey int) {
	return int(s[0]) | int(s[1])<<8, int(s[2]) | int(s[3])<<8
}

// Encode returns the index of the given segment as it is stored.
func (x *Index) Encode(segment uint64) []byte {
	data := make([]byte, envelopeBytes, x.Bytes())
	data = le.AppendUint32(le.AppendUint64(data, segment), uint32(len(x.Batches)))
	data = le.AppendUint32(le.AppendUint32(data, uint32(len(x.delays))), uint32(len(x.trail)))
	for _, batch := range x.Batches {
		data = le.AppendUint64(le.AppendUint32(le.AppendUint32(data, batch.Count), batch.Bytes), uint64(batch.Time))
	}
	for _, d := range x.delays {
		data = le.AppendUint64(le.AppendUint32(data, d.place), uint64(d.due))
	}
	data = append(append(data, x.trail...), x.lanes.String()...)
	sealEnvelope(data)
	return data
}

// DecodeIndex checks and reads the index of the given segment.
func DecodeIndex(segment uint64, data []byte) (*Index, error) {
	what := fmt.Sprintf("the index of segment %d", segment)
	body, _, err := openEnvelope(what, data)
	if err != nil {
		return nil, err
	}
	if len(body) < indexHeaderBytes || le.Uint64(body) != segment ||
		uint64(le.Uint32(body[8:]))*batchSizeBytes+uint64(le.Uint32(body[12:]))*delayBytes+uint64(le.Uint32(body[16:])) > uint64(len(body)-indexHeaderBytes) {
		return nil, Corruptf("%s has a wrong header", what)
	}
	x := &Index{Batches: make([]BatchSize, le.Uint32(body[8:])), delays: make([]delay, le.Uint32(body[12:]))}
	trailBytes := le.Uint32(body[16:])
	body = body[indexHeaderBytes:]
	var count uint64
	for i := range x.Batches {
		x.Batches[i] = BatchSize{Count: le.Uint32(body), Bytes: le.Uint32(body[4:]), Time: int64(le.Uint64(body[8:]))}
		count += uint64(x.Batches[i].Count)
		body = body[batchSizeBytes:]
	}
	for i := range x.delays {
		x.delays[i], body = delay{le.Uint32(body), int64(le.Uint64(body[4:]))}, body[delayBytes:]
	}
	x.trail = body[:trailBytes]
	x.lanes.Write(body[trailBytes:])
	lanes, at := x.lanes.String(), 0
	for at+laneHeaderBytes <= len(lanes) {
		x.starts = append(x.starts, uint32(at))
		key, subKey := laneLengths(lanes[at:])
		at += laneHeaderBytes + key + subKey
	}
	if at != len(lanes) || count != uint64(len(x.starts)) {
		return nil, Corruptf("the parts of %s do not add up", what)
	}
	return x, nil
}
