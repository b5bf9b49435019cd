package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/term"

	"github.com/lanemq/lanemq/txn"
)

const (
	customers    = 4  // who order at once
	unpaidEvery  = 10 // orders
	maxAttempts  = 10
	pollInterval = 100 * time.Millisecond
)

// trade places the orders and pays for most, and waits until every event has
// been confirmed.
func (s *shop) trade(ctx context.Context, orders []Order) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken, placed atomic.Int64
	for range customers {
		group.Go(func() error {
			for i := taken.Add(1) - 1; i < int64(len(orders)); i = taken.Add(1) - 1 {
				if err := s.placeWithRetries(ctx, orders[i]); err != nil {
					return fmt.Errorf("placing order %s: %w", orders[i].ID, err)
				}
				if i%unpaidEvery != 0 {
					if inTime, err := s.orders.pay(ctx, orders[i].ID); err != nil {
						return fmt.Errorf("paying for order %s: %w", orders[i].ID, err)
					} else if inTime {
						s.paid.Add(1)
					}
				}
				placed.Add(1)
			}
			return nil
		})
	}
	group.Go(func() error { return s.watch(ctx, &placed, int64(len(orders))) })
	return group.Wait()
}

func (s *shop) placeWithRetries(ctx context.Context, order Order) (err error) {
	for range maxAttempts {
		// A rollback leaves no row and no event, so it is safe to try again.
		err = s.orders.place(ctx, order)
		if !errors.Is(err, txn.ErrRolledBack) && !errors.Is(err, errInjected) || ctx.Err() != nil {
			break
		}
	}
	return err
}

// position is how far the run has got.
type position struct {
	placed, total int64
	// outbox counts the events that have yet to be relayed.
	outbox int64
	// stock and billing count unconfirmed events, and undecided those of them
	// whose transaction's end the broker has not heard.
	stock, billing, undecided uint64
	// deadlines counts the orders whose payment has yet to be checked.
	deadlines uint64
}

func (p position) String() string {
	return fmt.Sprintf("placed %d of %d; backlog: outbox %d, stock %d, billing %d, undecided %d, deadlines %d",
		p.placed, p.total, p.outbox, p.stock, p.billing, p.undecided, p.deadlines)
}

// watch returns when all is done, or nothing has moved for too long.
func (s *shop) watch(ctx context.Context, placed *atomic.Int64, total int64) error {
	show := func(string) {}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		show = func(text string) { fmt.Fprint(os.Stderr, "\r\x1b[K", text) }
		defer show("")
	}
	var last position
	for moved := time.Now(); time.Since(moved) < s.patience; {
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
		now := position{placed: placed.Load(), total: total}
		// In the order in which events travel, so that none is missed.
		var err error
		if now.outbox, err = s.orders.sender.waiting(ctx); err != nil {
			return err
		}
		topic, err := s.client.Admin().Topic(ctx, s.name)
		if err != nil {
			return fmt.Errorf("asking the broker at %s: %w", s.brokerAddr, err)
		}
		now.stock, now.billing, now.undecided = topic.Groups["stock"].Backlog, topic.Groups["billing"].Backlog, topic.Undecided
		now.deadlines = topic.Delayed + topic.Groups["orders"].Backlog
		if now == (position{placed: total, total: total}) {
			return nil
		}
		if now != last {
			last, moved = now, time.Now()
			show(now.String())
		}
	}
	err := fmt.Errorf("no progress for %v (%v)", s.patience, last)
	if failure := s.handlers.lastFailure.Load(); failure != nil {
		return fmt.Errorf("%w; the last error of a handler: %w", err, *failure)
	}
	return err
}
