package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// barriers says where a market has a message with no sub-key.
type barriers int

const (
	noBarriers barriers = iota
	// atTheEnds is before a market's first line and after its last, which costs no parallelism.
	atTheEnds
	// eachDay is also between its days.
	eachDay
)

const lineRate = ", lines handled a second"

// retail handles a month of waiting order lines, with the market as key and the
// order as sub-key.
func retail(ctx context.Context, n *notebook) error {
	lines, err := n.orderLines()
	if err != nil {
		return err
	}
	rates := map[string]float64{}
	for _, c := range n.contenders(true) {
		where := atTheEnds
		if c.bySubKey {
			where = noBarriers
		}
		if rates[c.String()], err = n.tryRetail(ctx, c.String(), c, lines, where); err != nil {
			return err
		}
	}
	for _, s := range n.subjects() {
		for _, c := range n.contenders(true) {
			if !c.isPeer() {
				continue
			}
			target := ""
			if c.name == "jetstream" && !c.bySubKey {
				target = "at least 25×"
			}
			n.note(fmt.Sprintf("%v, ratio to %v", s, c), rates[s.name]/rates[c.String()], times, target)
		}
	}
	// With daily barriers the longest orders set the pace, so one LaneMQ is enough.
	s := n.subjects()[0]
	_, err = n.tryRetail(ctx, s.name+", a barrier each day", contender{system: s}, lines, eachDay)
	return err
}

func (n *notebook) tryRetail(ctx context.Context, name string, c contender, lines []orderLine, where barriers) (rate float64, err error) {
	book := newOrderBook(lines, where)
	err = n.try(ctx, setup{name: name, system: c.system, keys: len(book.lanes)}, func(ctx context.Context, t *trial) error {
		if err := c.preload(ctx, t.client, book.events(t.ledger)); err != nil {
			return err
		}
		var end atomic.Pointer[time.Time]
		var left atomic.Int64
		left.Store(int64(len(book.sequence)))
		start, err := t.consumeTogether(ctx, func(payload []byte) error {
			book.work(t.ledger, payload, func() {
				time.Sleep(handlerTime)
				if left.Add(-1) == 0 {
					end.Store(new(time.Now()))
				}
			})
			return nil
		})
		if err == nil {
			err = t.ledger.drain(ctx)
		}
		if err == nil {
			rate = float64(len(lines)) / end.Load().Sub(start).Seconds()
		}
		return err
	})
	if err == nil {
		n.note(name+lineRate, rate, count, "")
	}
	return rate, err
}

// orderBook gives each order a key in the ledger, which checks its order, and
// each market one for its barriers, whose order with the rest it checks itself.
type orderBook struct {
	lanes []*orderLane
	// sequence is each message's lane, in the order of publishing.
	sequence []int
}

type orderLane struct {
	market *market
	order  string // empty for the market's barriers
	// after is, for each message, how many of its market must be finished when it begins.
	after []int64
}

type market struct {
	name string
	// messages counts all so far, and fence those up to its last barrier.
	messages, fence int64
	day             string
	finished        atomic.Int64
}

func newOrderBook(lines []orderLine, where barriers) *orderBook {
	b := &orderBook{}
	lanes := map[[2]string]int{}
	add := func(m *market, order string) {
		i, ok := lanes[[2]string{m.name, order}]
		if !ok {
			i, b.lanes = len(b.lanes), append(b.lanes, &orderLane{market: m, order: order})
			lanes[[2]string{m.name, order}] = i
		}
		after := m.fence
		if order == "" {
			after, m.fence = m.messages, m.messages+1
		}
		m.messages++
		b.lanes[i].after, b.sequence = append(b.lanes[i].after, after), append(b.sequence, i)
	}
	var markets []*market
	byName := map[string]*market{}
	for _, line := range lines {
		m, known := byName[line.Market]
		if !known {
			m = &market{name: line.Market}
			markets, byName[m.name] = append(markets, m), m
		}
		day := line.At.Format(time.DateOnly)
		if where == atTheEnds && !known || where == eachDay && day != m.day {
			add(m, "")
		}
		m.day = day
		add(m, line.Order)
	}
	if where != noBarriers {
		for _, m := range markets {
			add(m, "")
		}
	}
	return b
}

func (b *orderBook) events(l *ledger) []event {
	events := make([]event, len(b.sequence))
	for i, lane := range b.sequence {
		events[i] = l.newEvent(lane)
		events[i].key, events[i].subKey = b.lanes[lane].market.name, b.lanes[lane].order
	}
	return events
}

// work is [ledger.work], and fails a barrier that begins before all ahead of it
// have finished, and a line that begins before its barrier has.
func (b *orderBook) work(l *ledger, payload []byte, handle func()) {
	key, number, _ := readPayload(payload)
	l.work(payload, func() {
		if int(key) >= len(b.lanes) || int(number) >= len(b.lanes[key].after) {
			return // the ledger calls it damaged
		}
		lane := b.lanes[key]
		if finished := lane.market.finished.Load(); finished < lane.after[number] {
			l.fail(fmt.Errorf("message %d of sub-key %q of %s is %w with a barrier: %d before it had finished, not %d",
				number, lane.order, lane.market.name, errOutOfOrder, finished, lane.after[number]))
		}
		handle()
		lane.market.finished.Add(1)
	})
}
