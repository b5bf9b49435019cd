package postgres

import (
	"encoding/binary"
	"math"

	"github.com/jackc/pgx/v5/pgtype"
)

var be = binary.BigEndian

// bigint keeps all 64 bits, and not the order of numbers above math.MaxInt64.
func bigint(n uint64) []byte { return be.AppendUint64(nil, n) }

// ordered is for a number that is compared by size, so must not turn negative.
func ordered(n uint64) uint64 { return min(n, math.MaxInt64) }

// bytea is never NULL.
func bytea(s string) []byte { return append([]byte{}, s...) }

// columns turns rows of numbers into one bigint[] argument for each column.
type columns [][]byte

// An array begins with its number of dimensions, whether it has nulls, its
// element type, its length and its lower bound.
const (
	arrayLengthAt = 12
	arrayHeader   = 20
	arrayElement  = 12
)

func newColumns(width, rows int) columns {
	c := make(columns, width)
	for i := range c {
		c[i] = make([]byte, 0, arrayHeader+rows*arrayElement)
		for _, field := range []uint32{1, 0, pgtype.Int8OID, 0, 1} {
			c[i] = be.AppendUint32(c[i], field)
		}
	}
	return c
}

func (c columns) add(row ...uint64) {
	for i, n := range row {
		c[i] = be.AppendUint64(be.AppendUint32(c[i], 8), n)
		be.PutUint32(c[i][arrayLengthAt:], uint32((len(c[i])-arrayHeader)/arrayElement))
	}
}
