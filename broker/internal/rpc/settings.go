package rpc

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/wire"
)

// announceTimeout is how long a change waits for the other nodes to read it. One
// that has not by then will within its lease.
const announceTimeout = time.Second

// announce has every node read the catalog, unless the change that it follows has failed.
func (m *member) announce(ctx context.Context, err error) error {
	if err != nil {
		return err
	}
	// The caller may have just deleted its own user.
	ctx, cancel := context.WithTimeout(wire.Credentials{Token: m.cfg.RootToken}.Attach(context.WithoutCancel(ctx)), announceTimeout)
	defer cancel()
	var asking sync.WaitGroup
	nodes, _ := m.cluster.Nodes()
	for _, node := range nodes {
		if node.ID == m.cluster.Self() {
			continue
		}
		asking.Go(func() {
			if ctx, conn, err := m.peer(ctx, node); err == nil {
				// It answers from a fresh view, and that is all that matters.
				_, _ = wire.NewAdminServiceClient(conn).DescribeDomain(ctx, &wire.DescribeDomainRequest{Domain: "default"})
			}
		})
	}
	asking.Wait()
	return nil
}

// inspect is a [cluster.Inspector]. It asks as the node, since a domain's settings reach its tiers too.
func (m *member) inspect(ctx context.Context, t catalog.Topic) []*wire.PartitionStatus {
	statuses, _ := m.statuses(wire.Credentials{Token: m.cfg.RootToken}.Attach(ctx), t) // one that has failed is nil
	return statuses
}

func (m *member) ConfigureTopic(ctx context.Context, request *wire.ConfigureTopicRequest) (*wire.ConfigureTopicResponse, error) {
	name, refusal := wire.FullTopic(request.GetTopic())
	if refusal != nil {
		return nil, refusal
	}
	return reply(&wire.ConfigureTopicResponse{}, m.announce(ctx, m.cluster.ConfigureTopic(ctx, name, request.GetSettings(), m.inspect)))
}

func (m *member) ConfigureDomain(ctx context.Context, request *wire.ConfigureDomainRequest) (*wire.ConfigureDomainResponse, error) {
	if refusal := wire.CheckDomain(request.GetDomain()); refusal != nil {
		return nil, refusal
	}
	return reply(&wire.ConfigureDomainResponse{}, m.announce(ctx, m.cluster.ConfigureDomain(ctx, request.GetDomain(), request.GetSettings(), m.inspect)))
}

func (m *member) DescribeDomain(ctx context.Context, request *wire.DescribeDomainRequest) (*wire.DescribeDomainResponse, error) {
	if refusal := wire.CheckDomain(request.GetDomain()); refusal != nil {
		return nil, refusal
	}
	return reply(m.cluster.DescribeDomain(ctx, request.GetDomain()))
}

func (m *member) ListDomains(ctx context.Context, _ *wire.ListDomainsRequest) (*wire.ListDomainsResponse, error) {
	domains, err := m.cluster.Domains(ctx)
	domains = slices.DeleteFunc(domains, func(domain string) bool { return !auth.CallerOf(ctx).HasSomeIn(domain) })
	return reply(&wire.ListDomainsResponse{Domains: domains}, err)
}

func (m *member) PutRoute(ctx context.Context, request *wire.PutRouteRequest) (*wire.PutRouteResponse, error) {
	return reply(&wire.PutRouteResponse{}, m.announce(ctx, m.cluster.PutRoute(ctx, request.GetRoute())))
}

func (m *member) DeleteRoute(ctx context.Context, request *wire.DeleteRouteRequest) (*wire.DeleteRouteResponse, error) {
	return reply(&wire.DeleteRouteResponse{}, m.announce(ctx, m.cluster.DeleteRoute(ctx, request.GetName())))
}

func (m *member) ListRoutes(ctx context.Context, _ *wire.ListRoutesRequest) (*wire.ListRoutesResponse, error) {
	routes, err := m.cluster.Routes(ctx)
	caller := auth.CallerOf(ctx)
	routes = slices.DeleteFunc(routes, func(r *wire.Route) bool {
		return !caller.HasSome(auth.Admin, r.GetFrom()) && !caller.HasSome(auth.Admin, r.GetTo())
	})
	return reply(&wire.ListRoutesResponse{Routes: routes}, err)
}
