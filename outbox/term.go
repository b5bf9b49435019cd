package outbox

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// renewalsPerLease leaves time for a renewal that is slow.
	renewalsPerLease = 4
	// handoverGrace is how long the end of a term waits for the rows in flight.
	handoverGrace = time.Second
	// minPoll is the first wait after rows were found or added. It doubles.
	minPoll = 2 * time.Millisecond
	// choreInterval is how often a relay looks for released rows.
	choreInterval = 500 * time.Millisecond
	// rescanInterval is how often a relay that has nothing else to do reads from
	// the start, for rows that were copied in with another server's xid.
	rescanInterval = 5 * time.Minute
)

// term is a relay's work under one claim. Any failure of the database ends it,
// and the next starts from nothing but the table.
//
// One goroutine decides, through the [flow], and does all that touches rows in
// the database. Others renew the lease, and publish a batch each.
type term struct {
	relay *Relay
	claim claim
	flow  *flow
	// expiry is when the lease may have ended, by this process's clock.
	expiry atomic.Pointer[time.Time]

	results    chan result
	goroutines sync.WaitGroup

	// poll is how long after lastRead the next read is due.
	poll                             time.Duration
	lastRead, lastChores, lastRescan time.Time
}

func newTerm(r *Relay, c claim, asked time.Time) *term {
	t := &term{relay: r, claim: c, flow: newFlow(r.topics != nil), results: make(chan result), lastRescan: asked}
	t.expiry.Store(new(asked.Add(r.cfg.Lease)))
	return t
}

// serve returns nil when the relay is stopping, or should start afresh.
func (t *term) serve(ctx, stopping context.Context) error {
	defer t.goroutines.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	ending, end := context.WithCancel(ctx)
	defer end()
	defer context.AfterFunc(stopping, end)()
	t.goroutines.Go(func() {
		if err := t.keepLease(ctx, ending, fail); err != nil {
			fail(err)
		}
		end()
	})

	sending, stopSending := context.WithCancel(ctx)
	defer stopSending()
	var err error
	if t.claim.shards == 0 {
		<-ending.Done()
	}
	for err == nil && ending.Err() == nil && !t.flow.outdated {
		if err = t.dispatch(ctx, sending); err == nil {
			err = t.step(ctx, ending)
		}
	}
	if err == nil {
		defer time.AfterFunc(handoverGrace, stopSending).Stop()
		err = t.finish(ctx)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// keepLease returns nil when the term should end in good order.
func (t *term) keepLease(ctx, ending context.Context, fail context.CancelCauseFunc) error {
	lease := t.relay.cfg.Lease
	expire := time.AfterFunc(time.Until(*t.expiry.Load()), func() { fail(errLeaseLost) })
	defer expire.Stop()
	for {
		select {
		case <-time.After(lease / renewalsPerLease):
		case <-ending.Done():
			return nil
		}
		expiry := time.Now().Add(lease)
		counted, err := t.relay.table.renew(ctx)
		switch {
		case err != nil:
			return err
		case counted.own != t.claim.shards.count():
			return errLeaseLost
		}
		t.expiry.Store(&expiry)
		expire.Reset(time.Until(expiry))
		if !counted.balanced() {
			return nil
		}
	}
}

// dispatch starts a publish for each outlet that is ready for one.
func (t *term) dispatch(ctx, sending context.Context) error {
	now := time.Now()
	// After a freeze the timer may not have fired yet.
	if now.After(*t.expiry.Load()) {
		return errLeaseLost
	}
	for _, b := range t.flow.batches(now) {
		t.goroutines.Go(func() {
			select {
			case t.results <- t.relay.publish(sending, b):
			case <-ctx.Done():
			}
		})
	}
	return nil
}

// step does the database's next piece of work, or waits for there to be some.
func (t *term) step(ctx, ending context.Context) error {
	if err := t.park(ctx); err != nil {
		return err
	}
	now := time.Now()
	if now.Sub(t.lastChores) >= choreInterval {
		if err := t.chores(ctx, now); err != nil {
			return err
		}
	}
	next := t.flow.plan(now, now.Sub(t.lastRead) >= t.poll)
	if next == nil && (len(t.flow.published) == 0 || t.flow.gathering(now)) {
		t.wait(ending, now)
		return nil
	}
	if err := t.exchange(ctx, next); err != nil {
		return err
	}
	for {
		select {
		case r := <-t.results:
			t.settle(r)
		default:
			return nil
		}
	}
}

// exchange deletes what has been published, and makes the next read, if any.
func (t *term) exchange(ctx context.Context, next *read) error {
	var s *scan
	if next != nil {
		s = &next.scan
	}
	asked := time.Now()
	p, err := t.relay.table.exchange(ctx, t.claim, s, t.flow.published, next != nil && next.glance)
	if err != nil {
		return err
	}
	if p != nil {
		t.flow.take(next, p)
	}
	t.flow.deleted()
	if next != nil && !next.only {
		if t.lastRead = asked; p != nil && len(p.rows) > 0 {
			t.poll = 0
		}
		t.poll = min(max(2*t.poll, minPoll), t.relay.cfg.PollInterval)
	}
	return nil
}

// park must come before the next read, which would return the same rows.
func (t *term) park(ctx context.Context) error {
	rows := t.flow.refused
	if len(rows) == 0 {
		return nil
	}
	if err := t.relay.table.park(ctx, t.claim, rows); err != nil {
		return err
	}
	t.flow.refused = nil
	t.relay.log.Error("outbox rows are parked, and their keys wait for an operator",
		"rows", len(rows), "first", rows[0].position, "reason", reasonOf(rows[0].invalid))
	return nil
}

func (t *term) chores(ctx context.Context, now time.Time) error {
	t.lastChores = now
	t.flow.tidy()
	if now.Sub(t.lastRescan) >= t.relay.cfg.rescan && t.flow.isQuiet() {
		t.lastRescan = now
		// Every key would wait while the cursor crossed a parked key's backlog.
		if short, err := t.relay.table.isShort(ctx); err != nil {
			return err
		} else if short {
			t.flow.rewind(math.MinInt64)
		}
	}
	return t.relay.table.unpark(ctx, t.claim, t.flow.rewind)
}

func (t *term) wait(ending context.Context, now time.Time) {
	until := t.flow.nextChange(now, t.lastChores.Add(choreInterval))
	// While a read is overdue, a signal would change nothing.
	var committed, expected <-chan struct{}
	if due := t.lastRead.Add(t.poll); due.After(now) {
		committed, expected = t.relay.listener.committed, t.relay.listener.expected
		until = earlier(until, due)
	}
	timer := time.NewTimer(until.Sub(now))
	defer timer.Stop()
	select {
	case r := <-t.results:
		t.settle(r)
	case <-committed:
		t.poll = 0
	case <-expected:
		// The commit is yet to come, so a read at once would be too early.
		if t.poll > minPoll {
			t.lastRead, t.poll = time.Now(), minPoll
		}
	case <-timer.C:
	case <-ending.Done():
	}
}

func (t *term) settle(r result) {
	failures, err := t.flow.settle(r, time.Now())
	// At the 1st, 2nd, 4th and so on.
	if err != nil && failures&(failures-1) == 0 && !errors.Is(err, context.Canceled) {
		t.relay.log.Warn("the outbox relay cannot publish, and keeps trying",
			"topic", r.rows[0].message.Topic, "failures", failures, "error", err)
	}
}

// finish deletes the rows in flight that get stored, so that the next relay
// need not publish them again.
func (t *term) finish(ctx context.Context) error {
	for t.flow.sending > 0 {
		select {
		case r := <-t.results:
			t.settle(r)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if len(t.flow.published) == 0 {
		return nil
	}
	return t.exchange(ctx, nil)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
