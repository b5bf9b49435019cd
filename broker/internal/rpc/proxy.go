package rpc

import (
	"context"

	"google.golang.org/grpc"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// proxy is a node that owns nothing. It is a client of the broker, and shows
// itself to its own clients as a lone node, so that they never go round it.
type proxy struct {
	wire.UnimplementedAdminServiceServer

	pool *link.Pool
}

// NewProxy returns a server that forwards everything through pool, and closes
// that in the end. It is not yet serving.
func NewProxy(pool *link.Pool, cfg Config) *Server { return newServer(&proxy{pool: pool}, nil, cfg) }

func (p *proxy) close() { _ = p.pool.Close() }

func (p *proxy) route(ctx context.Context, target *wire.Partition) (hop, error) {
	ctx, conn, err := p.pool.Route(ctx, target)
	return hop{ctx: ctx, conn: conn}, err
}

func (p *proxy) findChecks(ctx context.Context, producerGroup string, ask asker) error {
	return relayChecks(ctx, producerGroup, ask, func(ctx context.Context) (context.Context, grpc.ClientConnInterface, error) {
		conn, err := p.pool.Entry(ctx)
		return ctx, conn, err
	})
}

func (p *proxy) DescribeBroker(ctx context.Context, request *wire.DescribeBrokerRequest) (*wire.DescribeBrokerResponse, error) {
	response, err := link.Call(ctx, p.pool, request, wire.AdminServiceClient.DescribeBroker)
	return reply(&wire.DescribeBrokerResponse{Id: response.GetId()}, err)
}

func (p *proxy) LocateTopic(ctx context.Context, request *wire.LocateTopicRequest) (*wire.LocateTopicResponse, error) {
	response, err := link.Call(ctx, p.pool, request, wire.AdminServiceClient.LocateTopic)
	return reply(&wire.LocateTopicResponse{Topic: response.GetTopic(), Broker: &wire.DescribeBrokerResponse{Id: response.GetBroker().GetId()}}, err)
}

func (p *proxy) DescribeCluster(ctx context.Context, request *wire.DescribeClusterRequest) (*wire.DescribeClusterResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DescribeCluster))
}

func (p *proxy) CreateTopic(ctx context.Context, request *wire.CreateTopicRequest) (*wire.CreateTopicResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.CreateTopic))
}

func (p *proxy) ListTopics(ctx context.Context, request *wire.ListTopicsRequest) (*wire.ListTopicsResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ListTopics))
}

func (p *proxy) DeleteTopic(ctx context.Context, request *wire.DeleteTopicRequest) (*wire.DeleteTopicResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DeleteTopic))
}

func (p *proxy) DescribeTopic(ctx context.Context, request *wire.DescribeTopicRequest) (*wire.DescribeTopicResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DescribeTopic))
}

func (p *proxy) DescribePartition(ctx context.Context, request *wire.DescribePartitionRequest) (*wire.DescribePartitionResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DescribePartition))
}

func (p *proxy) ConfigureTopic(ctx context.Context, request *wire.ConfigureTopicRequest) (*wire.ConfigureTopicResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ConfigureTopic))
}

func (p *proxy) ConfigureDomain(ctx context.Context, request *wire.ConfigureDomainRequest) (*wire.ConfigureDomainResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ConfigureDomain))
}

func (p *proxy) DescribeDomain(ctx context.Context, request *wire.DescribeDomainRequest) (*wire.DescribeDomainResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DescribeDomain))
}

func (p *proxy) ManageGroup(ctx context.Context, request *wire.ManageGroupRequest) (*wire.ManageGroupResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ManageGroup))
}

func (p *proxy) DescribeLanes(ctx context.Context, request *wire.DescribeLanesRequest) (*wire.DescribeLanesResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DescribeLanes))
}

func (p *proxy) ListDead(ctx context.Context, request *wire.ListDeadRequest) (*wire.ListDeadResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ListDead))
}

func (p *proxy) ListDomains(ctx context.Context, request *wire.ListDomainsRequest) (*wire.ListDomainsResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ListDomains))
}

func (p *proxy) PutRoute(ctx context.Context, request *wire.PutRouteRequest) (*wire.PutRouteResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.PutRoute))
}

func (p *proxy) DeleteRoute(ctx context.Context, request *wire.DeleteRouteRequest) (*wire.DeleteRouteResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.DeleteRoute))
}

func (p *proxy) ListRoutes(ctx context.Context, request *wire.ListRoutesRequest) (*wire.ListRoutesResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ListRoutes))
}

func (p *proxy) SwapRecord(ctx context.Context, request *wire.SwapRecordRequest) (*wire.SwapRecordResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.SwapRecord))
}

func (p *proxy) ListRecords(ctx context.Context, request *wire.ListRecordsRequest) (*wire.ListRecordsResponse, error) {
	return reply(link.Call(ctx, p.pool, request, wire.AdminServiceClient.ListRecords))
}
