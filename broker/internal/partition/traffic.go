package partition

import (
	"slices"
	"time"
)

const (
	// trafficPeriod is how long a sample is collected for. Rates are from the last two.
	trafficPeriod = 10 * time.Second
	maxSampleKeys = 1024
)

// traffic estimates how fast each key is published to, in bounded memory and at
// the cost of a multiplication for most messages.
type traffic struct {
	previous, current sample
}

// sample has the keys of one message in 2^shift. When it is full, half are dropped.
type sample struct {
	since int64
	shift uint
	keys  []sampledKey
}

type sampledKey struct {
	key  string
	draw uint64
}

func (s *sample) takes(draw uint64) bool { return draw>>(64-s.shift) == 0 }

func (t *traffic) advance(now int64) {
	switch age := now - t.current.since; {
	case age >= 2*int64(trafficPeriod):
		*t = traffic{previous: sample{since: now}, current: sample{since: now}}
	case age >= int64(trafficPeriod):
		t.previous, t.current = t.current, sample{since: now}
	}
}

func (t *traffic) note(offset uint64, key []byte) {
	// The golden ratio spreads offsets evenly, whatever rhythm the keys come in.
	s, draw := &t.current, offset*0x9e3779b97f4a7c15
	if !s.takes(draw) {
		return
	}
	if s.keys = append(s.keys, sampledKey{string(key), draw}); len(s.keys) >= maxSampleKeys {
		s.shift++
		s.keys = slices.DeleteFunc(s.keys, func(k sampledKey) bool { return !s.takes(k.draw) })
	}
}

// rates are in messages a second.
func (t *traffic) rates(now int64) map[string]float64 {
	t.advance(now)
	seconds := max(time.Duration(now-t.previous.since), time.Second).Seconds()
	rates := map[string]float64{}
	for _, s := range []sample{t.previous, t.current} {
		for _, k := range s.keys {
			rates[k.key] += float64(uint64(1)<<s.shift) / seconds
		}
	}
	return rates
}
