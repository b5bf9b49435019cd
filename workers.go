package lanemq

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// workers handles a consumer's runs, from all of its topic's partitions. One
// goroutine takes a run, and handles it a message at a time.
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
	sources []*source // by partition
	running sync.WaitGroup

	mu       sync.Mutex // guards the fields below, the sources and the runs
	hasRuns  sync.Cond
	queue    []*run
	active   int
	stopping bool
	pace     pace
	// passedOver has the sources whose runs went back unstarted; see window.
	passedOver []*source
}

// run is the next few messages of one lane.
type run struct {
	*wire.Run
	source   *source
	received time.Time
	bytes    int // of credit that it holds
	// next is the first message that has not been handled, and reported is the
	// first that the broker has not been told of.
	next, reported int
	// cut means that no further message may start.
	cut  bool
	nack *wire.Nack
}

func startWorkers(values context.Context, client *Client, cfg ConsumerConfig, partitions int, handler Handler) *workers {
	w := &workers{client: client, cfg: cfg, handler: handler, values: values}
	w.hasRuns.L = &w.mu
	w.mu.Lock()
	defer w.mu.Unlock()
	for index := range partitions {
		w.sources = append(w.sources, newSource(w, index))
	}
	for range cfg.Concurrency {
		w.running.Go(w.work)
	}
	return w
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
		r, w.queue[0], w.queue = w.queue[0], nil, w.queue[1:]
		s := r.source
		s.active[r] = struct{}{}
		w.active++
		w.handleRun(r)
		unstarted := r.next == 0 && r.nack == nil
		w.finishRun(r)
		r = nil
		if unstarted && !w.stopping {
			s.recall()
			// It may well come straight back.
			w.mu.Unlock()
			time.Sleep(reportInterval)
			w.mu.Lock()
		}
	}
}

func (w *workers) finishRun(r *run) {
	delete(r.source.active, r)
	w.active--
	r.source.end(r)
	// While enough is prefetched, reports can wait for company.
	if len(w.queue) <= w.pace.prefetch(w.cfg.Concurrency)/2 {
		w.tellSources()
	}
}

// tellSources wakes each stream that has runs to report, or room to offer
// where its primary knows of none.
func (w *workers) tellSources() {
	for _, s := range w.sources {
		if len(s.ended) > 0 || s.toldWindow <= s.held && s.window() > s.held {
			signal(s.news)
		}
	}
}

// handleRun holds w.mu except while the handler runs.
func (w *workers) handleRun(r *run) {
	start := time.Now()
	leaseLeft, elapsed := r.source.leaseEnds.Sub(start), time.Duration(0)
	for r.next < len(r.GetMessages()) && !r.cut && elapsed < min(maxRunTime, leaseLeft) {
		ctx, index := r.source.lease, r.next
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
		Group:     w.cfg.Group,
		Partition: r.source.index,
		Offset:    r.GetOffsets()[index],
		Attempt:   int(r.attempt(index)),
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

// takeQueued removes a source's runs from the queue, and returns them.
func (w *workers) takeQueued(s *source) (taken []*run) {
	w.queue = slices.DeleteFunc(w.queue, func(r *run) bool {
		if r.source == s {
			taken = append(taken, r)
		}
		return r.source == s
	})
	return taken
}

// stop starts no further handler, and returns the queued runs.
func (w *workers) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopping = true
	for _, s := range w.sources {
		s.recall()
		s.cutActive()
	}
	w.hasRuns.Broadcast()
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
	for _, s := range w.sources {
		s.endLease()
		s.watchdog.Stop()
	}
	w.mu.Unlock()
	return finished || within(cancelGrace)
}

// owesReports tells whether a handler's outcome is not yet durable.
func (w *workers) owesReports() bool {
	return slices.ContainsFunc(w.sources, (*source).owesReports)
}
