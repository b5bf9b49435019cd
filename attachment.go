package lanemq

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// heartbeatsPerLease leaves room for a reconnect before the lease ends.
	heartbeatsPerLease = 5
	// reportInterval is the longest that a confirm waits in the client.
	reportInterval = 10 * time.Millisecond
)

// keepAttached holds a stream to one partition until the consumer has left its
// group, ctx ends, or the broker refuses it for good, which is the only error.
func (c *Consumer) keepAttached(ctx context.Context, s *source) error {
	var last known
	for generation, failures := uint64(1), 0; ; generation++ {
		a := attachment{consumer: c, source: s, known: last}
		err := a.serve(ctx, generation, func() {
			failures = 0
			c.noteTry(generation == 1, nil)
		})
		if last = a.known; a.left && errors.Is(err, io.EOF) {
			s.durable(a.sequence)
			return nil
		}
		s.detach()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // run tells whether anything was lost
		}
		err = fromRPC(err)
		// One corrupt partition must not stop the topic's others.
		if !errors.Is(err, ErrUnavailable) && (!errors.Is(err, ErrCorrupt) || len(c.workers.sources) == 1) {
			return err
		}
		c.noteTry(generation == 1 && !a.attached, err)
		if failures++; failures == 1 {
			c.client.log.Warn("consumer has no stream", "topic", c.cfg.Topic, "partition", s.index, "group", c.cfg.Group, "error", err)
		}
		if !link.WaitToRedial(ctx, failures) {
			return nil
		}
	}
}

// attachment is one stream of a consumer.
type attachment struct {
	consumer *Consumer
	source   *source
	stream   wire.BrokerService_ConsumeClient
	known
	sequence       uint64
	attached, left bool

	mu sync.Mutex
	// heartbeats are those not yet answered. A lease counts from when its
	// request was sent, so it ends here before it does in the broker.
	heartbeats []heartbeat
}

// known is from the latest response, on this stream or an earlier one.
type known struct {
	term        uint64
	incarnation uint32
}

type heartbeat struct {
	sequence uint64
	sent     time.Time
}

// serve returns the error that ended the stream.
func (a *attachment) serve(ctx context.Context, generation uint64, attached func()) error {
	c := a.consumer
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	partition := &wire.Partition{Topic: c.cfg.Topic, Index: uint32(a.source.index), TopicId: c.topicID}
	ctx, conn, err := c.client.pool.Route(ctx, partition)
	if err != nil {
		return err
	}
	if a.stream, err = wire.NewBrokerServiceClient(conn).Consume(ctx); err != nil {
		return err
	}
	a.sequence = 1
	request := a.source.attachRequest(a.sequence)
	request.Attach = &wire.Attach{
		Partition:   partition,
		Group:       c.cfg.Group,
		Consumer:    c.id[:],
		Generation:  generation,
		LeaseMs:     uint32(c.cfg.Lease.Milliseconds()),
		Config:      c.cfg.group().toWire(time.Since(c.began)),
		Name:        c.cfg.Name,
		Batches:     c.workers.handler == nil,
		AtMostOnce:  c.cfg.AtMostOnce,
		Priority:    c.cfg.Priority,
		MustExist:   c.cfg.MustExist,
		Term:        a.term,
		Incarnation: a.incarnation,
		Reclaims:    request.GetAttach().GetReclaims(),
	}
	a.heartbeats = []heartbeat{{a.sequence, time.Now()}}
	response, err := link.RoundTrip(a.stream, request)
	if err != nil {
		return err
	}
	a.attached = true
	attached()

	var sender sync.WaitGroup
	sender.Go(func() { a.send(ctx) })
	defer sender.Wait()
	defer cancel()
	for ; err == nil; response, err = a.stream.Recv() {
		a.known = known{response.GetTerm(), response.GetIncarnation()}
		a.renew(response.GetRenewed())
		a.source.durable(response.GetDurable())
		a.source.accept(response)
	}
	return err
}

func (a *attachment) renew(sequence uint64) {
	a.mu.Lock()
	var sent time.Time
	for len(a.heartbeats) > 0 && a.heartbeats[0].sequence <= sequence {
		sent, a.heartbeats = a.heartbeats[0].sent, a.heartbeats[1:]
	}
	a.mu.Unlock()
	if !sent.IsZero() {
		a.source.renew(sent)
	}
}

// send reports and heartbeats until the stream breaks or the consumer leaves.
func (a *attachment) send(ctx context.Context) {
	beats := time.NewTicker(a.consumer.cfg.Lease / heartbeatsPerLease)
	defer beats.Stop()
	tick := time.NewTimer(reportInterval)
	defer tick.Stop()
	for ticking := true; !a.left; {
		var beat, ticked bool
		select {
		case <-ctx.Done():
			return
		case <-beats.C:
			beat = true
		case <-tick.C:
			ticked, ticking = true, false
		case <-a.source.news:
			// Workers that are about to finish get to join this frame, for as long as some do.
			for ended, before := a.source.endedRuns(), -1; ended > before; {
				runtime.Gosched()
				ended, before = a.source.endedRuns(), ended
			}
		}
		request, busy := a.source.report(a.sequence+1, ticked, beat)
		if busy && !ticking {
			ticking = true
			tick.Reset(reportInterval)
		}
		if request == nil {
			continue
		}
		a.sequence, a.left = request.GetSequence(), request.GetLeave()
		if request.GetHeartbeat() {
			a.mu.Lock()
			a.heartbeats = append(a.heartbeats, heartbeat{a.sequence, time.Now()})
			a.mu.Unlock()
		}
		if a.stream.Send(request) != nil {
			return // Recv has the cause
		}
	}
}
