package rpc

import (
	"context"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

func (m *member) DescribeCaller(ctx context.Context, _ *wire.DescribeCallerRequest) (*wire.DescribeCallerResponse, error) {
	return &wire.DescribeCallerResponse{User: auth.CallerOf(ctx).User}, nil
}

func (m *member) PutUser(ctx context.Context, request *wire.PutUserRequest) (*wire.PutUserResponse, error) {
	if m.cfg.RootToken == "" {
		return nil, wire.Errorf(wire.Code_CODE_INVALID, "the broker does not authenticate; start its nodes with a root token first")
	}
	return reply(&wire.PutUserResponse{}, m.announce(ctx, m.cluster.PutUser(ctx, request)))
}

func (m *member) DeleteUser(ctx context.Context, request *wire.DeleteUserRequest) (*wire.DeleteUserResponse, error) {
	return reply(&wire.DeleteUserResponse{}, m.announce(ctx, m.cluster.DeleteUser(ctx, request.GetName())))
}

func (m *member) ListUsers(ctx context.Context, request *wire.ListUsersRequest) (*wire.ListUsersResponse, error) {
	users, err := m.cluster.ListUsers(ctx, request.GetAfter())
	return reply(&wire.ListUsersResponse{Users: users}, err)
}

func (p *proxy) DescribeCaller(ctx context.Context, request *wire.DescribeCallerRequest) (*wire.DescribeCallerResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DescribeCaller))
}

func (p *proxy) PutUser(ctx context.Context, request *wire.PutUserRequest) (*wire.PutUserResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.PutUser))
}

func (p *proxy) DeleteUser(ctx context.Context, request *wire.DeleteUserRequest) (*wire.DeleteUserResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DeleteUser))
}

func (p *proxy) ListUsers(ctx context.Context, request *wire.ListUsersRequest) (*wire.ListUsersResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ListUsers))
}
