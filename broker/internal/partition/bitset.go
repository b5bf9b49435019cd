package partition

import (
	"iter"
	"math/bits"
)

// bitset grows as bits are set. Those past its end are clear.
type bitset []uint64

func (b bitset) has(i int) bool { return i/64 < len(b) && b[i/64]&(1<<(i%64)) != 0 }

func (b *bitset) set(i int) {
	for i/64 >= len(*b) {
		*b = append(*b, 0)
	}
	(*b)[i/64] |= 1 << (i % 64)
}

// unset reports whether the bit was set.
func (b bitset) unset(i int) bool {
	was := b.has(i)
	if was {
		b[i/64] &^= 1 << (i % 64)
	}
	return was
}

func (b bitset) anyIn(from, to int) bool {
	for i := from; i < to; i++ {
		if b.has(i) {
			return true
		}
	}
	return false
}

func (b bitset) count() int {
	n := 0
	for _, word := range b {
		n += bits.OnesCount64(word)
	}
	return n
}

// inverse has those of the first n bits that b has not.
func (b bitset) inverse(n int) bitset {
	inverse := make(bitset, (n+63)/64)
	for i := range inverse {
		inverse[i] = ^uint64(0) >> max(64*(i+1)-n, 0)
		if i < len(b) {
			inverse[i] &^= b[i]
		}
	}
	return inverse
}

// union is a new set with the bits of both.
func (b bitset) union(other bitset) bitset {
	union := make(bitset, max(len(b), len(other)))
	copy(union, b)
	for i, word := range other {
		union[i] |= word
	}
	return union
}

func (b bitset) clearBelow(n int) {
	for i := 0; i < len(b) && 64*i < n; i++ {
		b[i] &= ^uint64(0) << (n - 64*i)
	}
}

// add sets the bits that other has.
func (b *bitset) add(other bitset) {
	for len(*b) < len(other) {
		*b = append(*b, 0)
	}
	for i, word := range other {
		(*b)[i] |= word
	}
}

// all yields the bits that are set, rising. One may be unset once it has been yielded.
func (b bitset) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range b {
			for ; word != 0; word &= word - 1 {
				if !yield(64*i + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}
