package lanemq

import (
	"context"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// Settings are what can be changed while a topic is in use. A field that is
// zero is inherited: by a topic from its tier, by a tier from its domain, and by
// a domain from the default. A change reaches every node within a second.
type Settings struct {
	// DedupWindow is how long a dedup ID is remembered after its message was
	// stored. Making it longer brings back no ID that has been forgotten.
	// Default: 24 hours. From 1 second to 30 days.
	DedupWindow time.Duration
}

func (s Settings) toWire() (*wire.Settings, error) {
	if w := s.DedupWindow; w != 0 && (w < wire.MinDedupWindow || w > wire.MaxDedupWindow) {
		return nil, invalidf("the dedup window is %v; it must be from 1 second to 30 days", w)
	}
	return &wire.Settings{DedupWindowMs: uint64(s.DedupWindow.Milliseconds())}, nil
}

func toSettings(s *wire.Settings) Settings {
	return Settings{DedupWindow: time.Duration(s.GetDedupWindowMs()) * time.Millisecond}
}

// DomainInfo says how a domain is set up.
type DomainInfo struct {
	// Settings are the domain's own, and Effective has the inherited ones filled in.
	Settings, Effective Settings
}

// ConfigureTopic replaces a topic's settings, or fails with [ErrNotFound].
func (a *Admin) ConfigureTopic(ctx context.Context, name string, settings Settings) (err error) {
	request := &wire.ConfigureTopicRequest{Topic: name}
	if request.Topic, err = topicName(name); err != nil {
		return err
	}
	if request.Settings, err = settings.toWire(); err != nil {
		return err
	}
	_, err = ask(ctx, a.client, request, wire.AdminServiceClient.ConfigureTopic)
	return err
}

// ConfigureDomain replaces the settings of a domain, such as "default" or
// "shop", or of a tier, such as "shop~dev".
func (a *Admin) ConfigureDomain(ctx context.Context, name string, settings Settings) (err error) {
	request := &wire.ConfigureDomainRequest{Domain: name}
	if refusal := wire.CheckDomain(name); refusal != nil {
		return fromWire(refusal)
	}
	if request.Settings, err = settings.toWire(); err != nil {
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
