package partition

import (
	"sort"
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
)

// timeStep is how much too old a message may seem.
const timeStep = 100 * time.Millisecond

// times says when a segment's messages were stored, while any is unconfirmed.
type times []timeMark

// timeMark is for the messages from a place in the segment on.
type timeMark struct {
	place int
	time  int64
}

func (t *times) add(place, count int, at int64) {
	if n := len(*t); count > 0 && (n == 0 || at-(*t)[n-1].time >= int64(timeStep)) {
		*t = append(*t, timeMark{place, at})
	}
}

func timesOf(index *journal.Index) (t times) {
	place := 0
	for _, batch := range index.Batches {
		t.add(place, int(batch.Count), batch.Time)
		place += int(batch.Count)
	}
	return t
}

// storedAt falls back on the segment's start until its index has been read.
func (p *Partition) storedAt(s *segment, i int) int64 {
	if s.first+uint64(i) >= p.last.nextOffset {
		return p.now
	}
	if n := sort.Search(len(s.times), func(n int) bool { return s.times[n].place > i }); n > 0 {
		return s.times[n-1].time
	}
	return s.firstTime
}

func (p *Partition) ageMillis(since int64) uint64 {
	return uint64(max(time.Duration(p.now-since).Milliseconds(), 0))
}

// oldestOwed returns the age of the first message in each group's backlog.
func (p *Partition) oldestOwed() map[*group]uint64 {
	ages := map[*group]uint64{}
	for _, s := range p.segments {
		for g, u := range s.owed {
			if _, found := ages[g]; found || g.backlog() == 0 {
				continue
			}
			for i := range u.bits.all() {
				if f := g.failed[s.first+uint64(i)]; f == nil || !f.isDead() {
					ages[g] = p.ageMillis(p.storedAt(s, i))
					break
				}
			}
		}
	}
	return ages
}
