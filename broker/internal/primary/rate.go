package primary

import (
	"sync"
	"time"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// minPause keeps a producer that is at its rate from asking for each message.
const minPause = 50 * time.Millisecond

// bucket holds a second's worth of a rate. What is more than that gets in when the
// bucket is full, and leaves it in debt, so no message is too large for good.
type bucket struct {
	// spent is how many seconds' worth of rate were gone at the time at.
	spent float64
	rate  int64
	at    time.Time
}

// wait returns how long it is until an amount fits.
func (b *bucket) wait(now time.Time, amount, rate int64) time.Duration {
	if rate <= 0 {
		return 0
	}
	b.spent, b.at = max(b.spent-now.Sub(b.at).Seconds(), 0), now
	// A rate that has been raised pays the debt off sooner.
	b.spent, b.rate = b.spent*min(float64(b.rate)/float64(rate), 1), rate
	return time.Duration((b.spent + min(float64(amount)/float64(rate), 1) - 1) * float64(time.Second))
}

func (b *bucket) spend(amount, rate int64) {
	if rate > 0 {
		b.spent += float64(amount) / float64(rate)
	}
}

// limit is a rate that applies to a request.
type limit struct {
	// of names whose it is: "user shop".
	of   string
	rate *wire.Rate
}

// meters has the buckets of the node's users and domains that have a rate.
type meters struct {
	mu     sync.Mutex
	byName map[string]*meter
}

type meter struct {
	messages, bytes bucket
}

func isRate(r *wire.Rate) bool { return r.GetMessages() > 0 || r.GetBytes() > 0 }

// take charges all of the limits, or none.
func (m *meters) take(now time.Time, limits []limit, u partition.Usage) *wire.Error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range limits {
		if m.byName[l.of] == nil {
			m.byName[l.of] = &meter{}
		}
		meter := m.byName[l.of]
		if wait := meter.messages.wait(now, u.Messages, l.rate.GetMessages()); wait > 0 {
			return wire.Overloadedf(min(max(wait, minPause), time.Hour), "%s is past its rate of %d messages a second", l.of, l.rate.GetMessages())
		}
		if wait := meter.bytes.wait(now, u.Bytes, l.rate.GetBytes()); wait > 0 {
			return wire.Overloadedf(min(max(wait, minPause), time.Hour), "%s is past its rate of %d bytes a second", l.of, l.rate.GetBytes())
		}
	}
	for _, l := range limits {
		m.byName[l.of].messages.spend(u.Messages, l.rate.GetMessages())
		m.byName[l.of].bytes.spend(u.Bytes, l.rate.GetBytes())
	}
	return nil
}

// meter returns what holds a request to the rates of its user and the domain, or
// nil if neither has one. p.mu is held.
func (p *Primary) meter(user string, rate *wire.Rate) func(partition.Usage) *wire.Error {
	var limits []limit
	if isRate(rate) {
		limits = append(limits, limit{"user " + user, rate})
	}
	if rate := p.settings.GetDomainRate(); isRate(rate) {
		limits = append(limits, limit{"domain " + wire.DomainOf(p.partition.Topic), rate})
	}
	if limits == nil {
		return nil
	}
	return func(u partition.Usage) *wire.Error { return p.set.meters.take(time.Now(), limits, u) }
}
