package primary

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// runBytes ends a run, and responseBytes a response. The message or run
	// that passes the limit still goes in, and the frame still fits.
	runBytes      = 256 << 10
	responseBytes = 1 << 20
	// responseTime sends what has been read, rather than wait for the store again.
	responseTime = 5 * time.Millisecond
)

// Consumer is one consumer's stream. One goroutine may call Report while
// another is in Send.
type Consumer struct {
	primary *Primary
	state   *partition.Consumer
	wake    chan struct{}
	credit  atomic.Int64 // bytes
	left    atomic.Bool
}

// Attach takes a stream's first request. The caller must Detach when the stream ends.
func (p *Primary) Attach(ctx context.Context, request *wire.ConsumeRequest) (*Consumer, error) {
	c := &Consumer{primary: p, wake: make(chan struct{}, 1)}
	c.addCredit(request)
	var from uint64
	var err error
	if a := request.GetAttach(); a.GetIncarnation() == 0 {
		if from, err = p.offsetAt(ctx, a.GetConfig().GetStart()); err != nil {
			return nil, err
		}
	}
	err = p.doDurably(ctx, func() (refusal *wire.Error) {
		if c.state, refusal = p.state.Attach(request.GetAttach(), from, func() { signal(c.wake) }); refusal != nil {
			return refusal
		}
		return c.report(request)
	})
	if err != nil && c.state != nil {
		c.Detach()
	}
	return c, err
}

// Detach ends the stream, and leaves the consumer its lease.
func (c *Consumer) Detach() { c.primary.tell(func() { c.primary.state.Detach(c.state) }) }

// Report takes a later request.
func (c *Consumer) Report(request *wire.ConsumeRequest) error {
	err := c.primary.do(func() *wire.Error { return c.report(request) })
	c.addCredit(request)
	return err
}

func (c *Consumer) report(request *wire.ConsumeRequest) *wire.Error {
	refusal := c.primary.state.Report(c.state, request)
	if refusal == nil && request.GetLeave() {
		c.left.Store(true)
	}
	return refusal
}

func (c *Consumer) addCredit(request *wire.ConsumeRequest) {
	more := int64(min(request.GetCreditBytes(), math.MaxInt32))
	if more > 0 && c.credit.Add(more) <= more {
		signal(c.wake)
	}
}

// Send passes responses to send until the stream must end. It returns nil
// once the consumer has left and all that it reported is durable.
func (c *Consumer) Send(ctx context.Context, send func(*wire.ConsumeResponse) error) error {
	p := c.primary
	for {
		var response *wire.ConsumeResponse
		err := p.do(func() (refusal *wire.Error) {
			response, refusal = p.state.Lease(c.state, c.credit.Load() > 0)
			return refusal
		})
		if c.left.Load() {
			return p.doDurably(ctx, func() *wire.Error { return nil })
		}
		if err != nil {
			return err
		}
		if response != nil {
			if err := c.sendRuns(ctx, response, send); err != nil {
				return err
			}
			continue
		}
		select {
		case <-c.wake:
		case <-p.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// sendRuns fills in the runs' messages, outside the partition's lock, and
// sends them in as many responses as they need. Each renews the lease afresh,
// which a slow disk or link would otherwise outlast.
func (c *Consumer) sendRuns(ctx context.Context, response *wire.ConsumeResponse, send func(*wire.ConsumeResponse) error) error {
	p := c.primary
	r := reader{primary: p}
	for runs := response.GetRuns(); ; {
		n, start := 0, time.Now()
		for size := 0; n < len(runs) && size < responseBytes && c.credit.Load() > 0; {
			misses := r.misses
			messages, bytes, err := r.read(ctx, runs[n].GetOffsets(), runBytes)
			if err != nil {
				return err
			}
			runs[n].Messages, runs[n].Offsets = messages, runs[n].GetOffsets()[:len(messages)]
			n, size = n+1, size+bytes
			c.credit.Add(-int64(bytes))
			if r.misses > misses && time.Since(start) > responseTime {
				break
			}
		}
		response.Runs, runs = runs[:n], runs[n:]
		if len(runs) > 0 && c.credit.Load() <= 0 {
			p.tell(func() { p.state.Return(c.state, runs) })
			runs = nil
		}
		if err := send(response); err != nil || len(runs) == 0 {
			return err
		}
		response = &wire.ConsumeResponse{
			ChosenAfter: response.GetChosenAfter(), Term: response.GetTerm(), Incarnation: response.GetIncarnation(), Starved: response.GetStarved(),
			RetainedBefore: response.GetRetainedBefore(),
		}
		attached := false
		if err := p.do(func() *wire.Error {
			attached = p.state.Acknowledge(c.state, response)
			return nil
		}); err != nil || !attached {
			return err
		}
	}
}
