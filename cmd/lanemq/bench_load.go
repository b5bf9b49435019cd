package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
)

// load is one run of a workload. Its times count from start.
type load struct {
	workload
	topic    string
	producer *lanemq.Producer
	ledgers  []*ledger // one for each group
	start    time.Time
	stored   *atomic.Int64

	acks, deliveries *meter
}

// measure runs w on a new topic. A group that gets nothing of what it is owed for
// as long as patience fails it. It keeps stored up to date.
func measure(ctx context.Context, client *lanemq.Client, topic string, w workload, patience time.Duration, stored *atomic.Int64) (*benchResult, error) {
	info, err := client.Admin().TopicInfo(ctx, topic)
	if err != nil {
		return nil, err
	}
	if info.Effective.Mode == lanemq.Broadcast {
		return nil, fmt.Errorf("the domain's topics are in %v mode and have no groups; name another --domain", lanemq.Broadcast)
	}
	if len(info.Effective.Groups) > 0 {
		return nil, errors.New("the domain declares groups, whose backlog nothing would consume; name another --domain")
	}
	l := &load{workload: w, topic: topic, stored: stored, acks: newMeter(w), deliveries: newMeter(w)}
	if l.producer, err = client.NewProducer(lanemq.ProducerConfig{}); err != nil {
		return nil, err
	}
	defer l.producer.Close()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	started := make(chan struct{})
	var watchers errgroup.Group
	for g := 0; g < w.groups && ctx.Err() == nil; g++ {
		book := newLedger("bench-"+strconv.Itoa(g+1), w.keys, w.ahead())
		l.ledgers = append(l.ledgers, book)
		cfg := lanemq.ConsumerConfig{Topic: topic, Group: book.group, Concurrency: w.concurrency}
		// Like a publish, it is not cut short, as it could then make the topic again after its deletion.
		consumer, err := client.Consume(context.WithoutCancel(ctx), cfg, func(_ context.Context, d *lanemq.Delivery) error {
			<-started
			if err := l.handle(book, d); err != nil {
				fail(err)
			}
			return nil
		})
		if err != nil {
			fail(err)
			break
		}
		watchers.Go(func() error {
			if err := book.watch(ctx, consumer.Done(), stored, patience); err != nil {
				fail(err)
			}
			err := consumer.Close()
			fail(err)
			return err
		})
	}
	l.start = time.Now()
	close(started)

	if err = l.run(ctx); err == nil {
		err = l.checkStoredOnce(ctx, client.Admin())
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	fail(nil)
	if closing := watchers.Wait(); err == nil {
		err = closing
	}
	if err != nil {
		return nil, err
	}
	return l.result(info.Effective.Consistency), nil
}

// run returns nil when every group has had every message.
func (l *load) run(ctx context.Context) error {
	publishers, publishing := errgroup.WithContext(ctx)
	for p := range l.publishers {
		publishers.Go(func() error { return l.publish(publishing, p) })
	}
	if err := publishers.Wait(); err != nil {
		return err
	}
	return l.reserve(ctx, l.ahead())
}

// checkStoredOnce finds what a ledger would take for a message that came again.
func (l *load) checkStoredOnce(ctx context.Context, admin *lanemq.Admin) error {
	status, err := admin.Topic(ctx, l.topic)
	if acked := l.stored.Load(); err == nil && status.Stored != uint64(acked) {
		return fmt.Errorf("the topic stored %s, and %d were acked", messages(int64(status.Stored)), acked)
	}
	return err
}

// reserve waits until every group has room for n more messages.
func (l *load) reserve(ctx context.Context, n int) error {
	for _, book := range l.ledgers {
		if err := book.reserve(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

// publish is publisher p, which takes the keys p, p+publishers and so on in turn.
func (l *load) publish(ctx context.Context, p int) error {
	var seed [32]byte
	rand.Read(seed[:])
	noise := mathrand.NewChaCha8(seed)
	keys := (l.keys - p + l.publishers - 1) / l.publishers
	for call := 0; ; call++ {
		began, ok := l.turn(ctx, call*l.publishers+p)
		if !ok {
			return ctx.Err()
		}
		if err := l.reserve(ctx, l.batch); err != nil {
			return err
		}
		if l.rate == 0 {
			began = time.Since(l.start) // With no schedule, the wait for room is not the broker's latency.
		}
		// Made only now, so that the room bounds the memory of all publishers.
		batch, payloads := make([]lanemq.Message, l.batch), make([]byte, l.batch*int(l.payloadBytes))
		_, _ = noise.Read(payloads) // It cannot fail. A store would compress zeros.
		for i := range batch {
			n, payload := call*l.batch+i, payloads[i*int(l.payloadBytes):][:l.payloadBytes]
			stamp{number: int64(n / keys), began: began}.put(payload)
			batch[i] = lanemq.Message{Topic: l.topic, Key: strconv.Itoa(p + n%keys*l.publishers), Payload: payload}
		}
		if _, err := l.producer.Publish(context.WithoutCancel(ctx), batch...); err != nil {
			return err
		}
		l.acks.add(began, time.Since(l.start), l.batch)
		l.stored.Add(int64(l.batch))
	}
}

// turn waits until the run's nth call is due, and returns false if the run ends first. A call that
// is late begins when it was due, or a stall would count against only the few calls that met it.
func (l *load) turn(ctx context.Context, n int) (began time.Duration, ok bool) {
	now, end := time.Since(l.start), l.end()
	if l.rate == 0 {
		return now, now < end
	}
	due := l.due(n)
	if due <= now {
		return due, due < end && now < end+maxBenchOverrun
	}
	select {
	case <-ctx.Done():
		return 0, false
	case <-time.After(due - now):
		return time.Since(l.start), due < end // How late the timer fires is not the broker's doing.
	}
}

func (l *load) handle(book *ledger, d *lanemq.Delivery) error {
	key, err := strconv.Atoi(d.Key)
	if err != nil || key < 0 || key >= l.keys || int64(len(d.Payload)) != l.payloadBytes {
		return fmt.Errorf("group %s got a message that was not published here, with key %q and %d bytes", book.group, d.Key, len(d.Payload))
	}
	s := readStamp(d.Payload)
	return book.enter(key, s.number, func() { l.deliveries.add(s.began, time.Since(l.start), 1) })
}
