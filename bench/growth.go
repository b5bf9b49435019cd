package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
)

const (
	growthFactor = 10
	// growthPass is how much of -duration buys one pass of the deepest backlog.
	growthPass = 5 * time.Second
)

// shape is the work of one trial of growth.
type shape struct {
	name string
	// keysEach and backlogEach are for each publisher.
	keysEach, backlogEach, consumers int
}

// growth passes the same number of messages through each shape, in waves: a
// backlog builds up while the group is paused, and then drains.
func growth(ctx context.Context, n *notebook) error {
	base := shape{name: "base", keysEach: n.scaled(250), backlogEach: n.scaled(12_500), consumers: 4}
	shapes := []shape{
		base,
		{"10× the keys", growthFactor * base.keysEach, base.backlogEach, base.consumers},
		{"10× the backlog", base.keysEach, growthFactor * base.backlogEach, base.consumers},
		{"10× the consumers", base.keysEach, base.backlogEach, growthFactor * base.consumers},
	}
	messagesEach := growthFactor * base.backlogEach * max(1, int(n.duration/growthPass))
	// One store will do, as keys, lanes and consumers are the node's own work.
	stores := n.stores()
	for _, s := range stores[:min(1, len(stores))] {
		var baseCPU, basePeak float64
		for _, work := range shapes {
			with := setup{name: s.name + ", " + work.name, system: s, keys: work.keysEach * batchLoad.publishers}
			err := n.try(ctx, with, func(ctx context.Context, t *trial) error {
				cpu, err := work.run(ctx, t, messagesEach/work.backlogEach)
				if err != nil {
					return err
				}
				peak, err := peakMiB(t.node.cmd.Process.Pid)
				if err != nil {
					return err
				}
				each := burst{messages: float64(t.ledger.made())}.microsEach(cpu)
				n.note(t.name+", node's CPU µs a message", each, fine, "")
				n.note(t.name+", node's peak MiB", peak, count, "")
				if work == base {
					baseCPU, basePeak = each, peak
					return nil
				}
				n.note(t.name+", CPU ratio to base", each/baseCPU, times, "about 1×")
				n.note(t.name+", peak ratio to base", peak/basePeak, times, "at most 10×")
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// run returns the node's CPU time for the waves. Each consumer has a connection of its own.
func (s shape) run(ctx context.Context, t *trial, waves int) (_ time.Duration, err error) {
	var consumers []client
	defer func() {
		for _, c := range consumers {
			err = errors.Join(err, c.close())
		}
	}()
	for range s.consumers {
		c, err := t.system.modes(workload{})[0].connect(ctx, t.node.addr)
		if err != nil {
			return 0, err
		}
		consumers = append(consumers, c)
		if err := c.consume(ctx, t.record); err != nil {
			return 0, err
		}
	}
	cpu, err := cpuSpent([]meter{t.nodeMeter()}, func() error {
		return t.connected(func(c *lanemq.Client) (err error) {
			for i := 0; i < waves && err == nil; i++ {
				err = s.wave(ctx, t, c.Admin().Group(laneMQTopic, laneMQGroup))
			}
			return err
		})
	})
	if err != nil {
		return 0, err
	}
	return cpu[0], nil
}

func (s shape) wave(ctx context.Context, t *trial, group *lanemq.Group) error {
	if err := group.Pause(ctx); err != nil {
		return err
	}
	before := t.ledger.handled.Load()
	publishers, running := errgroup.WithContext(ctx)
	for publisher := range batchLoad.publishers {
		publishers.Go(func() (err error) {
			for left := s.backlogEach; left > 0 && err == nil; left -= batchLoad.perCall {
				events := make([]event, min(left, batchLoad.perCall))
				for i := range events {
					events[i] = t.ledger.newEvent(publisher*s.keysEach + rand.IntN(s.keysEach))
				}
				err = t.client.publish(running, events)
			}
			return err
		})
	}
	if err := publishers.Wait(); err != nil {
		return err
	}
	if early := t.ledger.handled.Load() - before; early > 0 {
		return fmt.Errorf("%d messages were handled while the group was paused", early)
	}
	if err := group.Resume(ctx); err != nil {
		return err
	}
	return t.ledger.drain(ctx)
}
