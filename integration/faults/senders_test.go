//go:build faults && linux

package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/integration/faults/history"
	"github.com/lanemq/lanemq/txn"
)

var pauseFlag = flag.Duration("pause", 60*time.Millisecond, "a sender's mean rest between calls")

const (
	// Half of all messages have the hot key.
	hotKey   = "seller-hot"
	coldKeys = 40
	subKeys  = 16
	// maxRemembered is how many acked messages a sender keeps, to repeat them.
	maxRemembered = 200
)

// sender sends in one way, one call at a time.
type sender struct {
	*instance
	name string
	way  history.Way
	// random chooses the work. Which of it meets a fault is up to the scheduler.
	random *rand.Rand
	count  int64
	acked  []numbered
}

// numbered is a message with its place in its series.
type numbered struct {
	lanemq.Message
	number int64
}

func (in *instance) startSenders() {
	for _, way := range []history.Way{history.Half, history.Outbox, history.Publish, history.Async} {
		s := &sender{instance: in, name: in.name + "/" + string(way), way: way}
		s.random = rand.New(rand.NewPCG(in.seed, uint64(len(in.plan.Senders)+1)))
		in.plan.Senders = append(in.plan.Senders, s.name)
		send := map[history.Way]func(context.Context){
			history.Half: s.byHalf, history.Outbox: s.byOutbox, history.Publish: s.byPublish, history.Async: s.byAsync,
		}[way]
		in.senders.Go(func() {
			for in.stopping.Err() == nil {
				if in.hasRoom() {
					s.call(send)
				}
				time.Sleep(time.Duration(s.random.Int64N(2 * int64(*pauseFlag))))
			}
		})
	}
}

// call gives half of the calls a deadline that a fault outlasts, and a few one
// that may end them at any step.
func (s *sender) call(send func(context.Context)) {
	timeout := 30 * time.Second
	if s.oneIn(50) {
		timeout = time.Duration(s.random.Int64N(int64(10 * time.Millisecond)))
	} else if s.oneIn(2) {
		timeout = time.Second
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	send(ctx)
}

func (s *sender) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func (s *sender) key() string {
	if s.oneIn(2) {
		return hotKey
	}
	return fmt.Sprintf("seller-%d", s.random.IntN(coldKeys))
}

func (s *sender) newID() string {
	s.count++
	return fmt.Sprintf("%s/%d", s.name, s.count)
}

// message returns a new one. One in ten is a barrier.
func (s *sender) message(key string) numbered {
	m := lanemq.Message{Topic: topic, ID: s.newID(), Key: key, Payload: make([]byte, s.payloadBytes)}
	for i := range m.Payload {
		m.Payload[i] = byte(s.random.Uint32())
	}
	if !s.oneIn(10) {
		m.SubKey = fmt.Sprintf("order-%d", s.random.IntN(subKeys))
	}
	if s.way == history.Half || s.way == history.Publish {
		m.DedupID = m.ID
	}
	return numbered{m, s.count}
}

// next returns up to most new messages of one key, or at times a copy of an acked one.
func (s *sender) next(most int) (batch []numbered) {
	if len(s.acked) > 0 && s.oneIn(5) {
		m := s.acked[s.random.IntN(len(s.acked))]
		m.ID = s.newID()
		return []numbered{m}
	}
	key := s.key()
	for range 1 + s.random.IntN(most) {
		batch = append(batch, s.message(key))
	}
	return batch
}

func (s *sender) sent(m numbered, series string) {
	s.record(history.Event{
		Kind: history.Sent, ID: m.ID, Client: s.name, Content: content(m.Message),
		Way: s.way, DedupID: m.DedupID, Series: series, Number: m.number,
	})
}

func (s *sender) answered(m numbered, outcome history.Outcome, place *history.Place, err error) {
	e := history.Event{Kind: history.Answered, ID: m.ID, Outcome: outcome, Place: place}
	if err != nil {
		e.Note = err.Error()
	}
	s.record(e)
	if outcome == history.Acked && m.DedupID != "" {
		s.acked = append(s.acked[max(0, len(s.acked)+1-maxRemembered):], m)
	}
}

// order writes a row for each message, and numbers them under the seller's row
// lock, so that the numbers are in commit order. One in ten then fails.
func (s *sender) order(ctx context.Context, tx pgx.Tx, batch []numbered, add func(lanemq.Message) error) (sent []numbered, _ error) {
	for _, m := range batch {
		err := tx.QueryRow(ctx, `WITH placed AS (INSERT INTO orders VALUES ($1))
			INSERT INTO sellers VALUES ($2, $3, 1) ON CONFLICT (key, way) DO UPDATE SET sent = sellers.sent + 1 RETURNING sent`,
			m.ID, m.Key, string(s.way)).Scan(&m.number)
		if err != nil {
			return sent, err
		}
		s.sent(m, string(s.way))
		sent = append(sent, m)
		if err := add(m.Message); err != nil {
			return sent, err
		}
	}
	return sent, failIf(s.oneIn(10))
}

func (s *sender) byHalf(ctx context.Context) {
	var sent []numbered
	err := txn.Run(ctx, s.halves, func(ctx context.Context, tx pgx.Tx, out *txn.Messages) (err error) {
		sent, err = s.order(ctx, tx, s.next(3), func(m lanemq.Message) error { return out.Add(m) })
		return err
	}, txn.Attempts(1))
	outcome := history.Unknown
	switch {
	case err == nil:
		outcome = history.Acked
	case errors.Is(err, lanemq.ErrDuplicate):
		outcome = history.Duplicate
	case errors.Is(err, txn.ErrRolledBack):
		outcome = history.Refused
	}
	for _, m := range sent {
		s.answered(m, outcome, nil, err)
	}
}

func (s *sender) byOutbox(ctx context.Context) {
	tx, err := s.pool.Begin(ctx)
	if err != nil {
		return
	}
	defer tx.Rollback(ctx)
	sent, err := s.order(ctx, tx, s.next(3), func(m lanemq.Message) error { return s.outbox.Add(ctx, tx, m) })
	outcome := history.Refused
	if err == nil {
		outcome = history.Acked
		if err = tx.Commit(ctx); err != nil {
			outcome = history.Unknown
		}
	}
	for _, m := range sent {
		s.answered(m, outcome, nil, err)
	}
}

// byPublish sends copies of one message until one is stored or is a duplicate.
func (s *sender) byPublish(ctx context.Context) {
	m, done := s.next(1)[0], false
	try := func(ctx context.Context) {
		s.sent(m, s.name)
		acks, err := s.producer.Publish(ctx, m.Message)
		s.published(m, acks, err)
		m.ID, done = s.newID(), err == nil
	}
	for try(ctx); !done && s.stopping.Err() == nil; s.call(try) {
		time.Sleep(*pauseFlag)
	}
}

// byAsync has several publishes under way at once, with no dedup ID to hide a resend.
func (s *sender) byAsync(ctx context.Context) {
	batch := s.next(4)
	var results []*lanemq.Result
	for _, m := range batch {
		s.sent(m, s.name)
		results = append(results, s.producer.PublishAsync(ctx, m.Message))
	}
	for i, result := range results {
		acks, err := result.Wait()
		s.published(batch[i], acks, err)
	}
	s.producer.Resume(topic)
}

func (s *sender) published(m numbered, acks []lanemq.Ack, err error) {
	switch {
	case errors.Is(err, lanemq.ErrUnknownOutcome):
		s.answered(m, history.Unknown, nil, err)
	case err != nil:
		s.answered(m, history.Refused, nil, err)
	case acks[0].Duplicate:
		s.answered(m, history.Duplicate, &history.Place{Partition: acks[0].Partition, Offset: acks[0].Offset}, nil)
	default:
		s.answered(m, history.Acked, &history.Place{Partition: acks[0].Partition, Offset: acks[0].Offset}, nil)
	}
}
