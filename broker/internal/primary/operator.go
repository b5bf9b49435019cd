package primary

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// ListHalves returns a page of undecided halves.
func (p *Primary) ListHalves(ctx context.Context, request *wire.ListHalvesRequest) (response *wire.ListHalvesResponse, err error) {
	err = p.doDurably(ctx, func() (refusal *wire.Error) {
		response, refusal = p.state.ListHalves(request)
		return refusal
	})
	return response, err
}

// DecideHalf answers an operator's decision once it is durable.
func (p *Primary) DecideHalf(ctx context.Context, request *wire.DecideHalfRequest) (*wire.DecideHalfResponse, error) {
	var decided *journal.Half
	err := p.doDurably(ctx, func() (refusal *wire.Error) {
		decided, refusal = p.state.DecideHalf(request)
		return refusal
	})
	// Also after an error: the decision may stand, and a repeat would not be logged.
	if decided != nil {
		p.logger().Warn("an operator has decided a half",
			"transaction", uuid.UUID(decided.GetTransaction()).String(), "producer_group", decided.GetProducerGroup(),
			"messages", len(decided.GetLanes()), "commit", request.GetCommit(), "user", auth.CallerOf(ctx).GetName(), "durable", err == nil)
	}
	return &wire.DecideHalfResponse{}, err
}

// ListPausedKeys returns a page of a group's.
func (p *Primary) ListPausedKeys(ctx context.Context, request *wire.ListPausedKeysRequest) (*wire.ListPausedKeysResponse, error) {
	var keys []string
	err := p.doDurably(ctx, func() (refusal *wire.Error) {
		keys, refusal = p.state.PausedKeys(request.GetGroup())
		return refusal
	})
	keys = slices.DeleteFunc(keys, func(key string) bool { return request.After != nil && key <= request.GetAfter() })
	slices.Sort(keys)
	return &wire.ListPausedKeysResponse{Keys: keys[:min(len(keys), wire.MaxListed)]}, err
}
