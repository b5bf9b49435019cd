package ordering_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lanemq/lanemq/internal/seeded"
	"github.com/lanemq/lanemq/ordering"
)

func TestMain(m *testing.M) { seeded.Main(m, 1000, 80) }

func Example() {
	s := ordering.New()
	s.Add(ordering.Lane{Key: "seller", SubKey: "order 1"}, 0, ordering.NoHold)
	s.Add(ordering.Lane{Key: "seller", SubKey: "order 2"}, 1, ordering.NoHold)
	s.Add(ordering.Lane{Key: "seller", SubKey: "order 1"}, 2, ordering.NoHold)
	s.Add(ordering.Lane{Key: "seller"}, 3, ordering.NoHold)

	first, second := s.Next(10), s.Next(10)
	fmt.Println(first.Offsets(), second.Offsets(), "barrier ready:", s.Ready())
	for _, run := range []*ordering.Run{first, second} {
		s.Confirm(run, len(run.Offsets()))
		s.Release(run)
	}
	fmt.Println(s.Next(10).Offsets())
	// Output:
	// [0 2] [1] barrier ready: false
	// [3]
}

func TestANewKeyGoesBeforeAHotKeysBacklog(t *testing.T) {
	s := ordering.New()
	const backlog = 10_000
	for offset := range uint64(backlog) {
		s.Add(ordering.Lane{Key: "hot", SubKey: fmt.Sprint(offset)}, offset, ordering.NoHold)
	}
	for range 200 {
		assert.Equal(t, "hot", s.Next(1).Lane().Key, "it gets every idle worker")
	}
	s.Add(ordering.Lane{Key: "quiet"}, backlog, ordering.NoHold)
	assert.Equal(t, "quiet", s.Next(1).Lane().Key)
}

func TestSubKeysTakeTurns(t *testing.T) {
	s := ordering.New()
	for offset, subKey := range "aaabbc" {
		s.Add(ordering.Lane{Key: "seller", SubKey: string(subKey)}, uint64(offset), ordering.NoHold)
	}
	turns := ""
	for run := s.Next(1); run != nil; run = s.Next(1) {
		turns += run.Lane().SubKey
		s.Confirm(run, 1)
		s.Release(run)
	}
	assert.Equal(t, "abcaba", turns)
}

func TestOffsetsMustRise(t *testing.T) {
	s := ordering.New()
	s.Add(ordering.Lane{Key: "A"}, 5, ordering.NoHold)
	assert.Panics(t, func() { s.Add(ordering.Lane{Key: "B"}, 5, ordering.NoHold) })
}
