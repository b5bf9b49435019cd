package journal

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// An index's trail is a copy of the records that tell what became of messages,
// so that a trace need not read the payloads that they were written with. For
// each batch that has any come its sequence, its time, their size, and a Records.
const trailHeaderBytes = 8 + 8 + 4

// Field numbers of Record and Append. The trail is cut from a batch as it is
// stored, which costs far less than to encode the records again.
const (
	recordAppend   = 1
	recordDecide   = 2
	recordPutGroup = 3
	recordConfirm  = 6
	recordFail     = 7

	appendProducer = 1
)

// AddTrail notes the records of the segment's next batch, which must be sound.
func (x *Index) AddTrail(b *Batch) {
	start := len(x.trail)
	for rest := b.records; len(rest) > 0; {
		_, record, n := firstField(rest)
		if isTraced(record) {
			if len(x.trail) == start {
				x.trail = le.AppendUint32(le.AppendUint64(le.AppendUint64(x.trail, b.Sequence), uint64(b.Time)), 0)
			}
			x.trail = append(x.trail, rest[:n]...)
		}
		rest = rest[n:]
	}
	if len(x.trail) > start {
		le.PutUint32(x.trail[start+16:], uint32(len(x.trail)-start-trailHeaderBytes))
	}
}

func isTraced(record []byte) bool {
	switch kind, body, _ := firstField(record); kind {
	case recordAppend:
		first, _, _ := firstField(body)
		return first != appendProducer
	case recordDecide, recordPutGroup, recordConfirm, recordFail:
		return true
	}
	return false
}

// firstField gives the number 0, and all of data, for one that is not length-delimited.
func firstField(data []byte) (field protowire.Number, value []byte, size int) {
	if field, kind, n := protowire.ConsumeTag(data); n > 0 && kind == protowire.BytesType {
		if value, m := protowire.ConsumeBytes(data[n:]); m > 0 {
			return field, value, n + m
		}
	}
	return 0, nil, len(data)
}

// Trail returns the batches that have a trail, newest first. Each has only its
// Sequence, its Time and those records.
func (x *Index) Trail() (batches []*Batch, _ error) {
	for rest := x.trail; len(rest) > 0; {
		if len(rest) < trailHeaderBytes || int(le.Uint32(rest[16:])) > len(rest)-trailHeaderBytes {
			return nil, Corruptf("the trail of an index does not add up")
		}
		end := trailHeaderBytes + int(le.Uint32(rest[16:]))
		batches = append(batches, &Batch{Header: Header{Sequence: le.Uint64(rest), Time: int64(le.Uint64(rest[8:]))}, records: rest[trailHeaderBytes:end]})
		rest = rest[end:]
	}
	slices.Reverse(batches)
	return batches, nil
}
