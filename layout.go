package lanemq

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// downTime is how long keyless messages avoid a partition after it has failed,
// and how long it may take to answer before that counts as failing.
const downTime = time.Second

// Partition names one journal of a topic.
type Partition struct {
	Topic string
	Index int
}

// layout is what a producer knows of one topic. It holds until the topic is deleted.
type layout struct {
	topic   string
	id      uint64
	routing wire.Routing
	// downSince is by partition, and nil for one that is up.
	downSince []atomic.Pointer[time.Time]
	turn      atomic.Uint32
}

// target is one partition of a topic.
type target struct {
	*layout
	index int
}

func (t target) toWire() *wire.Partition {
	return &wire.Partition{Topic: t.topic, Index: uint32(t.index), TopicId: t.id}
}

func (t target) isDown() bool {
	since := t.downSince[t.index].Load()
	return since != nil && time.Since(*since) < downTime
}

func (t target) setDown(down bool) {
	if down {
		t.downSince[t.index].Store(new(time.Now()))
	} else {
		t.downSince[t.index].Store(nil)
	}
}

// anyPartition takes those that are up in turn, and one that is down if all are.
func (l *layout) anyPartition() (t target) {
	for range l.downSince {
		if t = (target{l, int(l.turn.Add(1) % uint32(len(l.downSince)))}); !t.isDown() {
			break
		}
	}
	return t
}

// layouts has one for each topic that a producer has used. Its zero value is empty.
type layouts struct {
	mu      sync.RWMutex
	byTopic map[string]*layout
}

func (l *layouts) get(topic string) *layout {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byTopic[topic]
}

func (l *layouts) isCurrent(known *layout) bool { return l.get(known.topic) == known }

// add keeps the first of two that were looked up at once: each layout has its
// own outlets, and a partition must have only one.
func (l *layouts) add(found *layout) *layout {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byTopic == nil {
		l.byTopic = map[string]*layout{}
	}
	if l.byTopic[found.topic] == nil {
		l.byTopic[found.topic] = found
	}
	return l.byTopic[found.topic]
}

func (l *layouts) forget(deleted *layout) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byTopic[deleted.topic] == deleted {
		delete(l.byTopic, deleted.topic)
	}
}

// lookUp asks the broker. With create, it makes a missing topic.
func (p *Producer) lookUp(ctx context.Context, topic string, create bool, deadline time.Time) (*layout, error) {
	p.mu.Lock()
	closed := p.closed
	p.mu.Unlock()
	if closed {
		return nil, ErrClosed
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	found, err := p.client.locate(ctx, topic, create)
	if err != nil {
		return nil, err
	}
	l := &layout{topic: topic, id: found.GetId(), downSince: make([]atomic.Pointer[time.Time], len(found.GetPartitions()))}
	l.routing = wire.Routing{Partitions: len(l.downSince), Spread: found.GetSpread()}
	// So that short-lived producers do not all favour one partition.
	l.turn.Store(rand.Uint32())
	for index, placement := range found.GetPartitions() {
		target{l, index}.setDown(len(placement.GetNode()) == 0)
	}
	if known := p.layouts.get(topic); known != nil && known.id != l.id {
		p.layouts.forget(known)
	}
	return p.layouts.add(l), nil
}

// find returns a partition that a transaction names. It makes no topic.
func (p *Producer) find(ctx context.Context, partition Partition, deadline time.Time) (target, error) {
	topic, err := topicName(partition.Topic)
	if err != nil {
		return target{}, err
	}
	has := func(l *layout) bool { return l != nil && partition.Index >= 0 && partition.Index < len(l.downSince) }
	l := p.layouts.get(topic)
	if !has(l) {
		if l, err = p.lookUp(ctx, topic, false, deadline); err != nil {
			return target{}, err
		}
	}
	if !has(l) {
		return target{}, fmt.Errorf("%w: topic %s has no partition %d", ErrNotFound, topic, partition.Index)
	}
	return target{l, partition.Index}, nil
}

// router finds the partitions of one call's messages.
type router struct {
	producer *Producer
	deadline time.Time
	last     *layout
	// keyless keeps a call's keyless messages together, in one frame.
	keyless target
}

func (r *router) route(ctx context.Context, m encoded) (_ target, err error) {
	if r.last == nil || r.last.topic != m.topic {
		if r.last = r.producer.layouts.get(m.topic); r.last == nil {
			if r.last, err = r.producer.lookUp(ctx, m.topic, true, r.deadline); err != nil {
				return target{}, fmt.Errorf("%w; not sent", err)
			}
		}
	}
	switch routing := r.last.routing; {
	case routing == wire.Routing{Partitions: 1}:
		return target{r.last, 0}, nil
	case !m.anywhere:
		view, _ := wire.ViewMessage(m.data) // it has been checked
		index, refusal := routing.Route(&view)
		if refusal != nil {
			return target{}, fromWire(refusal)
		}
		return target{r.last, index}, nil
	case r.keyless.layout != r.last:
		r.keyless = r.last.anyPartition()
	}
	return r.keyless, nil
}
