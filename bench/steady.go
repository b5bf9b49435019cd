package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	steadyKeys = 96
	// steadyInterval is each partition's pace, and so the least that a gap can be.
	steadyInterval = 5 * time.Millisecond
)

// steadyLoad has a publisher for each partition, which waits for its acks, and
// one consumer. Both have default settings and one node's address.
type steadyLoad struct {
	publishing, consuming *lanemq.Client
	ledger                *ledger
	acks, deliveries      gaps
	publishers            sync.WaitGroup
	ended                 atomic.Bool

	acked, failed atomic.Int64
	// unknown counts the failures that may have been stored.
	unknown atomic.Int64
	replays atomic.Int64
}

func startSteadyLoad(ctx context.Context, addr string, fail func(error)) (_ *steadyLoad, err error) {
	s := &steadyLoad{}
	s.ledger = newLedger(steadyKeys, func(err error) {
		// A crash may replay a lane's last messages. finish looks for second copies.
		if errors.Is(err, errRepeated) {
			s.replays.Add(1)
		} else {
			fail(err)
		}
	})
	cfg := lanemq.Config{Addrs: []string{addr}}
	if s.publishing, err = lanemq.NewClient(cfg); err != nil {
		return nil, err
	}
	if s.consuming, err = lanemq.NewClient(cfg); err != nil {
		return nil, errors.Join(err, s.publishing.Close())
	}
	producer, err := s.publishing.NewProducer(lanemq.ProducerConfig{})
	if err == nil {
		_, err = s.consuming.Consume(ctx, lanemq.ConsumerConfig{Topic: laneMQTopic, Group: "bench"}, s.handle)
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}

	var keys [clusterPartitions][]int
	for key := range s.ledger.keys {
		partition := crc32.ChecksumIEEE([]byte(s.ledger.keys[key].name)) % clusterPartitions
		keys[partition] = append(keys[partition], key)
	}
	for _, keys := range keys {
		s.publishers.Go(func() {
			pace := time.NewTicker(steadyInterval)
			defer pace.Stop()
			for n := 0; !s.ended.Load(); n++ {
				if err := s.publish(ctx, producer, s.ledger.newEvent(keys[n%len(keys)])); err != nil {
					fail(err)
					return
				}
				<-pace.C
			}
		})
	}
	return s, nil
}

// publish counts each failure and tries again, as a service would.
func (s *steadyLoad) publish(ctx context.Context, producer *lanemq.Producer, e event) error {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	for {
		acks, err := producer.Publish(ctx, lanemq.Message{Topic: laneMQTopic, Key: e.key, Payload: e.payload})
		switch {
		case err == nil:
			s.acked.Add(1)
			s.acks.note(acks[0].Partition, time.Now())
			return nil
		case errors.Is(err, lanemq.ErrUnknownOutcome):
			s.unknown.Add(1)
		case !lanemq.Retryable(err):
			return err
		}
		s.failed.Add(1)
		if sleep(ctx, steadyInterval) != nil {
			return err
		}
	}
}

func (s *steadyLoad) handle(_ context.Context, d *lanemq.Delivery) error {
	if s.ledger.record(d.Payload) {
		s.deliveries.note(d.Partition, time.Now())
	}
	return nil
}

// settle waits until every key has had a new message handled, and then a while.
func (s *steadyLoad) settle(ctx context.Context, t timing) error {
	var made [steadyKeys]uint32
	for key := range made {
		made[key] = s.ledger.keys[key].made.Load()
	}
	for key := range made {
		if !until(ctx, patience, func() bool { return s.ledger.keys[key].handled.Load() > made[key] }) {
			return fmt.Errorf("%s has stopped", s.ledger.keys[key].name)
		}
	}
	return sleep(ctx, t.duration/5)
}

func (s *steadyLoad) startTiming() {
	s.acks.start(time.Now())
	s.deliveries.start(time.Now())
}

// pauses reads what the load has suffered since startTiming.
func (s *steadyLoad) pauses(gapTarget, failedTarget string) []reading {
	now := time.Now()
	return []reading{
		{"longest gap in acks, ms", gapTarget, s.acks.longestBy(now).Seconds() * 1000},
		{"longest gap in deliveries, ms", gapTarget, s.deliveries.longestBy(now).Seconds() * 1000},
		{"failed publishes", failedTarget, float64(s.failed.Load())},
	}
}

// finish ends the load, and checks that nothing is lost or stored twice.
func (s *steadyLoad) finish(ctx context.Context) (err error) {
	defer func() { err = errors.Join(err, s.close()) }()
	s.ended.Store(true)
	s.publishers.Wait()
	if err := s.ledger.drain(ctx); err != nil {
		return err
	}
	status, err := s.publishing.Admin().Topic(ctx, laneMQTopic)
	switch stored, acked := int64(status.Stored), s.acked.Load(); {
	case err != nil:
		return err
	case stored < acked:
		return fmt.Errorf("%d acked messages are %w", acked-stored, errLost)
	case stored > acked+s.unknown.Load():
		return fmt.Errorf("%d messages are %w in the journal", stored-acked, errRepeated)
	}
	return nil
}

func (s *steadyLoad) close() error { return errors.Join(s.consuming.Close(), s.publishing.Close()) }

// gaps finds the longest that any partition goes without an event.
type gaps struct {
	mu      sync.Mutex
	last    [clusterPartitions]time.Time
	longest time.Duration
}

// start forgets what came before.
func (g *gaps) start(now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.longest = 0
	for partition := range g.last {
		g.last[partition] = now
	}
}

func (g *gaps) note(partition int, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.longest, g.last[partition] = max(g.longest, now.Sub(g.last[partition])), now
}

// longestBy counts a gap that has not ended too.
func (g *gaps) longestBy(now time.Time) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	longest := g.longest
	for _, last := range g.last {
		longest = max(longest, now.Sub(last))
	}
	return longest
}
