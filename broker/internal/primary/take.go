package primary

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// admit makes a taker's group if need be.
func (p *Primary) admit(ctx context.Context, t *wire.Taker) error {
	exists := false
	if err := p.do(func() *wire.Error {
		exists = p.state.HasGroup(t.GetGroup())
		return nil
	}); err != nil || exists {
		return err
	}
	from, err := p.offsetAt(ctx, t.GetConfig().GetStart())
	if err != nil {
		return err
	}
	return p.doDurably(ctx, func() *wire.Error { return p.state.AdmitTaker(t, from) })
}

// AwaitRun waits until a run could be lent, or the request's wait has passed.
func (p *Primary) AwaitRun(ctx context.Context, request *wire.AwaitRunRequest) (*wire.AwaitRunResponse, error) {
	if err := p.admit(ctx, request.GetTaker()); err != nil {
		return nil, err
	}
	woken := make(chan struct{}, 1)
	var wake func()
	if request.GetWaitMs() > 0 {
		wake = func() { signal(woken) }
	}
	timeout := time.NewTimer(min(time.Duration(request.GetWaitMs())*time.Millisecond, wire.MaxTakeWait))
	defer timeout.Stop()
	for ctx.Err() == nil {
		var response *wire.AwaitRunResponse
		var waiting *partition.Taker
		if err := p.do(func() (refusal *wire.Error) {
			response, waiting, refusal = p.state.AwaitRun(request.GetTaker(), wake)
			return refusal
		}); err != nil || waiting == nil {
			return response, err
		}
		select {
		case <-woken:
		case <-timeout.C:
			wake = nil
		case <-p.done:
		case <-ctx.Done():
		}
		p.tell(func() { p.state.EndWait(waiting) })
	}
	return nil, context.Cause(ctx)
}

// Lend returns runs, or none, once their loans are durable.
func (p *Primary) Lend(ctx context.Context, request *wire.LendRequest) (*wire.LendResponse, error) {
	here := &wire.Partition{Topic: wire.ShortTopic(p.partition.Topic), Index: uint32(p.partition.Index), TopicId: request.GetPartition().GetTopicId()}
	if here.GetTopicId() == 0 {
		return nil, wire.Errorf(wire.Code_CODE_INVALID, "a loan needs the topic's ID, from LocateTopic")
	}
	if err := p.admit(ctx, request.GetTaker()); err != nil {
		return nil, err
	}
	var runs []*wire.LentRun
	err := p.do(func() (refusal *wire.Error) {
		runs, refusal = p.state.Lend(here, request.GetTaker(), uuid.New)
		return refusal
	})
	if err != nil || len(runs) == 0 {
		return &wire.LendResponse{}, err
	}
	// The loans are being written meanwhile.
	r := reader{primary: p}
	for i, room := 0, int(min(max(request.GetMaxBytes(), 1), wire.MaxTakenBytes)); i < len(runs) && room > 0 && err == nil; i++ {
		var bytes int
		runs[i].Run.Messages, bytes, err = r.read(ctx, runs[i].GetRun().GetOffsets(), min(room, runBytes))
		room -= bytes
	}
	if err == nil {
		err = p.doDurably(ctx, func() *wire.Error {
			runs = p.state.Trim(runs)
			return nil
		})
	}
	if err != nil {
		// Nobody will get them, so they need not wait for their timeout.
		for _, lent := range runs {
			lent.Run.Messages = nil
		}
		p.tell(func() { p.state.Trim(runs) })
		return nil, err
	}
	return &wire.LendResponse{Runs: runs}, nil
}

// Settle takes the answer for a loan, and returns once that is durable.
func (p *Primary) Settle(ctx context.Context, receipt *wire.Receipt, request *wire.SettleRequest) error {
	return p.doDurably(ctx, func() *wire.Error { return p.state.Settle(receipt, request) })
}
