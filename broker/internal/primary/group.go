package primary

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// resolveStep is how many failed messages are resolved in one write. Each has a
// record of up to 3 KiB, and the partition does nothing else meanwhile.
const resolveStep = 2048

// offsetAt finds a position, which may be nil.
func (p *Primary) offsetAt(ctx context.Context, position *wire.Position) (offset uint64, err error) {
	var index *journal.Index
	for segment := uint64(0); position.GetKind() != nil; {
		if ended := p.do(func() *wire.Error {
			offset, segment, err = p.state.OffsetAt(position, segment, index)
			return nil
		}); ended != nil {
			return 0, ended
		}
		if err == nil && segment == 0 {
			break
		}
		if err == nil {
			index, err = p.readIndex(ctx, segment)
		}
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		} else if err != nil {
			return 0, p.set.fail(p, err)
		}
	}
	return offset, nil
}

// ManageGroup answers an operator's command once its effects are durable.
func (p *Primary) ManageGroup(ctx context.Context, request *wire.ManageGroupRequest) (*wire.ManageGroupResponse, error) {
	if command := request.GetResolve(); command != nil {
		resolved, err := p.resolve(ctx, request.GetGroup(), command)
		return &wire.ManageGroupResponse{Messages: resolved}, err
	}
	from, err := p.offsetAt(ctx, cmp.Or(request.GetSeek(), request.GetCreate().GetStart()))
	if err != nil {
		return nil, err
	}
	response := &wire.ManageGroupResponse{}
	err = p.doDurably(ctx, func() (refusal *wire.Error) {
		response.Messages, refusal = p.state.Manage(request, from)
		return refusal
	})
	if err == nil && response.GetMessages() > 0 {
		p.logger().Warn("an operator's command has given up unconfirmed messages", "group", request.GetGroup(), "messages", response.GetMessages())
	}
	return response, err
}

// resolve acts on the messages that a command selects now, and counts them.
func (p *Primary) resolve(ctx context.Context, group string, command *wire.Resolve) (resolved uint64, _ error) {
	var offsets []uint64
	if err := p.doDurably(ctx, func() (refusal *wire.Error) {
		offsets, refusal = p.state.Selected(group, command)
		return refusal
	}); err != nil {
		return 0, err
	}
	slices.Sort(offsets)
	var beingTried error
	for step := range slices.Chunk(offsets, resolveStep) {
		request := &wire.ManageGroupRequest{Group: group, Command: &wire.ManageGroupRequest_Resolve{
			Resolve: &wire.Resolve{Action: command.GetAction(), Offsets: step},
		}}
		err := p.doDurably(ctx, func() *wire.Error {
			n, refusal := p.state.Manage(request, 0)
			resolved += n
			return refusal
		})
		if errors.Is(err, partition.ErrBeingTried) {
			beingTried = err
		} else if err != nil {
			return 0, err
		}
	}
	if resolved == 0 {
		return 0, beingTried
	}
	return resolved, nil
}

// DescribeLanes reports a group's hot keys and blocked lanes.
func (p *Primary) DescribeLanes(_ context.Context, request *wire.DescribeLanesRequest) (response *wire.DescribeLanesResponse, err error) {
	err = p.do(func() (refusal *wire.Error) {
		response, refusal = p.state.DescribeLanes(request)
		return refusal
	})
	return response, err
}

// ListDead returns a page of dead messages.
func (p *Primary) ListDead(ctx context.Context, request *wire.ListDeadRequest) (*wire.ListDeadResponse, error) {
	var page []*wire.DeadMessage
	if err := p.doDurably(ctx, func() (refusal *wire.Error) {
		page, refusal = p.state.ListDead(request)
		return refusal
	}); err != nil {
		return nil, err
	}
	offsets := make([]uint64, len(page))
	for i, dead := range page {
		offsets[i] = dead.GetOffset()
	}
	messages, _, err := (&reader{primary: p}).read(ctx, offsets, fetchBytes)
	for i, message := range messages {
		page[i].Message = message
	}
	return &wire.ListDeadResponse{Messages: page[:len(messages)]}, err
}
