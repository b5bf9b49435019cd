package journal

import (
	"fmt"
	"slices"
	"strings"
)

// Index is what a segment's lanes and retention need without its payloads:
// each message's size, key, sub-key and due time, and each batch's size and time. It
// is written once, when the segment closes. Its zero value is empty.
//
// After the envelope come the segment's ID and the numbers of batches and of
// delayed messages; each batch's message count, bytes and time; each delayed
// message's place and due time; and each message's key and sub-key, after their
// 16-bit lengths and its 32-bit size.
type Index struct {
	Batches []BatchSize

	delays []delay // by place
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
	indexHeaderBytes = 8 + 4 + 4
	batchSizeBytes   = 4 + 4 + 8
	delayBytes       = 4 + 8
	laneHeaderBytes  = 2 + 2 + 4
)

// Add notes the next message's key, sub-key and serialized size.
func (x *Index) Add(key, subKey []byte, size int) {
	x.starts = append(x.starts, uint32(x.lanes.Len()))
	var lengths [laneHeaderBytes]byte
	le.PutUint16(lengths[:], uint16(len(key)))
	le.PutUint16(lengths[2:], uint16(len(subKey)))
	le.PutUint32(lengths[4:], uint32(size))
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
func (x *Index) Size(i int) uint32 {
	s := x.lanes.String()[x.starts[i]:]
	return uint32(s[4]) | uint32(s[5])<<8 | uint32(s[6])<<16 | uint32(s[7])<<24
}

func laneLengths(s string) (key, subKey int) {
	return int(s[0]) | int(s[1])<<8, int(s[2]) | int(s[3])<<8
}

// Encode returns the index of the given segment as it is stored.
func (x *Index) Encode(segment uint64) []byte {
	data := make([]byte, envelopeBytes, envelopeBytes+indexHeaderBytes+len(x.Batches)*batchSizeBytes+len(x.delays)*delayBytes+x.lanes.Len())
	data = le.AppendUint32(le.AppendUint64(data, segment), uint32(len(x.Batches)))
	data = le.AppendUint32(data, uint32(len(x.delays)))
	for _, batch := range x.Batches {
		data = le.AppendUint64(le.AppendUint32(le.AppendUint32(data, batch.Count), batch.Bytes), uint64(batch.Time))
	}
	for _, d := range x.delays {
		data = le.AppendUint64(le.AppendUint32(data, d.place), uint64(d.due))
	}
	data = append(data, x.lanes.String()...)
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
		uint64(le.Uint32(body[8:]))*batchSizeBytes+uint64(le.Uint32(body[12:]))*delayBytes > uint64(len(body)-indexHeaderBytes) {
		return nil, Corruptf("%s has a wrong header", what)
	}
	x := &Index{Batches: make([]BatchSize, le.Uint32(body[8:])), delays: make([]delay, le.Uint32(body[12:]))}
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
	x.lanes.Write(body)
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
