package primary

import (
	"context"

	"github.com/lanemq/lanemq/internal/wire"
)

// SwapRecord answers once the swap, or what it conflicts with, is durable.
func (p *Primary) SwapRecord(ctx context.Context, request *wire.SwapRecordRequest) (*wire.SwapRecordResponse, error) {
	response := &wire.SwapRecordResponse{}
	var refusal *wire.Error
	err := p.doDurably(ctx, func() *wire.Error {
		response.Version, refusal = p.state.SwapRecord(request)
		return nil
	})
	if err == nil && refusal != nil {
		return nil, refusal
	}
	return response, err
}

// ListRecords returns a page as it is on disk.
func (p *Primary) ListRecords(ctx context.Context, request *wire.ListRecordsRequest) (*wire.ListRecordsResponse, error) {
	response := &wire.ListRecordsResponse{}
	err := p.doDurably(ctx, func() *wire.Error {
		response.Records = p.state.ListRecords(request)
		return nil
	})
	return response, err
}
