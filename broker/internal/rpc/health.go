package rpc

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// proxyReadyTimeout is how long a proxy waits for its broker before it is not ready.
const proxyReadyTimeout = 2 * time.Second

// healthNames all have the node's status. The empty one stands for the whole server.
var healthNames = []string{"", wire.BrokerService_ServiceDesc.ServiceName, wire.AdminService_ServiceDesc.ServiceName, wire.TakeService_ServiceDesc.ServiceName}

// registerStandard adds the services that generic gRPC tools look for.
func (s *Server) registerStandard() {
	healthpb.RegisterHealthServer(s.grpc, health{server: s})
	reflection.Register(s.grpc)
}

// Ready reports whether the node can take a publish, and is not closing.
func (s *Server) Ready(ctx context.Context) bool { return s.draining.Err() == nil && s.node.ready(ctx) }

func (m *member) ready(context.Context) bool { return m.cluster.Ready() }

func (p *proxy) ready(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, proxyReadyTimeout)
	defer cancel()
	_, err := link.Call(ctx, p.pool, &wire.DescribeBrokerRequest{}, wire.AdminServiceClient.DescribeBroker)
	return err == nil
}

// health asks the node each time. grpc-go's own server would have to be told of
// each change, and a lease runs out without any event.
type health struct {
	healthpb.UnimplementedHealthServer

	server *Server
}

func (h health) status(ctx context.Context, service string) *healthpb.HealthCheckResponse {
	switch {
	case !slices.Contains(healthNames, service):
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVICE_UNKNOWN}
	case h.server.Ready(ctx):
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}
}

// Check implements [healthpb.HealthServer].
func (h health) Check(ctx context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	response := h.status(ctx, request.GetService())
	if response.GetStatus() == healthpb.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, status.Errorf(codes.NotFound, "there is no service %.255q", request.GetService())
	}
	return response, nil
}

// List implements [healthpb.HealthServer].
func (h health) List(ctx context.Context, _ *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	now, all := h.status(ctx, ""), map[string]*healthpb.HealthCheckResponse{}
	for _, name := range healthNames {
		all[name] = now
	}
	return &healthpb.HealthListResponse{Statuses: all}, nil
}

// Watch implements [healthpb.HealthServer]. When the server drains, it says so
// and ends, or Close would wait for it.
func (h health) Watch(request *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	ctx, stop := h.server.streamContext(stream)
	defer stop(nil)
	ticker := time.NewTicker(wire.WatchInterval)
	defer ticker.Stop()
	for last := healthpb.HealthCheckResponse_UNKNOWN; ; {
		ended := context.Cause(ctx)
		if now := h.status(ctx, request.GetService()); now.GetStatus() != last {
			if err := stream.Send(now); err != nil {
				return err
			}
			last = now.GetStatus()
		}
		if ended != nil {
			return wire.AsError(ended)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}
