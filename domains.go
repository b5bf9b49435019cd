package lanemq

import (
	"context"

	"github.com/lanemq/lanemq/internal/wire"
)

// DomainInfo says how a domain is set up.
type DomainInfo struct {
	// Settings are the domain's own, and Effective has the inherited ones filled in.
	Settings, Effective Settings
}

// ConfigureDomain replaces the settings of a domain, such as "default" or
// "shop", or of a tier, such as "shop~dev". They hold once it returns. A node
// that takes over a second to answer follows within its lease.
func (a *Admin) ConfigureDomain(ctx context.Context, name string, settings Settings) (err error) {
	request := &wire.ConfigureDomainRequest{Domain: name}
	if refusal := wire.CheckDomain(name); refusal != nil {
		return fromWire(refusal)
	}
	if request.Settings, err = settings.toWire(false); err != nil {
		return err
	}
	_, err = ask(ctx, a.client, request, wire.AdminServiceClient.ConfigureDomain)
	return err
}

// Domain describes a domain or tier. One that was never configured inherits everything.
func (a *Admin) Domain(ctx context.Context, name string) (DomainInfo, error) {
	if refusal := wire.CheckDomain(name); refusal != nil {
		return DomainInfo{}, fromWire(refusal)
	}
	response, err := ask(ctx, a.client, &wire.DescribeDomainRequest{Domain: name}, wire.AdminServiceClient.DescribeDomain)
	return DomainInfo{Settings: toSettings(response.GetSettings()), Effective: toSettings(response.GetEffective())}, err
}

// Domains names the domains and tiers that have settings or topics, in order.
// It leaves out those in which the user has no right.
func (a *Admin) Domains(ctx context.Context) ([]string, error) {
	response, err := ask(ctx, a.client, &wire.ListDomainsRequest{}, wire.AdminServiceClient.ListDomains)
	return response.GetDomains(), err
}
