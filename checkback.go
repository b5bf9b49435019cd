package lanemq

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// Verdict is a checker's answer.
type Verdict int

// The answers to a check-back.
const (
	// VerdictUnknown leaves the half in doubt. The broker asks again later.
	VerdictUnknown Verdict = iota
	// VerdictCommit says that the database transaction has committed.
	VerdictCommit
	// VerdictRollback says that it has not, and now never can.
	VerdictRollback
)

// Check is the broker's question about a half that is still undecided.
type Check struct {
	// Transaction and Database are as they were given to [Producer.Prepare].
	Transaction, Database uuid.UUID
	// Topic, Key and SubKey are those of the half's first message.
	Topic, Key, SubKey string
	// Partition is the index of the half's partition.
	Partition int
	// Restored means that the half comes from a backup or an import of the
	// broker. It may have been committed since the backup was taken, and its
	// record cleaned up, so a missing record means [VerdictUnknown].
	Restored bool
}

// Checker tells how a transaction ended. An error or a panic counts as
// [VerdictUnknown]. Up to 16 calls run at once. ctx ends after 30 seconds, or
// with the producer, whose Close waits for the calls to return.
//
// A missing row is not enough for [VerdictRollback]: the transaction may be
// open still. The checker must also make sure that it can no longer commit.
type Checker func(ctx context.Context, check Check) (Verdict, error)

// answerCheckBacks keeps a stream open for the broker's questions.
func (p *Producer) answerCheckBacks(checker Checker, onRefused func(error)) {
	for failures, wasRefused := 1, false; ; failures++ {
		start := time.Now()
		err := fromRPC(p.serveCheckBacks(checker))
		if time.Since(start) > link.MaxRedial {
			failures = 1
		}
		refused := errors.Is(err, ErrDenied) || errors.Is(err, ErrUnauthenticated)
		switch {
		case p.ctx.Err() != nil:
			return
		case refused && (failures == 1 || !wasRefused):
			p.client.log.Error("the broker refuses the checker, so undecided halves stay in doubt", "producer_group", p.group, "error", err)
		case failures == 1:
			p.client.log.Warn("checker has no stream", "producer_group", p.group, "error", err)
		}
		if wasRefused = refused; refused && onRefused != nil {
			onRefused(err)
		}
		if !link.WaitToRedial(p.ctx, failures) {
			return
		}
	}
}

func (p *Producer) serveCheckBacks(checker Checker) error {
	var checks sync.WaitGroup
	defer checks.Wait()
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()

	conn, err := p.client.pool.Entry(ctx)
	if err != nil {
		return err
	}
	stream, err := wire.NewBrokerServiceClient(conn).CheckBack(ctx)
	if err != nil {
		return err
	}
	if err := link.Send(stream, &wire.CheckBackRequest{ProducerGroup: p.group}); err != nil {
		return err
	}
	var sending sync.Mutex
	// The broker keeps to this limit too, but gives up on a checker that hangs.
	slots := make(chan struct{}, wire.MaxOpenChecks)
	for {
		question, err := stream.Recv()
		if err != nil {
			return err
		}
		select {
		case slots <- struct{}{}:
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
		checks.Go(func() {
			verdict := p.check(ctx, checker, question)
			<-slots
			sending.Lock()
			defer sending.Unlock()
			// If the stream has broken, Recv says so and the broker asks again.
			_ = stream.Send(&wire.CheckBackRequest{Question: question.GetQuestion(), Verdict: verdict})
		})
	}
}

func (p *Producer) check(ctx context.Context, checker Checker, question *wire.CheckBackResponse) wire.Verdict {
	check := Check{
		Topic: wire.ShortTopic(question.GetTopic()), Key: question.GetKey(), SubKey: question.GetSubKey(), Partition: int(question.GetPartition()),
		Restored: question.GetRestored(),
	}
	copy(check.Transaction[:], question.GetTransaction())
	copy(check.Database[:], question.GetDatabase())
	ctx, cancel := context.WithTimeout(ctx, wire.CheckTimeout)
	defer cancel()

	verdict, err := func() (_ Verdict, err error) {
		defer p.client.recoverAs(&err, "checker")
		return checker(ctx, check)
	}()
	switch {
	case err != nil:
		p.client.log.Warn("checker failed; the half stays in doubt", "transaction", check.Transaction, "error", err)
	case verdict == VerdictCommit:
		return wire.Verdict_VERDICT_COMMIT
	case verdict == VerdictRollback:
		return wire.Verdict_VERDICT_ROLLBACK
	}
	return wire.Verdict_VERDICT_UNSPECIFIED
}

// recoverAs, when deferred, turns a panic in the user's code into an error.
func (c *Client) recoverAs(err *error, who string) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("%s panicked: %v", who, value)
		c.log.Error("recovered from a panic", "error", *err, "stack", string(debug.Stack()))
	}
}
