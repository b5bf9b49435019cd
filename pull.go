package lanemq

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// ErrLeaseLost means that a pulled [Run] or a [Loan] is no longer the caller's: it has
// timed out, its puller has lost its lease or closed, or it has been answered before.
var ErrLeaseLost = errors.New("lanemq: lease lost")

// Puller is a member of a group that takes messages only when it is asked to.
// It shares the group with any other pullers and consumers, and is safe for
// concurrent use.
type Puller struct {
	consumer *Consumer
}

// NewPuller joins a group, as [Client.Consume] does. cfg.Concurrency bounds the
// runs that are unanswered at once, and cfg.HandlerTimeout how long each may be.
//
// At most once, a run that was being confirmed when a call's context ended is
// kept for the next call, and is lost if there is none.
func (c *Client) NewPuller(ctx context.Context, cfg ConsumerConfig) (*Puller, error) {
	consumer, err := c.consume(ctx, cfg, handlers{})
	if err != nil {
		return nil, err
	}
	return &Puller{consumer}, nil
}

// Pull waits until there are messages, and returns from one to limit runs, each
// of another lane. If ctx's deadline comes first it returns none, and no error.
func (p *Puller) Pull(ctx context.Context, limit int) ([]*Run, error) {
	if limit < 1 {
		return nil, invalidf("the limit is %d; it must be positive", limit)
	}
	runs, open := p.consumer.workers.pull(ctx, min(limit, p.consumer.cfg.Concurrency))
	switch {
	case !open:
		select {
		case <-p.consumer.done:
		case <-ctx.Done():
			return nil, ErrClosed
		}
		return nil, cmp.Or(p.consumer.err, ErrClosed)
	case len(runs) == 0 && errors.Is(ctx.Err(), context.Canceled):
		return nil, ctx.Err()
	}
	return runs, nil
}

// Flush waits until the answers to runs so far are on the broker's disk, but for
// any that came after a lost lease.
func (p *Puller) Flush(ctx context.Context) error {
	w := p.consumer.workers
	var flushes []<-chan struct{}
	w.mu.Lock()
	for _, s := range w.sources {
		if s.owesReports() {
			flushes = append(flushes, s.flush())
		}
	}
	w.mu.Unlock()
	for _, flushed := range flushes {
		select {
		case <-flushed:
		case <-p.consumer.done:
			return cmp.Or(p.consumer.err, ErrClosed)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Close gives unanswered runs the grace period, returns those that are left to
// the group, and leaves it. Its error is that of [Consumer.Close].
func (p *Puller) Close() error { return p.consumer.Close() }

// Run is the next few messages of one lane, or some that have no key. The lane
// waits until Confirm or Nack is called. Its methods are safe for concurrent use.
type Run struct {
	Deliveries []*Delivery

	run         *run
	lease, ctx  context.Context
	cancel      context.CancelFunc
	stopWatcher func() bool
	// The workers' lock guards these.
	timeout  *time.Timer
	answered bool
}

// Context ends once the run is no longer the caller's.
func (r *Run) Context() context.Context { return r.ctx }

// Confirm says that every message has been handled. Like a handler's, the
// confirm is on disk a moment later, and surely once [Puller.Flush] or
// [Puller.Close] succeeds.
func (r *Run) Confirm() error { return r.answer(verdict{handled: len(r.Deliveries)}) }

// Nack takes an error as a [BatchHandler] would return it. Nil returns the
// messages to the group, and counts no attempt.
func (r *Run) Nack(err error) error {
	return r.answer(verdictOf(cmp.Or(err, ErrNotHandled), len(r.Deliveries)))
}

// Extend has the run time out d from now, in place of HandlerTimeout.
func (r *Run) Extend(d time.Duration) error {
	w := r.run.source.workers
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.answered || r.timeout != nil && !r.timeout.Stop() {
		return ErrLeaseLost
	}
	r.expireAfter(d)
	return nil
}

func (r *Run) expireAfter(d time.Duration) {
	r.timeout = time.AfterFunc(d, func() { _ = r.answer(failedWith("the pulled run timed out")) })
}

func (r *Run) answer(v verdict) error {
	w := r.run.source.workers
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.answered {
		return ErrLeaseLost
	}
	r.answered = true
	r.stopWatcher()
	if r.cancel(); r.timeout != nil {
		r.timeout.Stop()
	}
	w.note(r.lease, r.run, v)
	w.finishRun(r.run)
	w.hasRuns.Broadcast() // a call may be waiting for room
	w.running.Done()
	if r.lease.Err() != nil {
		return ErrLeaseLost
	}
	return nil
}

// pull reports false once the consumer is stopping.
func (w *workers) pull(ctx context.Context, limit int) (runs []*Run, open bool) {
	defer context.AfterFunc(ctx, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.hasRuns.Broadcast()
	})()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.addDemand(limit)
	defer w.addDemand(-limit)
	for !w.stopping {
		for len(runs) < limit && len(w.queue) > 0 && w.active < w.cfg.Concurrency {
			if pulled := w.startPulled(w.takeRun()); pulled != nil {
				runs = append(runs, pulled)
			}
		}
		if len(runs) > 0 || ctx.Err() != nil {
			return runs, true
		}
		w.hasRuns.Wait()
	}
	return nil, false
}

func (w *workers) addDemand(n int) {
	w.demand += n
	for _, s := range w.sources {
		signal(s.news)
	}
}

// startPulled ends a run that cannot be handed out, and returns nil for it.
func (w *workers) startPulled(r *run) *Run {
	s := r.source
	r.running = len(r.GetMessages())
	deliveries, err := w.deliverAll(r)
	if expired := !time.Now().Before(s.leaseEnds); err != nil || expired {
		if !expired {
			w.note(s.lease, r, failedWith(err.Error()))
		}
		w.finishRun(r)
		return nil
	}
	pulled := &Run{Deliveries: deliveries, run: r, lease: s.lease}
	pulled.ctx, pulled.cancel = context.WithCancel(s.lease)
	pulled.stopWatcher = context.AfterFunc(s.lease, func() { _ = pulled.answer(verdict{}) })
	if w.cfg.HandlerTimeout > 0 {
		pulled.expireAfter(w.cfg.HandlerTimeout)
	}
	w.running.Add(1)
	return pulled
}
