package rpc

import (
	"context"

	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

func (m *member) Trace(ctx context.Context, request *wire.TraceRequest) (*wire.TraceResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.Trace, (*primary.Primary).Trace)
}

func (m *member) ListHalves(ctx context.Context, request *wire.ListHalvesRequest) (*wire.ListHalvesResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.ListHalves, (*primary.Primary).ListHalves)
}

func (m *member) DecideHalf(ctx context.Context, request *wire.DecideHalfRequest) (*wire.DecideHalfResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.DecideHalf, (*primary.Primary).DecideHalf)
}

func (m *member) ListPausedKeys(ctx context.Context, request *wire.ListPausedKeysRequest) (*wire.ListPausedKeysResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.ListPausedKeys, (*primary.Primary).ListPausedKeys)
}

func (p *proxy) Trace(ctx context.Context, request *wire.TraceRequest) (*wire.TraceResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.Trace))
}

func (p *proxy) ListHalves(ctx context.Context, request *wire.ListHalvesRequest) (*wire.ListHalvesResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ListHalves))
}

func (p *proxy) DecideHalf(ctx context.Context, request *wire.DecideHalfRequest) (*wire.DecideHalfResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DecideHalf))
}

func (p *proxy) ListPausedKeys(ctx context.Context, request *wire.ListPausedKeysRequest) (*wire.ListPausedKeysResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ListPausedKeys))
}
