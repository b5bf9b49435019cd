package lanemq

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// workers handles a consumer's runs, from all of its partitions. One
// goroutine takes a run, and handles it a message at a time.
//
// A run is queued, then active, then ended; some are announced first (see
// announcements). An active run always has a handler
// running on its next message, because finishing one message and starting the
// next are one step under the lock. So when a stream breaks, the consumer can
// name the one message of each lane that it must keep, and drop the rest.
type workers struct {
	client *Client
	cfg    ConsumerConfig
	handlers
	values  context.Context
	running sync.WaitGroup
	// abandoned has a token for each handler that has been left running.
	abandoned chan struct{}

	mu       sync.Mutex // guards the fields below, the sources and the runs
	hasRuns  sync.Cond
	sources  []*source
	queue    []*run
	active   int
	stopping bool
	pace     pace
	// passedOver has the sources whose runs went back unstarted; see window.
	passedOver []*source
	// starved counts the sources that are.
	starved int
	// demand is how many runs the calls to Pull are waiting for.
	demand int
	trials
}

// handlers has one of its fields, or none for a [Puller].
type handlers struct {
	handler Handler
	batch   BatchHandler
}

func (h handlers) pulls() bool { return h.handler == nil && h.batch == nil }

// run is the next few messages of one lane.
type run struct {
	*wire.Run
	source   *source
	received time.Time
	bytes    int // of credit that it holds
	// next is the first message that has not been handled, and reported is the
	// first that the broker has not been told of.
	next, reported int
	// running counts those from next on that a handler has.
	running int
	// incarnation and retainedBefore are its group's when it was sent.
	incarnation    uint32
	retainedBefore uint64
	// announced is the request that told of its start, if one has.
	announced uint64
	// cut means that no further message may start.
	cut  bool
	nack *wire.Nack
}

func startWorkers(values context.Context, client *Client, cfg ConsumerConfig, h handlers) *workers {
	w := &workers{client: client, cfg: cfg, handlers: h, values: values, abandoned: make(chan struct{}, cfg.Concurrency)}
	w.hasRuns.L = &w.mu
	for i := 0; i < cfg.Concurrency && !h.pulls(); i++ {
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
			r.nack = &wire.Nack{Attempt: r.attempt(r.next), Reason: goexitReason}
			w.finishRun(r)
			w.running.Go(w.work)
		}
		w.mu.Unlock()
	}()
	w.mu.Lock()
	for !w.stopping || slices.ContainsFunc(w.sources, (*source).mustDrain) {
		if len(w.queue) == 0 {
			w.hasRuns.Wait()
			continue
		}
		r = w.takeRun()
		s := r.source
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

// takeRun makes the first run of the queue active.
func (w *workers) takeRun() (r *run) {
	r, w.queue[0], w.queue = w.queue[0], nil, w.queue[1:]
	r.source.active[r] = struct{}{}
	w.active++
	if w.stopping {
		w.hasRuns.Broadcast() // that may have been the last
	}
	return r
}

func (w *workers) enqueue(r *run) {
	if w.queue = append(w.queue, r); w.pulls() {
		w.hasRuns.Broadcast()
	} else {
		w.hasRuns.Signal()
	}
}

// capacity is how many runs can be active at this moment.
func (w *workers) capacity() int {
	if w.pulls() {
		return min(w.active+w.demand, w.cfg.Concurrency)
	}
	return w.cfg.Concurrency
}

// prefetch is how many more it may hold.
func (w *workers) prefetch() int {
	if w.pulls() || w.cfg.AtMostOnce {
		return 0
	}
	return w.pace.prefetch(w.cfg.Concurrency)
}

func (w *workers) runLength() int {
	if w.handler == nil {
		return w.cfg.BatchSize
	}
	return w.pace.runLength()
}

func (w *workers) finishRun(r *run) {
	delete(r.source.active, r)
	w.active--
	r.source.end(r)
	// While enough is prefetched, reports can wait for company.
	if len(w.queue) <= w.prefetch()/2 {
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
	limit, elapsed := r.source.leaseEnds.Sub(start), time.Duration(0)
	if !w.cfg.AtMostOnce {
		limit = min(limit, maxRunTime)
	}
	for r.next < len(r.GetMessages()) && !r.cut && elapsed < limit {
		ctx, index, call := r.source.lease, r.next, w.call
		if r.running = 1; w.batch != nil {
			r.running = len(r.GetMessages())
		}
		if w.cfg.HandlerTimeout > 0 {
			call = w.callInTime
		}
		w.mu.Unlock()
		v := call(ctx, r, index)
		elapsed = time.Since(start)
		w.mu.Lock()
		if !w.note(ctx, r, v) {
			break
		}
		if w.cfg.AtMostOnce {
			limit = r.source.leaseEnds.Sub(start)
		}
	}
	if elapsed > 0 {
		w.pace.observe(elapsed, max(r.next, 1))
	}
}

// note records a verdict on a run's running messages, and reports whether the run goes on.
func (w *workers) note(lease context.Context, r *run, v verdict) bool {
	switch {
	case v.handled == r.running:
		r.next += v.handled
		return true
	case w.cfg.AtMostOnce:
		w.client.log.Warn("a message that is delivered at most once was not handled", "topic", r.source.topic.name, "group", w.cfg.Group,
			"partition", r.source.index, "offset", r.GetOffsets()[r.next+v.handled], "error", v.nack.GetReason())
		r.next += r.running
		return true
	}
	// A handler that we cancelled has not failed.
	if r.next += v.handled; v.nack != nil && lease.Err() == nil {
		r.nack, v.nack.Attempt = v.nack, r.attempt(r.next)
	}
	return false
}

func (r *run) attempt(index int) uint32 {
	if index == 0 {
		return r.GetAttempt()
	}
	return 1
}

// takeOf removes a source's runs from a list, and returns them.
func takeOf(runs *[]*run, s *source) (taken []*run) {
	*runs = slices.DeleteFunc(*runs, func(r *run) bool {
		if r.source == s {
			taken = append(taken, r)
		}
		return r.source == s
	})
	return taken
}

// stop starts no further handler, and returns the queued runs. Those that are
// confirmed already, at most once, are handled instead.
func (w *workers) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopping = true
	for _, s := range w.sources {
		s.recall()
		for _, r := range s.takeUnannounced() {
			s.end(r)
		}
		if !w.cfg.AtMostOnce {
			s.cutActive()
		}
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
		s.cutActive()
		s.leaseEnds = time.Time{}
	}
	w.hasRuns.Broadcast()
	w.mu.Unlock()
	return finished || within(cancelGrace)
}

// owesReports tells whether a handler's outcome is not yet durable.
func (w *workers) owesReports() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.sources, (*source).owesReports)
}
