package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/txn"
)

var errInjected = errors.New("a fault injected on purpose")

// fault strikes at its first chance, and then at regular intervals.
type fault struct {
	every   int64
	chances atomic.Int64
	strikes atomic.Int64
}

func (f *fault) strike() bool {
	if (f.chances.Add(1)-1)%f.every != 0 {
		return false
	}
	f.strikes.Add(1)
	return true
}

// faults makes things go wrong. A real service leaves this file out.
type faults struct {
	rollback, lostCommit, outage, handlerFailure, lostConfirm fault
	// mostWaiting is the most events that an outage has left in the outbox.
	mostWaiting atomic.Int64

	mu sync.Mutex
	// lost has the transactions whose broker commit was lost, and checked those
	// that a check-back found committed. A check-back can come first.
	lost, checked map[uuid.UUID]bool
}

func newFaults() *faults {
	return &faults{
		rollback: fault{every: 25}, lostCommit: fault{every: 40}, outage: fault{every: 150},
		handlerFailure: fault{every: 200}, lostConfirm: fault{every: 300},
		lost: map[uuid.UUID]bool{}, checked: map[uuid.UUID]bool{},
	}
}

func (f *faults) injectInto(cfg *txn.Config) {
	// The broker holds the events when the database rolls back. None may be delivered.
	cfg.AfterPrepare = func(context.Context, uuid.UUID) error {
		if f.rollback.strike() {
			return errInjected
		}
		return nil
	}
	// The database has committed and the broker is not told, as in a crash.
	cfg.AfterCommit = func(_ context.Context, transaction uuid.UUID) error {
		if f.lostCommit.strike() {
			f.note(f.lost, transaction)
			return errInjected
		}
		return nil
	}
	cfg.OnCheckBack = func(check lanemq.Check, verdict lanemq.Verdict) {
		if verdict == lanemq.VerdictCommit {
			f.note(f.checked, check.Transaction)
		}
	}
}

func (f *faults) note(set map[uuid.UUID]bool, transaction uuid.UUID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	set[transaction] = true
}

// around puts a fault on either side of the inbox. Inside it, a handler fails
// after its writes, which must be undone. Outside it, a message is nacked after
// its commit, so it comes again and must have no second effect.
func (f *faults) around(inbox message.HandlerMiddleware) message.HandlerMiddleware {
	return func(handler message.HandlerFunc) message.HandlerFunc {
		return f.lostConfirm.after(inbox(f.handlerFailure.after(handler)))
	}
}

// after strikes at messages on which the handler has succeeded.
func (f *fault) after(handler message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		produced, err := handler(msg)
		if err == nil && f.strike() {
			return nil, errInjected
		}
		return produced, err
	}
}

// faultCounts is what has really happened.
type faultCounts struct {
	rollbacks, lostCommits, settledByCheckBack, handlerFailures, lostConfirms int64
	outages, mostWaiting                                                      int64
}

func (f *faults) counts() faultCounts {
	f.mu.Lock()
	defer f.mu.Unlock()
	counts := faultCounts{
		rollbacks: f.rollback.strikes.Load(), lostCommits: f.lostCommit.strikes.Load(),
		handlerFailures: f.handlerFailure.strikes.Load(), lostConfirms: f.lostConfirm.strikes.Load(),
		outages: f.outage.strikes.Load(), mostWaiting: f.mostWaiting.Load(),
	}
	for transaction := range f.lost {
		if f.checked[transaction] {
			counts.settledByCheckBack++
		}
	}
	return counts
}
