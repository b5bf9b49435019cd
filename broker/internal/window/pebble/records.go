package pebble

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lanemq/lanemq/broker/internal/window"
)

// A key begins with one of these letters.
const (
	spaceEntry = 'e' // a state's prefix, ID
	spaceState = 's' // broker, partition
)

const entryKeyBytes = 1 + len(state{}.Prefix) + len(window.ID{})

var (
	be           = binary.BigEndian
	errMalformed = errors.New("a record is malformed")
)

// state is a partition's own record.
type state struct {
	Mark window.Mark
	// Prefix is random, and stands for the partition in its entries' keys, which
	// it keeps short.
	Prefix [8]byte
	// Latest is the time of the newest entry, and Due the earliest of any
	// entry's deadline.
	Latest, Due int64
	// A sweep that is under way has got as far as Cursor, and NextDue is Due for
	// the entries that it has kept, and those added since it began.
	Sweeping bool
	Cursor   window.ID
	NextDue  int64
}

func emptyState(mark window.Mark) state {
	st := state{Mark: mark, Latest: math.MinInt64, Due: math.MaxInt64}
	be.PutUint64(st.Prefix[:], rand.Uint64())
	return st
}

func stateKey(p window.Partition) []byte {
	return be.AppendUint64(append([]byte{spaceState}, p.Broker[:]...), p.ID)
}

// readState returns the zero state for a partition that has none.
func readState(it *pebble.Iterator, p window.Partition) (st state, err error) {
	if !it.SeekPrefixGE(stateKey(p)) {
		return st, it.Error()
	}
	if _, err := binary.Decode(it.Value(), be, &st); err != nil {
		return st, errMalformed
	}
	return st, nil
}

func (st *state) write(b *pebble.Batch, p window.Partition) error {
	value, err := binary.Append(nil, be, st)
	if err != nil {
		return err
	}
	return b.Set(stateKey(p), value, nil)
}

func (st *state) appendKey(key []byte, id window.ID) []byte {
	return append(append(append(key, spaceEntry), st.Prefix[:]...), id[:]...)
}

// bounds enclose the keys of the partition's entries.
func (st *state) bounds() (lower, upper []byte) {
	last := window.ID(slices.Repeat([]byte{0xff}, len(window.ID{})))
	return st.appendKey(nil, window.ID{}), append(st.appendKey(nil, last), 0)
}

// record is an entry's value.
type record struct {
	offset uint64
	time   int64
	grace  uint64 // half its window, in milliseconds
}

// deadline is the earliest argument of Expire that must free the entry.
func (r record) deadline() int64 { return min(r.time, math.MaxInt64-int64(r.grace)) + int64(r.grace) }

func (r record) append(value []byte) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(value, r.offset), uint64(r.time)), r.grace)
}

func parseRecord(value []byte) (record, error) {
	var fields [3]uint64
	for i := range fields {
		var size int
		if fields[i], size = binary.Uvarint(value); size <= 0 {
			return record{}, errMalformed
		}
		value = value[size:]
	}
	return record{offset: fields[0], time: int64(fields[1]), grace: fields[2]}, nil
}
