package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lanemq/lanemq/outbox"
)

const (
	waitingRows = 1_000_000
	// busyRate is the transactions a second beside the open one.
	busyRate = 2000
)

// relayDrain times one relay from its start until the table is empty. The group's
// consumer comes afterwards, so the cores are the relay's, PostgreSQL's and the node's.
func relayDrain(ctx context.Context, n *notebook) error {
	rows := n.scaled(waitingRows)
	return n.tryShop(ctx, count(float64(rows))+" rows", func(ctx context.Context, s *shop) error {
		box, err := outbox.NewPgx(ctx, s.pool, outbox.Config{Schema: s.schema})
		if err != nil {
			return err
		}
		_, err = s.pool.CopyFrom(ctx, pgx.Identifier{s.schema, "outbox"}, []string{"topic", "key", "payload"},
			pgx.CopyFromSlice(rows, func(row int) ([]any, error) {
				e := s.ledger.newEvent(row % customers)
				return []any{laneMQTopic, e.key, e.payload}, nil
			}))
		if err := errors.Join(err, s.createGroup()); err != nil {
			return err
		}

		start := time.Now()
		relay, err := box.StartRelay(outbox.RelayConfig{Client: s.broker})
		if err != nil {
			return err
		}
		stored, err := s.followStored(ctx, start, rows)
		// Close deletes the last rows.
		if err := errors.Join(err, relay.Close()); err != nil {
			return err
		}
		took := time.Since(start)
		if status, err := box.Status(ctx); err != nil {
			return err
		} else if status.Backlog != 0 {
			return fmt.Errorf("%d rows are left in the outbox", status.Backlog)
		}

		all := float64(rows)
		first, last := stored.rate(0, all/10), stored.rate(all-all/10, all)
		n.note(s.name+", relayed a second", all/took.Seconds(), count, "at least 50,000")
		n.note(s.name+", in the first tenth", first, count, "")
		n.note(s.name+", in the last tenth", last, count, "")
		n.note(s.name+", ratio of first to last", first/last, times, "at least 1×")
		if err := s.expectStored(ctx, int64(rows)); err != nil {
			return err
		}
		return s.client.consume(ctx, s.record)
	})
}

// progress is a count at each time that it was seen to rise, from 0 at 0 s.
type progress []struct{ count, seconds float64 }

// rate is how fast the count went from one value to a higher one, that it reached.
func (p progress) rate(from, to float64) float64 {
	reached := func(count float64) float64 {
		i := 1
		for p[i].count < count {
			i++
		}
		a, b := p[i-1], p[i]
		return a.seconds + (b.seconds-a.seconds)*(count-a.count)/(b.count-a.count)
	}
	return (to - from) / (reached(to) - reached(from))
}

// followStored watches the topic until it has stored so many messages.
func (s *shop) followStored(ctx context.Context, start time.Time, messages int) (progress, error) {
	const interval = 20 * time.Millisecond
	seen := progress{{}}
	for last := seen[0]; last.count < float64(messages); last = seen[len(seen)-1] {
		if err := sleep(ctx, interval); err != nil {
			return nil, err
		}
		status, err := s.broker.Admin().Topic(ctx, laneMQTopic)
		if err != nil {
			return nil, err
		}
		now := time.Since(start).Seconds()
		if stored := float64(status.Stored); stored > last.count {
			seen = append(seen, progress{{stored, now}}...)
		} else if now-last.seconds > patience.Seconds() {
			return nil, fmt.Errorf("the relay stopped at %d of %d rows", status.Stored, messages)
		}
	}
	return seen, nil
}

// relayBesideOpenTransaction keeps an unrelated transaction open, after it has
// written a row, while the shop takes orders at a steady rate.
func relayBesideOpenTransaction(ctx context.Context, n *notebook) error {
	for _, w := range []way{viaOutbox, viaForwarder(4)} {
		openFor := n.openFor
		if w.isPeer {
			openFor = min(openFor, n.duration/2) // enough to show that it stalls
		}
		err := n.tryShop(ctx, fmt.Sprintf("%s, open for %v", w.name, openFor), func(ctx context.Context, s *shop) error {
			return s.trade(ctx, w, func() error { return n.tradeBesideOpenTransaction(ctx, s, openFor) })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *notebook) tradeBesideOpenTransaction(ctx context.Context, s *shop, openFor time.Duration) error {
	var opened, closed time.Time
	err := s.write(ctx, busyRate, func(ctx context.Context) error {
		if err := sleep(ctx, n.duration/5); err != nil {
			return err
		}
		return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "INSERT INTO unrelated VALUES (1)"); err != nil {
				return err
			}
			opened = time.Now()
			// No more orders than there are writers can have begun before it.
			before := s.committed.Load() + writers
			err := sleep(ctx, openFor)
			until(ctx, patience, func() bool { return s.committed.Load() > before })
			closed = time.Now()
			return err
		})
	})
	if err != nil {
		return err
	}
	all := s.watch.take()
	sentBetween := func(from, to time.Time) laps {
		return slices.DeleteFunc(slices.Clone(all), func(l lap) bool { return l.sent.Before(from) || !l.sent.Before(to) })
	}
	during, tenth := sentBetween(opened, closed), closed.Sub(opened)/10
	if len(during) == 0 {
		return errors.New("no order was placed while the transaction was open")
	}
	n.note(s.name+", % of its time's events handled in it", 100*float64(during.handledBetween(opened, closed))/float64(len(during)), fine, "")
	orders := (len(during) + 9) / 10
	for _, part := range []struct {
		name   string
		from   time.Time
		orders laps
	}{
		{"first tenth", opened, during[:orders]},
		{"last tenth", closed.Add(-tenth), during[len(during)-orders:]},
	} {
		name, to := s.name+", "+part.name, part.from.Add(tenth)
		n.note(name+", committed a second", float64(len(sentBetween(part.from, to)))/tenth.Seconds(), count, "")
		n.note(name+", handled a second", float64(all.handledBetween(part.from, to))/tenth.Seconds(), count, "")
		n.noteLatency(name+", lag", part.orders)
	}
	return nil
}
