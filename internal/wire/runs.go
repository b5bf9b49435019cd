package wire

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Field numbers of Run.
const (
	fieldRunToken    = 1
	fieldRunAttempt  = 2
	fieldRunOffsets  = 3
	fieldRunMessages = 4
)

// unmarshalConsume keeps nothing of data. Each run has a copy of its own: with one for
// the whole frame, a small heap gives memory back to the kernel and faults it in again
// all the time, and a payload that a handler keeps would hold all the others.
func unmarshalConsume(data []byte, m *ConsumeResponse) error {
	encoded, err := split(data, fieldRuns, m)
	runs := make([]Run, len(encoded))
	m.Runs = slices.Grow(m.Runs, len(runs))
	for i := 0; i < len(runs) && err == nil; i++ {
		if !readUsualRun(bytes.Clone(encoded[i]), &runs[i]) {
			err = proto.Unmarshal(encoded[i], &runs[i])
		}
		m.Runs = append(m.Runs, &runs[i])
	}
	return err
}

// readUsualRun reads a run in place. It reports false for all that is rare, such as a
// suspect run, a field of a later version or a broken encoding.
func readUsualRun(data []byte, r *Run) bool {
	for len(data) > 0 {
		field, kind, n := protowire.ConsumeTag(data)
		if n < 0 {
			return false
		}
		var number uint64
		var value []byte
		switch data = data[n:]; {
		case field == fieldRunToken && kind == protowire.VarintType:
			r.Token, n = protowire.ConsumeVarint(data)
		case field == fieldRunAttempt && kind == protowire.VarintType:
			number, n = protowire.ConsumeVarint(data)
			r.Attempt = uint32(number)
		case field == fieldRunOffsets && kind == protowire.BytesType:
			if value, n = protowire.ConsumeBytes(data); !readOffsets(value, r) {
				return false
			}
		case field == fieldRunMessages && kind == protowire.BytesType:
			value, n = protowire.ConsumeBytes(data)
			if r.Messages == nil {
				r.Messages = make([][]byte, 0, len(r.GetOffsets()))
			}
			r.Messages = append(r.Messages, slices.Clip(value))
		default:
			return false
		}
		if n < 0 {
			return false
		}
		data = data[n:]
	}
	return true
}

func readOffsets(packed []byte, r *Run) bool {
	count := 0
	for _, b := range packed {
		if b < 0x80 { // the last byte of a number
			count++
		}
	}
	for r.Offsets = slices.Grow(r.Offsets, count); len(packed) > 0; {
		offset, n := protowire.ConsumeVarint(packed)
		if n < 0 {
			return false
		}
		r.Offsets, packed = append(r.Offsets, offset), packed[n:]
	}
	return true
}
