package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	floodDomain = "flood"
	// floodLimit is in messages a second. The flood offers ten times as many.
	floodLimit = 1000
	floodFrame = 100
	// unreadMiB wait for the consumer that never reads.
	unreadMiB     = 512
	badInputPause = 250 * time.Millisecond
)

// overload runs single alone, and then beside clients that misbehave. Those speak
// the protocol themselves, since the Go client would spare the broker.
func overload(ctx context.Context, n *notebook) error {
	var alone float64
	for _, when := range []string{"alone", "beside abuse"} {
		s := n.subjects()[0]
		err := n.try(ctx, setup{name: fmt.Sprintf("%v, %s", s, when), system: s, keys: throughputKeys}, func(ctx context.Context, t *trial) error {
			if err := t.connected(func(c *lanemq.Client) error { return prepareAbuse(ctx, c, n.scaled(unreadMiB)) }); err != nil {
				return err
			}
			return singleLoad.during(ctx, t.client, t.ledger, func(ctx context.Context) error {
				watch := func() error {
					rate, err := n.watchNeighbour(ctx, t)
					if alone == 0 {
						alone = rate
					} else if err == nil {
						n.note(t.name+", ratio to alone", rate/alone, times, "")
					}
					return err
				}
				if alone == 0 {
					return watch()
				}
				return n.abuseDuring(ctx, t, watch)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// watchNeighbour reads the node's memory twice, to show whether it keeps growing.
func (n *notebook) watchNeighbour(ctx context.Context, t *trial) (rate float64, err error) {
	for _, when := range []string{"halfway", "at the end"} {
		if rate, err = handledPerSecond(ctx, t.ledger, n.duration); err == nil {
			err = n.notePeak(t, when, "")
		}
		if err != nil {
			return 0, err
		}
	}
	n.note(t.name+", handled a second", rate, count, "")
	return rate, nil
}

func prepareAbuse(ctx context.Context, c *lanemq.Client, unread int) error {
	producer, err := c.NewProducer(lanemq.ProducerConfig{})
	for i := 0; i < unread && err == nil; i++ {
		_, err = producer.Publish(ctx, lanemq.Message{Topic: "unread", Key: fmt.Sprint(i), Payload: make([]byte, 1<<20)})
	}
	return errors.Join(err, c.Admin().ConfigureDomain(ctx, floodDomain, lanemq.Settings{DomainRate: lanemq.Rate{Messages: floodLimit}}))
}

// abuse is a request that is sent again and again, and must be refused.
type abuse struct {
	name, topic string
	messages    [][]byte
	pause       time.Duration
	// refusal is a part of the right answer.
	refusal string
}

func (n *notebook) abuseDuring(ctx context.Context, t *trial, watch func() error) error {
	conn, err := link.Transport{}.Dial(t.node.addr, new(wire.Codec))
	if err != nil {
		return err
	}
	defer conn.Close()
	broker := wire.NewBrokerServiceClient(conn)
	message, err := proto.Marshal(&wire.Message{Id: "flood", Payload: make([]byte, 256)})
	if err = errors.Join(err, attachAndNeverRead(ctx, broker)); err != nil {
		return err
	}
	abuses := []abuse{
		{"ten times its rate", "lane://" + floodDomain + "/t", slices.Repeat([][]byte{message}, floodFrame), time.Second * floodFrame / (10 * floodLimit), "past its rate"},
		{"oversized", "bad", [][]byte{make([]byte, wire.MaxFrameBytes)}, badInputPause, "larger than max"},
		{"deeply nested", "bad", [][]byte{bytes.Repeat(protowire.AppendTag(nil, 15, protowire.StartGroupType), 4<<20)}, badInputPause, "not a serialized"},
	}
	refusals, watched := make([]laps, len(abuses)), make(chan struct{})
	var running errgroup.Group
	for i, a := range abuses {
		running.Go(func() (err error) {
			refusals[i], err = a.repeat(ctx, broker, watched)
			return err
		})
	}
	err = watch()
	close(watched)
	if err = errors.Join(err, running.Wait()); err != nil {
		return err
	}
	for i, a := range abuses {
		n.note(t.name+", "+a.name+", ms to the refusal, p99", refusals[i].percentile(99), fine, "")
	}
	return nil
}

func attachAndNeverRead(ctx context.Context, broker wire.BrokerServiceClient) error {
	stream, err := broker.Consume(ctx)
	if err != nil {
		return err
	}
	id := uuid.New()
	_, err = link.RoundTrip(stream, &wire.ConsumeRequest{
		Sequence: 1, Window: unreadMiB, RunLength: 1, CreditBytes: 1 << 30,
		Attach: &wire.Attach{Partition: &wire.Partition{Topic: "unread"}, Group: "g", Consumer: id[:], Generation: 1, LeaseMs: 60_000},
	})
	return err
}

// repeat goes on until end is closed and it has been refused, and times the refusals.
func (a abuse) repeat(ctx context.Context, broker wire.BrokerServiceClient, end <-chan struct{}) (refusals laps, _ error) {
	ticks := time.NewTicker(a.pause)
	defer ticks.Stop()
	for lastRefused := time.Now(); time.Since(lastRefused) < patience; {
		start := time.Now()
		if refusal := a.send(ctx, broker); refusal != nil {
			if !strings.Contains(refusal.Error(), a.refusal) {
				return nil, fmt.Errorf("%s: %w", a.name, refusal)
			}
			lastRefused = time.Now()
			refusals = append(refusals, lap{start, lastRefused})
		}
		<-ticks.C
		select {
		case <-end:
			if len(refusals) > 0 {
				return refusals, nil
			}
		default:
		}
	}
	return nil, fmt.Errorf("%s: not refused within %v", a.name, patience)
}

// send is a new producer each time, which costs the broker most.
func (a abuse) send(ctx context.Context, broker wire.BrokerServiceClient) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stream, err := broker.Produce(ctx)
	if err != nil {
		return err
	}
	id := uuid.New()
	if _, err := link.RoundTrip(stream, &wire.ProduceRequest{Open: &wire.Open{Partition: &wire.Partition{Topic: a.topic}, Producer: id[:]}}); err != nil {
		return err
	}
	response, err := link.RoundTrip(stream, &wire.ProduceRequest{Sequence: 1, Messages: a.messages})
	if refused := response.GetRefusedMessages(); len(refused) > 0 {
		return refused[0].GetError()
	}
	return err
}
