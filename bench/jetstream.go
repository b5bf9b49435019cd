package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const (
	messagesPerAck  = 100
	messagesPerPull = 4000
	// retryPause is LaneMQ's first backoff.
	retryPause = 100 * time.Millisecond
)

// durability is what JetStream has done with a message when it acks.
type durability struct {
	persist jetstream.PersistModeType
	fsync   bool
}

var (
	// ackThenWrite loses acked messages even when only the process dies.
	ackThenWrite = durability{persist: jetstream.AsyncPersistMode}
	writeThenAck = durability{persist: jetstream.DefaultPersistMode}
	// syncThenAck is sync_interval: always.
	syncThenAck = durability{persist: jetstream.DefaultPersistMode, fsync: true}
)

func (d durability) serve(_ context.Context, at site) (addr string, stop func() error, err error) {
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: at.Dir, NoLog: true, NoSigs: true,
		SyncAlways: d.fsync,
	})
	if err != nil {
		return "", nil, err
	}
	stop = func() error {
		s.Shutdown()
		s.WaitForShutdown()
		return nil
	}
	s.Start()
	if !s.ReadyForConnections(patience) {
		return "", nil, errors.Join(errors.New("nats-server did not start"), stop())
	}
	return s.Addr().String(), stop, nil
}

// layout spreads partitions over streams. Each partition has a subject, and a
// consumer with one handler.
type layout struct{ streams, partitions int }

func (d durability) modes(w workload) []mode {
	layouts := []layout{{1, 1}, {1, 4}, {4, 4}}
	// A stream syncs one write at a time, so with fsync more of them can help.
	switch {
	case w.handlersWait:
		layouts = []layout{{1, workers}}
	case d.fsync && w.isRate:
		layouts = append(layouts, layout{16, 16})
	case d.fsync:
		layouts = []layout{{1, 1}, {4, 4}, {16, 16}}
	}
	modes := make([]mode, len(layouts))
	for i, l := range layouts {
		modes[i] = mode{
			name: fmt.Sprintf("partitions=%d,streams=%d", l.partitions, l.streams),
			connect: func(ctx context.Context, addr string) (client, error) {
				c := &jetStreamClient{layout: l, durability: d}
				if err := c.connect(ctx, addr); err != nil {
					return nil, errors.Join(err, c.close())
				}
				return c, nil
			},
		}
	}
	return modes
}

type jetStreamClient struct {
	layout
	durability
	subjects []string // by partition
	// Two connections, so that publish acks do not queue behind deliveries.
	publishing, consuming jetstream.JetStream

	stop      context.CancelFunc
	consumers []jetstream.ConsumeContext

	mu     sync.Mutex
	ackErr error
}

func streamName(stream int) string { return "S" + strconv.Itoa(stream) }

func dialJetStream(addr string) (jetstream.JetStream, error) {
	conn, err := nats.Connect("nats://"+addr, nats.Timeout(patience))
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
}

func (c *jetStreamClient) connect(ctx context.Context, addr string) (err error) {
	if c.publishing, err = dialJetStream(addr); err != nil {
		return err
	}
	if c.consuming, err = dialJetStream(addr); err != nil {
		return err
	}
	byStream := make([][]string, c.streams)
	for partition := range c.partitions {
		subject := "p" + strconv.Itoa(partition)
		c.subjects = append(c.subjects, subject)
		byStream[partition%c.streams] = append(byStream[partition%c.streams], subject)
	}
	for stream, subjects := range byStream {
		_, err := c.publishing.CreateStream(ctx, jetstream.StreamConfig{
			Name: streamName(stream), Subjects: subjects,
			Storage: jetstream.FileStorage, PersistMode: c.persist, AllowBatchPublish: !c.fsync, AllowAtomicPublish: c.fsync,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *jetStreamClient) partition(e event) int { return hashKey(e.key, c.partitions) }

func (c *jetStreamClient) publish(ctx context.Context, events []event) error {
	streamOf := func(e event) int { return c.partition(e) % c.streams }
	return publishApart(events, c.streams, streamOf, func(_ int, batch []event) error { return c.publishToStream(ctx, batch) })
}

func (c *jetStreamClient) publishToStream(ctx context.Context, events []event) error {
	last := events[len(events)-1]
	if len(events) == 1 {
		_, err := c.publishing.Publish(ctx, c.subjects[c.partition(last)], last.payload)
		return err
	}
	if c.fsync {
		return c.publishAtomically(ctx, events)
	}
	// Flow control never stalls a batch that fits in its window.
	batch, err := jetstreamext.NewFastPublisher(c.publishing, jetstreamext.FastPublishFlowControl{Flow: uint16(len(events))})
	if err != nil {
		return err
	}
	for _, e := range events[:len(events)-1] {
		if _, err := batch.Add(c.subjects[c.partition(e)], e.payload); err != nil {
			return err
		}
	}
	_, err = batch.Commit(ctx, c.subjects[c.partition(last)], last.payload)
	return err
}

// publishAtomically shares an fsync, where a fast batch has one for each message.
func (c *jetStreamClient) publishAtomically(ctx context.Context, events []event) error {
	messages := make([]*nats.Msg, len(events))
	for i, e := range events {
		messages[i] = &nats.Msg{Subject: c.subjects[c.partition(e)], Data: e.payload}
	}
	// Only the commit waits for an answer.
	_, err := jetstreamext.PublishMsgBatch(ctx, c.publishing, messages, jetstreamext.BatchFlowControl{AckTimeout: patience})
	return err
}

func (c *jetStreamClient) consume(ctx context.Context, handle func([]byte) error) error {
	ctx, c.stop = context.WithCancel(ctx)
	for partition, subject := range c.subjects {
		// No limit and no redelivery: either would only slow it down, or break its order.
		cfg := jetstream.ConsumerConfig{Durable: subject, AckPolicy: jetstream.AckAllPolicy, MaxAckPending: -1, AckWait: time.Hour}
		if c.partitions > c.streams {
			cfg.FilterSubject = subject
		}
		consumer, err := c.consuming.CreateConsumer(ctx, streamName(partition%c.streams), cfg)
		if err != nil {
			return err
		}
		running, err := consumer.Consume(c.partitionHandler(ctx, handle), jetstream.PullMaxMessages(messagesPerPull))
		if err != nil {
			return err
		}
		c.consumers = append(c.consumers, running)
	}
	return nil
}

// partitionHandler retries in place, because a nak would let later messages overtake.
func (c *jetStreamClient) partitionHandler(ctx context.Context, handle func([]byte) error) jetstream.MessageHandler {
	handled := 0
	return func(msg jetstream.Msg) {
		for ctx.Err() == nil && handle(msg.Data()) != nil {
			select {
			case <-ctx.Done():
			case <-time.After(retryPause):
			}
		}
		if handled++; handled%messagesPerAck != 0 || ctx.Err() != nil {
			return
		}
		if err := msg.Ack(); err != nil {
			c.mu.Lock()
			c.ackErr = err
			c.mu.Unlock()
		}
	}
}

func (c *jetStreamClient) close() error {
	if c.stop != nil {
		c.stop()
	}
	for _, consumer := range c.consumers {
		closed := consumer.Closed()
		consumer.Stop()
		<-closed
	}
	for _, js := range []jetstream.JetStream{c.publishing, c.consuming} {
		if js != nil {
			js.Conn().Close()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ackErr
}
