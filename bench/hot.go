package main

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// handlerTime is what a message takes in hot and retail.
	handlerTime   = time.Millisecond
	quietInterval = 3 * time.Millisecond
	// maxQuietCalls bounds the quiet keys' publishes that wait for an ack.
	maxQuietCalls = 4096
)

// hotKey is the backlog that quiet keys arrive beside.
type hotKey struct {
	name              string
	messages, subKeys int
}

var (
	noHotKey = hotKey{name: "no hot key"}
	// Sub-keys drain so much faster that it takes more messages to last for seconds.
	hotKeys = []hotKey{{"hot key", 20_000, 0}, {"hot key with sub-keys", 200_000, 1000}}
)

// contender is a system, with what it hashes if it is a peer.
type contender struct {
	system
	// bySubKey spreads a key over all partitions, and so gives up barriers.
	bySubKey bool
}

// contenders are those that run in this round. Each peer is there twice, if there are sub-keys.
func (n *notebook) contenders(subKeys bool) []contender {
	return slices.DeleteFunc(n.allContenders(subKeys), func(c contender) bool { return !c.waitsIn(n.round) })
}

func (p plan) allContenders(subKeys bool) (all []contender) {
	for _, s := range p.systems {
		all = append(all, contender{system: s})
		if s.isPeer() && subKeys {
			all = append(all, contender{system: s, bySubKey: true})
		}
	}
	return all
}

func (c contender) hashing() string {
	switch {
	case c.bySubKey:
		return " by sub-key"
	case c.isPeer():
		return " by key"
	}
	return ""
}

func (c contender) String() string { return c.name + c.hashing() }

// preload publishes events in order.
func (c contender) preload(ctx context.Context, to client, events []event) error {
	if c.bySubKey {
		for i := range events {
			events[i].key += "/" + events[i].subKey
		}
	}
	for batch := range slices.Chunk(events, batchLoad.perCall) {
		if err := to.publish(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// consumeTogether holds handlers back until all of a peer's consumers exist, so
// that making them is not timed.
func (t *trial) consumeTogether(ctx context.Context, handle func([]byte) error) (start time.Time, err error) {
	ready := make(chan struct{})
	defer close(ready)
	err = t.client.consume(ctx, func(payload []byte) error {
		<-ready
		return handle(payload)
	})
	return time.Now(), err
}

// The ends of the names of the figures that are plotted or judged.
const (
	quietP50     = ", quiet keys' p50 ms"
	quietP99     = ", quiet keys' p99 ms"
	hotRate      = ", its messages handled a second"
	shareOfLimit = ", p99 as a share of twice that plus 2 ms"
)

func (k hotKey) on(c contender) string { return c.String() + ", " + k.name }

// isNews is false where sub-keys would show nothing more: a peer that hashes by
// key ignores them, and a client of LaneMQ only passes them on.
func (k hotKey) isNews(c contender) bool {
	return k.subKeys == 0 || c.bySubKey || !c.brief && !c.native
}

// hot compares the latency of new keys with and without a hot key beside them.
func hot(ctx context.Context, n *notebook) error {
	calm := map[string]float64{}
	for _, k := range append([]hotKey{noHotKey}, hotKeys...) {
		for _, c := range n.contenders(k.subKeys > 0) {
			if !k.isNews(c) {
				continue
			}
			p99, err := n.tryHotKey(ctx, c, k)
			switch {
			case err != nil:
				return err
			case k == noHotKey:
				calm[c.name] = p99
			case !c.isPeer():
				n.note(k.on(c)+", ratio to p99 with no hot key", p99/calm[c.name], times, "")
				n.add(figure{
					name: k.on(c) + shareOfLimit, value: p99 / (2*calm[c.name] + 2), format: times,
					target: "at most 1×", atLeast: n.find(k.on(c) + quietP99).atLeast,
				})
			}
		}
	}
	if n.plot == "" {
		return nil
	}
	return n.writePlot()
}

// tryHotKey lasts for half the duration, or until the hot key has drained.
// Handlers then stop taking time, so a latency that spans that moment is too low.
func (n *notebook) tryHotKey(ctx context.Context, c contender, k hotKey) (p99 float64, err error) {
	hotLanes, quietKeys := max(1, k.subKeys), int(n.duration/2/quietInterval)+1
	warmUp := hotLanes + quietKeys // the last key
	err = n.try(ctx, setup{name: k.on(c), system: c.system, keys: warmUp + 1}, func(ctx context.Context, t *trial) error {
		var backlog []event
		for i := 0; k != noHotKey && i < n.scaled(k.messages); i++ {
			e := t.ledger.newEvent(i % hotLanes)
			if e.key = "hot"; k.subKeys > 0 {
				e.subKey = strconv.Itoa(i % hotLanes)
			}
			backlog = append(backlog, e)
		}
		// The last makes the topic and the connection even if there is no hot key.
		waiting := int64(len(backlog))
		if err := c.preload(ctx, t.client, append(backlog, t.ledger.newEvent(warmUp))); err != nil {
			return err
		}

		var hotHandled atomic.Int64
		var ended atomic.Bool
		watch := newStopwatch()
		start, err := t.consumeTogether(ctx, func(payload []byte) error {
			key, _, _ := readPayload(payload)
			if int(key) >= hotLanes {
				watch.stop(payload)
			}
			t.ledger.work(payload, func() {
				if !ended.Load() {
					time.Sleep(handlerTime)
				}
			})
			if int(key) < hotLanes {
				hotHandled.Add(1)
			}
			return nil
		})
		if err != nil {
			return err
		}

		calls, running := errgroup.WithContext(ctx)
		calls.SetLimit(maxQuietCalls)
		for i := 0; i < quietKeys && (i == 0 || waiting == 0 || hotHandled.Load() < waiting); i++ {
			if sleep(running, time.Until(start.Add(time.Duration(i)*quietInterval))) != nil {
				break
			}
			e := t.ledger.newEvent(hotLanes + i)
			watch.start(e.payload)
			calls.Go(func() error { return t.client.publish(running, []event{e}) })
		}
		until(running, patience, func() bool { return waiting == 0 || hotHandled.Load() > 0 })
		handled, end := hotHandled.Load(), time.Now()
		ended.Store(true)
		if err := calls.Wait(); err != nil {
			return err
		}
		if err := t.ledger.drain(ctx); err != nil {
			return err
		}

		quiet := watch.take()
		if len(quiet) == 0 {
			return context.Cause(ctx)
		}
		late := 100 * (1 - float64(quiet.handledBetween(start, end))/float64(len(quiet)))
		p99 = quiet.percentile(99)
		n.add(figure{name: t.name + quietP50, value: quiet.percentile(50), format: fine, atLeast: handled < waiting && late > 50})
		n.add(figure{name: t.name + quietP99, value: p99, format: fine, atLeast: handled < waiting && late > 1})
		n.add(figure{name: t.name + ", quiet keys' longest ms", value: quiet.percentile(100), format: fine, atLeast: handled < waiting && late > 1})
		if waiting > 0 {
			n.note(t.name+hotRate, float64(handled)/end.Sub(start).Seconds(), count, "")
		}
		return nil
	})
	return p99, err
}
