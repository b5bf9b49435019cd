package lanemq

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// workers handles a consumer's runs, each by one goroutine, a message at a time.
//
// A run is queued, then active, then ended. An active run always has a handler
// running on its next message, because finishing one message and starting the
// next are one step under the lock. So when a stream breaks, the consumer can
// name the one message of each lane that it must keep, and drop the rest.
type workers struct {
	client  *Client
	cfg     ConsumerConfig
	handler Handler
	values  context.Context
	running sync.WaitGroup
	// news tells the stream that there is something to report.
	news chan struct{}

	mu       sync.Mutex
	hasRuns  sync.Cond
	queue    []*run
	active   map[*run]struct{}
	stopping bool
	pace     pace
	reports  reports

	// lease is the handlers' context. It is cancelled when the lease runs out,
	// and a renewal then makes a new one.
	lease     context.Context
	endLease  context.CancelFunc
	leaseEnds time.Time
	watchdog  *time.Timer
}

// run is the next few messages of one lane.
type run struct {
	*wire.Run
	received time.Time
	bytes    int // of credit that it holds
	// next is the first message that has not been handled, and reported is the
	// first that the broker has not been told of.
	next, reported int
	// cut means that no further message may start.
	cut  bool
	nack *wire.Nack
}

func startWorkers(values context.Context, client *Client, cfg ConsumerConfig, handler Handler) *workers {
	w := &workers{
		client: client, cfg: cfg, handler: handler, values: values,
		news: make(chan struct{}, 1), active: map[*run]struct{}{},
	}
	w.hasRuns.L = &w.mu
	w.lease, w.endLease = context.WithCancel(values)
	w.watchdog = time.AfterFunc(cfg.Lease, w.checkLease)
	for range cfg.Concurrency {
		w.running.Go(w.work)
	}
	return w
}

// accept queues runs that the broker chose after it had heard the given request.
func (w *workers) accept(runs []*wire.Run, heard uint64) {
	now := time.Now()
	accepted := make([]run, len(runs))
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, sent := range runs {
		r := &accepted[i]
		*r = run{Run: sent, received: now}
		for _, message := range sent.GetMessages() {
			r.bytes += len(message)
		}
		if w.stopping || w.reports.recalling {
			w.end(r)
			continue
		}
		w.queue = append(w.queue, r)
		w.hasRuns.Signal()
	}
	if s := &w.reports; s.recalledBy != 0 && heard >= s.recalledBy {
		s.recalling, s.recalledBy = false, 0
		signal(w.news)
	} else if !s.ticking {
		signal(w.news)
	}
}

func (w *workers) work() {
	var r *run
	// Only runtime.Goexit in a handler, as from t.Fatal, ends a worker in a run.
	defer func() {
		if r != nil {
			w.mu.Lock()
			r.nack = &wire.Nack{Attempt: r.attempt(r.next), Reason: "the handler ended its goroutine"}
			w.finishRun(r)
			w.running.Go(w.work)
		}
		w.mu.Unlock()
	}()
	w.mu.Lock()
	for !w.stopping {
		if len(w.queue) == 0 {
			w.hasRuns.Wait()
			continue
		}
		r = w.pop()
		w.active[r] = struct{}{}
		w.handleRun(r)
		unstarted := r.next == 0 && r.nack == nil
		w.finishRun(r)
		r = nil
		if unstarted && !w.stopping {
			w.recall()
			// It may well come straight back.
			w.mu.Unlock()
			time.Sleep(reportInterval)
			w.mu.Lock()
		}
	}
}

func (w *workers) finishRun(r *run) {
	delete(w.active, r)
	w.end(r)
}

func (w *workers) pop() *run {
	r := w.queue[0]
	w.queue[0], w.queue = nil, w.queue[1:]
	return r
}

// handleRun holds w.mu except while the handler runs.
func (w *workers) handleRun(r *run) {
	start := time.Now()
	leaseLeft, elapsed := w.leaseEnds.Sub(start), time.Duration(0)
	for r.next < len(r.GetMessages()) && !r.cut && elapsed < min(maxRunTime, leaseLeft) {
		ctx, index := w.lease, r.next
		w.mu.Unlock()
		handled, nack := w.handle(ctx, r, index)
		elapsed = time.Since(start)
		w.mu.Lock()
		if !handled {
			r.nack = nack
			break
		}
		r.next++
	}
	if elapsed > 0 {
		w.pace.observe(elapsed, max(r.next, 1))
	}
}

// handle returns no nack for a message that has not failed either.
func (w *workers) handle(ctx context.Context, r *run, index int) (handled bool, nack *wire.Nack) {
	err := w.callHandler(ctx, r, index)
	if err == nil {
		return true, nil
	}
	// A handler that we cancelled has not failed.
	if errors.Is(err, ErrNotHandled) || ctx.Err() != nil {
		return false, nil
	}
	return false, &wire.Nack{Attempt: r.attempt(index), Reason: wire.Reason(err.Error())}
}

// callHandler returns an error of our own, because the methods of the
// handler's are the user's code too, and may panic.
func (w *workers) callHandler(ctx context.Context, r *run, index int) (err error) {
	defer w.client.recoverAs(&err, "handler")
	view, refusal := wire.ViewMessage(r.GetMessages()[index])
	if refusal != nil {
		return refusal
	}
	text := string(view.ID) + string(view.Key) + string(view.SubKey) // one allocation
	id, key, subKey := text[:len(view.ID)], text[len(view.ID):len(text)-len(view.SubKey)], text[len(text)-len(view.SubKey):]
	err = w.handler(ctx, &Delivery{
		Message: Message{
			Topic: w.cfg.Topic, ID: id, Key: key, SubKey: subKey,
			Metadata: view.Metadata(), Payload: view.Payload,
		},
		Group:   w.cfg.Group,
		Offset:  r.GetOffsets()[index],
		Attempt: int(r.attempt(index)),
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrNotHandled):
		return ErrNotHandled
	default:
		return errors.New(err.Error())
	}
}

func (r *run) attempt(index int) uint32 {
	if index == 0 {
		return r.GetAttempt()
	}
	return 1
}

// end hands a run over to be reported. w.mu is held.
func (w *workers) end(r *run) {
	w.reports.ended = append(w.reports.ended, r)
	// While enough is prefetched, the report can wait for company.
	if len(w.queue) <= w.pace.prefetch(w.cfg.Concurrency)/2 {
		signal(w.news)
	}
}

// renew extends the lease, counted from when the request for it was sent.
func (w *workers) renew(sent time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopping && w.lease.Err() != nil {
		return
	}
	w.leaseEnds = sent.Add(w.cfg.Lease)
	w.watchdog.Reset(time.Until(w.leaseEnds))
	if w.lease.Err() != nil {
		w.lease, w.endLease = context.WithCancel(w.values)
	}
}

func (w *workers) checkLease() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().Before(w.leaseEnds) {
		return
	}
	if len(w.active) > 0 {
		w.client.log.Warn("consumer lost its lease; cancelling its handlers", "topic", w.cfg.Topic, "group", w.cfg.Group)
	}
	w.endLease()
}

// detach gives up all that has not been started, because the stream broke.
func (w *workers) detach() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue = nil
	w.cutActive()
}

func (w *workers) cutActive() {
	for r := range w.active {
		r.cut = true
	}
}

// stop starts no further handler, and returns the queued runs.
func (w *workers) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopping = true
	w.recall()
	w.cutActive()
	w.hasRuns.Broadcast()
	signal(w.news)
}

// finish waits for the running handlers after stop, and cancels them after
// grace. It reports whether they all returned.
func (w *workers) finish(grace time.Duration) bool {
	done := make(chan struct{})
	go func() {
		w.running.Wait()
		close(done)
	}()
	within := func(limit time.Duration) bool {
		select {
		case <-done:
			return true
		case <-time.After(limit):
			return false
		}
	}
	finished := within(grace)
	w.mu.Lock()
	w.endLease()
	w.watchdog.Stop()
	w.mu.Unlock()
	return finished || within(cancelGrace)
}
