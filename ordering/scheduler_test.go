package ordering_test

import (
	"fmt"
	"math/rand/v2"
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

func TestDeepBacklogIsReadInOrderAndDelaysNoNewKey(t *testing.T) {
	const backlog, region = 400_000, 1 << 14
	for name, lane := range map[string]func(string) ordering.Lane{
		"keys":     func(n string) ordering.Lane { return ordering.Lane{Key: n} },
		"sub-keys": func(n string) ordering.Lane { return ordering.Lane{Key: "hot", SubKey: n} },
	} {
		s, random := ordering.New(), rand.New(rand.NewPCG(1, 2))
		for offset := range uint64(backlog) {
			s.Add(lane(fmt.Sprint(random.IntN(backlog/10))), offset, ordering.NoHold)
		}
		reached, stepsBack := uint64(0), 0
		for n := uint64(0); s.Len() > backlog/2; n++ {
			run := s.Next(256)
			if first := run.Offsets()[0]; first < backlog-5*region {
				if first/region+1 < reached {
					stepsBack++
				}
				reached = first / region
			}
			s.Confirm(run, len(run.Offsets()))
			s.Release(run)
			if n == 1000 {
				s.Add(ordering.Lane{Key: "new"}, backlog, ordering.NoHold)
				run = s.Next(1)
				assert.Equal(t, "new", run.Lane().Key, name)
			}
		}
		assert.LessOrEqual(t, stepsBack, 2, name)
	}
}

func TestFarKeysTakeEqualTurns(t *testing.T) {
	s := ordering.New()
	const each = 100_000
	for offset := range uint64(4 * each) {
		s.Add(ordering.Lane{Key: fmt.Sprint(offset / each)}, offset, ordering.NoHold)
	}
	for range 400 {
		run := s.Next(10)
		s.Confirm(run, len(run.Offsets()))
		s.Release(run)
	}
	for _, k := range s.Largest(4) {
		assert.InDelta(t, each-1000, k.Backlog, 30, k.Key)
	}
}
