package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/lanemq/lanemq"
)

// groupsAhead is less than maxAhead, which 100 groups would take seconds to drain.
const groupsAhead = 5000

// groups runs the batch load with ever more groups, at the pace of the slowest.
func groups(ctx context.Context, n *notebook) error {
	for _, s := range n.stores() {
		for _, groups := range []int{1, 10, 100} {
			with := setup{name: fmt.Sprintf("%v, groups=%d", s, groups), system: s, keys: throughputKeys}
			err := n.try(ctx, with, func(ctx context.Context, t *trial) error {
				return t.connected(func(c *lanemq.Client) error {
					return n.measureFanOut(ctx, t, newFanOut(t.client, c, t.ledger, groups))
				})
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *notebook) measureFanOut(ctx context.Context, t *trial, f *fanOut) error {
	next, err := batchLoad.within(n.scaled(groupsAhead)).warmUp(ctx, f, t.ledger, n.timing)
	if err != nil {
		return err
	}
	var b burst
	cpu, err := cpuSpent([]meter{t.nodeMeter()}, func() (err error) {
		b, err = next()
		return err
	})
	if err != nil {
		return err
	}
	n.note(t.name+", published a second", b.rate(), count, "")
	n.note(t.name+", handled a second", b.rate()*float64(f.groups), count, "")
	n.note(t.name+", node's CPU µs a delivery", b.microsEach(cpu[0])/float64(f.groups), fine, "")
	return nil
}

// fanOut makes many groups look like one. It checks the order in each, and
// hands a payload on once all have had it.
type fanOut struct {
	client
	// consuming owns the consumers.
	consuming *lanemq.Client
	ledger    *ledger
	groups    int
	keys      []fannedKey
}

type fannedKey struct {
	mu   sync.Mutex
	next []uint32 // by group
	// arrivals counts the groups that have had each message, from the oldest that some have not.
	arrivals []int
	oldest   uint32
}

func newFanOut(publishing client, consuming *lanemq.Client, l *ledger, groups int) *fanOut {
	f := &fanOut{client: publishing, consuming: consuming, ledger: l, groups: groups, keys: make([]fannedKey, len(l.keys))}
	for key := range f.keys {
		f.keys[key].next = make([]uint32, groups)
	}
	return f
}

func (f *fanOut) consume(ctx context.Context, handle func([]byte) error) error {
	for group := range f.groups {
		cfg := lanemq.ConsumerConfig{Topic: laneMQTopic, Group: fmt.Sprint("group-", group), Concurrency: workers}
		_, err := f.consuming.Consume(ctx, cfg, func(_ context.Context, d *lanemq.Delivery) error {
			if err := f.arrive(group, d.Payload, handle); err != nil {
				f.ledger.fail(fmt.Errorf("in %s: %w", cfg.Group, err))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *fanOut) arrive(group int, payload []byte, handle func([]byte) error) error {
	key, number, ok := readPayload(payload)
	if !ok || key >= uint32(len(f.keys)) {
		return fmt.Errorf("a payload of %d bytes is %w", len(payload), errDamaged)
	}
	k := &f.keys[key]
	k.mu.Lock()
	defer k.mu.Unlock()
	if number != k.next[group] {
		return f.ledger.keys[key].notNext(number, k.next[group])
	}
	k.next[group]++
	i := int(number - k.oldest)
	if i == len(k.arrivals) {
		k.arrivals = append(k.arrivals, 0)
	}
	if k.arrivals[i]++; k.arrivals[i] < f.groups {
		return nil
	}
	k.arrivals, k.oldest = k.arrivals[1:], k.oldest+1
	return handle(payload)
}
