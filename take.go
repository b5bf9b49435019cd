package lanemq

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

const defaultTakeTimeout = 30 * time.Second

// TakeConfig says what [Client.Take] takes. Topic and Group are required.
type TakeConfig struct {
	Topic, Group string
	// Create makes the group if it is missing. One that exists is taken as it is,
	// but gets [ErrExists] if this states a Filter or Strict, and they are not its own.
	Create GroupConfig
	// MustExist fails with [ErrNotFound], rather than make the topic or the group.
	MustExist bool
	// Runs is the most runs to take. Default: 1. At most 256.
	Runs int
	// BatchSize is the most messages in a run. Default: 1. At most 1,024. A run
	// also ends at 256 KiB, and all of them together at 1 MiB.
	BatchSize int
	// Wait is how long to wait for a first run. Default: not at all. At most 5 minutes.
	Wait time.Duration
	// Timeout is how long each run is lent for. Its first unconfirmed message has
	// then failed an attempt. Default: 30 s. From 200 ms to 12 hours.
	Timeout time.Duration
	// Priority has the caller get nothing while the group has a consumer with a
	// higher one. The caller is no member, so it holds no consumer back.
	Priority int32
	// Name tells an operator who holds a lane.
	Name string
}

// Receipt stands for a lent run, in any process and at any node. It is safe in a URL.
type Receipt string

// Loan is a run that the broker has lent: the next few messages of one lane, or
// some that have no key. The lane waits until the loan ends, also across a
// restart or failover.
type Loan struct {
	Receipt    Receipt
	Deliveries []*Delivery
}

// Take borrows runs from a group, which it shares with any consumers. Unlike a
// [Puller] it keeps nothing in the client, and pays a write for each call. It
// returns none, and no error, if cfg.Wait passes.
//
// Runs whose answer is lost on the way, as when ctx ends just then, time out.
func (c *Client) Take(ctx context.Context, cfg TakeConfig) ([]Loan, error) {
	topic, err := topicName(cfg.Topic)
	if err = cmp.Or(err, cfg.check()); err != nil {
		return nil, err
	}
	taker := &wire.Taker{
		Group: cfg.Group, MustExist: cfg.MustExist, Priority: cfg.Priority, Name: wire.Reason(cfg.Name),
		Runs: uint32(max(cfg.Runs, 1)), RunLength: uint32(max(cfg.BatchSize, 1)), TimeoutMs: ceilMillis(cmp.Or(cfg.Timeout, defaultTakeTimeout)),
	}
	if refusal := wire.CheckTaker(taker); refusal != nil {
		return nil, fromWire(refusal)
	}
	start := time.Now()
	var response *wire.TakeResponse
	err = c.callTakeService(ctx, cfg.Wait, func(ctx context.Context, service wire.TakeServiceClient) (err error) {
		age := time.Since(start)
		taker.Config = cfg.Create.toWire(age)
		response, err = service.Take(ctx, &wire.TakeRequest{Topic: topic, Taker: taker, WaitMs: uint32(ceilMillis(cfg.Wait - age))})
		return err
	})
	if err != nil {
		return nil, err
	}
	loans := make([]Loan, len(response.GetRuns()))
	for i, lent := range response.GetRuns() {
		if loans[i], err = toLoan(topic, cfg.Group, lent); err != nil {
			return nil, err
		}
	}
	return loans, nil
}

func (cfg TakeConfig) check() error {
	switch {
	case cfg.Runs < 0 || cfg.Runs > wire.MaxTakenRuns:
		return invalidf("Runs is %d; it must be from 1 to %d", cfg.Runs, wire.MaxTakenRuns)
	case cfg.BatchSize < 0 || cfg.BatchSize > wire.MaxRunLength:
		return invalidf("BatchSize is %d; it must be from 1 to %d", cfg.BatchSize, wire.MaxRunLength)
	case cfg.Wait < 0 || cfg.Wait > wire.MaxTakeWait:
		return invalidf("Wait is %v; it must be from 0 to %v", cfg.Wait, wire.MaxTakeWait)
	}
	return cfg.Create.check()
}

func toLoan(topic, group string, lent *wire.LentRun) (Loan, error) {
	loan, run := Loan{Receipt: Receipt(lent.GetReceipt())}, lent.GetRun()
	if len(run.GetOffsets()) != len(run.GetMessages()) {
		return loan, invalidf("the broker sent a run whose offsets and messages do not match")
	}
	attempt := int(run.GetAttempt())
	for i, offset := range run.GetOffsets() {
		m, err := decodeMessage(topic, run.GetMessages()[i])
		if err != nil {
			return loan, err
		}
		loan.Deliveries = append(loan.Deliveries, &Delivery{
			Message: m, Group: group, Partition: int(lent.GetPartition()), Offset: offset, Attempt: attempt,
			Retained: m.Retain && offset < lent.GetRetainedBefore(),
		})
		attempt = 1
	}
	return loan, nil
}

// Confirm says that all of a lent run has been handled. Nil means that this is on disk.
//
// Here and in the other calls with a receipt, a repeat within a minute succeeds.
// Otherwise a loan that has ended, or never was, gets [ErrLeaseLost], and no
// message changes. After [ErrUnavailable] the call may have taken effect: repeat it.
func (c *Client) Confirm(ctx context.Context, receipt Receipt) error {
	return c.settle(ctx, receipt, 0, &wire.SettleRequest{Rest: &wire.SettleRequest_Confirm{Confirm: true}})
}

// ConfirmFirst confirms the first n of a [Loan]'s deliveries. The others stay
// lent, under the same receipt.
func (c *Client) ConfirmFirst(ctx context.Context, receipt Receipt, n int) error {
	return c.settle(ctx, receipt, n, &wire.SettleRequest{})
}

// Nack ends a loan with an error as a [BatchHandler] would return it, which is
// about the first unconfirmed message. [Partial] counts from the start of the
// deliveries. Nil returns the messages to the group, and counts no attempt.
func (c *Client) Nack(ctx context.Context, receipt Receipt, err error) error {
	request, handled := &wire.SettleRequest{Rest: &wire.SettleRequest_Release{Release: true}}, 0
	// The broker knows the run's length, and refuses a count that is past it.
	if partial, ok := errors.AsType[*partialError](err); ok {
		handled = partial.handled
	}
	if nack := verdictOf(cmp.Or(err, ErrNotHandled), wire.MaxRunLength).nack; nack != nil {
		request.Rest = &wire.SettleRequest_Nack{Nack: nack}
	}
	return c.settle(ctx, receipt, handled, request)
}

// Extend has a loan time out d from now.
func (c *Client) Extend(ctx context.Context, receipt Receipt, d time.Duration) error {
	return c.settle(ctx, receipt, 0, &wire.SettleRequest{Rest: &wire.SettleRequest_ExtendMs{ExtendMs: ceilMillis(d)}})
}

func (c *Client) settle(ctx context.Context, receipt Receipt, handled int, request *wire.SettleRequest) error {
	if handled < 0 || handled > wire.MaxRunLength {
		return invalidf("%d messages of a run cannot have been handled", handled)
	}
	if _, refusal := wire.ParseReceipt(string(receipt)); refusal != nil {
		return fromWire(refusal)
	}
	request.Receipt, request.Handled = string(receipt), uint32(handled)
	return c.callTakeService(ctx, 0, func(ctx context.Context, service wire.TakeServiceClient) error {
		_, err := service.Settle(ctx, request)
		return err
	})
}

// callTakeService repeats a call until some node answers, within wait and the client's timeout.
func (c *Client) callTakeService(ctx context.Context, wait time.Duration, call func(context.Context, wire.TakeServiceClient) error) error {
	return c.untilAnswered(ctx, wait+c.timeout, func(ctx context.Context) error {
		conn, err := c.pool.Entry(ctx)
		if err != nil {
			return err
		}
		return call(ctx, wire.NewTakeServiceClient(conn))
	})
}
