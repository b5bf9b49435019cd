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

// membership is a consumer's place in one partition, from stream to stream.
type membership struct {
	consumer *Consumer
	source   *source
	known
	// late means that the topic was made after the consumer began.
	late bool
	// mustExist is also set once the group has been deleted, so that it stays so.
	mustExist bool
}

func (c *Consumer) newMembership(topic topicRef, index int, late bool) partitionReader {
	return &membership{consumer: c, source: c.workers.addSource(topic, index), late: late, mustExist: c.cfg.MustExist}
}

// serve returns nil once the consumer has left its group.
func (m *membership) serve(ctx context.Context, accepted func()) error {
	a := attachment{membership: m}
	err := a.serve(ctx, accepted)
	if a.left && errors.Is(err, io.EOF) {
		m.source.durable(a.sequence)
		return nil
	}
	m.source.detach()
	return fromRPC(err)
}

func (m *membership) forget() {
	m.drop()
	m.mustExist = m.mustExist || m.incarnation != 0
	m.source, m.known = m.consumer.workers.addSource(m.source.topic, m.source.index), known{}
}

func (m *membership) drop() { m.source.retire() }

func (m *membership) groupConfig() *wire.GroupConfig {
	cfg := m.consumer.cfg.group()
	if m.late {
		cfg.Start = Earliest()
	}
	return cfg.toWire(time.Since(m.consumer.began))
}

// attachment is one stream of a membership.
type attachment struct {
	*membership
	stream   wire.BrokerService_ConsumeClient
	sequence uint64
	left     bool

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
func (a *attachment) serve(ctx context.Context, attached func()) error {
	c := a.consumer
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	partition := a.source.topic.partition(a.source.index)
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
		Generation:  uint64(c.cfg.Seat.Term)<<32 + c.generation.Add(1),
		LeaseMs:     uint32(c.cfg.Lease.Milliseconds()),
		Config:      a.groupConfig(),
		Name:        c.cfg.Name,
		Batches:     c.workers.handler == nil,
		AtMostOnce:  c.cfg.AtMostOnce,
		Priority:    c.cfg.Priority,
		MustExist:   a.mustExist,
		Term:        a.term,
		Incarnation: a.incarnation,
		Reclaims:    request.GetAttach().GetReclaims(),
	}
	a.heartbeats = []heartbeat{{a.sequence, time.Now()}}
	response, err := link.RoundTrip(a.stream, request)
	if err != nil {
		return err
	}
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
