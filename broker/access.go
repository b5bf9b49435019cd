package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker/internal/rpc"
	"github.com/lanemq/lanemq/internal/certs"
	"github.com/lanemq/lanemq/internal/wire"
)

const minRootTokenBytes = 20

// TLSConfig names PEM files. They are read again for each connection, so they
// can be replaced while the node runs.
type TLSConfig struct {
	// CertFile and KeyFile turn TLS on for the listener. The node also shows that
	// certificate to the nodes that it calls, so in a cluster it must name the
	// advertised host, and with Mutual be valid for clients too.
	CertFile, KeyFile string
	// CAFile has the authorities of other nodes and of clients. Alone, it has a
	// proxy use TLS to its broker only. Default: the system's.
	CAFile string
	// Mutual takes only clients that have a certificate from CAFile. They still need a token.
	Mutual bool
}

func (cfg Config) checkAccess() error {
	t := cfg.TLS
	switch {
	case cfg.RootToken != "" && (len(cfg.RootToken) < minRootTokenBytes || !wire.IsToken(cfg.RootToken)):
		return fmt.Errorf("Config.RootToken must be %d to %d random characters of printable ASCII, without spaces", minRootTokenBytes, wire.MaxTokenBytes)
	case cfg.RootToken != "" && cfg.AllowAnonymous:
		return errors.New("Config.AllowAnonymous contradicts Config.RootToken")
	case t.Mutual && (t.CAFile == "" || t.CertFile == ""):
		return errors.New("Config.TLS.Mutual needs a certificate and the authorities of clients")
	case t.CAFile != "" && t.CertFile == "" && len(cfg.Proxy) == 0:
		return errors.New("Config.TLS has authorities and no certificate")
	}
	return nil
}

func (cfg Config) security() (rpc.Config, error) {
	security := rpc.Config{RootToken: cfg.RootToken, MaxConnections: cfg.MaxConnections}
	if cfg.TLS == (TLSConfig{}) {
		return security, nil
	}
	source, err := certs.Load(certs.Files{Cert: cfg.TLS.CertFile, Key: cfg.TLS.KeyFile, CA: cfg.TLS.CAFile}, cfg.Logger)
	if err != nil {
		return security, fmt.Errorf("Config.TLS: %w", err)
	}
	if security.Peers.TLS = source.Client; cfg.TLS.CertFile != "" {
		security.TLS = source.Server(cfg.TLS.Mutual)
	}
	return security, nil
}

// checkExposure is for an address that has been bound, and not yet served.
// authenticates is asked only if it matters.
func (cfg Config) checkExposure(addr net.Addr, authenticates func() (bool, error)) error {
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsLoopback() {
		return nil
	}
	if cfg.AllowAnonymous {
		cfg.Logger.Warn("anyone who can reach this address may do anything", "addr", addr.String())
		return nil
	}
	switch yes, err := authenticates(); {
	case err != nil:
		return fmt.Errorf("%s is not on loopback, and the broker cannot be asked whether it authenticates: %w", addr, err)
	case !yes:
		return fmt.Errorf("%s is not on loopback, and the broker does not authenticate: set Config.RootToken on its nodes, or Config.AllowAnonymous", addr)
	case cfg.TLS.CertFile == "":
		cfg.Logger.Warn("tokens and messages reach this address unencrypted", "addr", addr.String())
	}
	return nil
}

// CheckExposure holds another listener that serves the node, such as an adapter's,
// to the rule for Config.Listen.
func (n *Node) CheckExposure(ctx context.Context, addr net.Addr) error {
	return n.cfg.checkExposure(addr, func() (bool, error) { return authenticates(ctx, n.within(lanemq.Config{})) })
}

// authenticates asks a broker without a token.
func authenticates(ctx context.Context, cfg lanemq.Config) (bool, error) {
	client, err := lanemq.NewClient(cfg)
	if err != nil {
		return false, err
	}
	defer client.Close()
	if _, err = client.Admin().Identity(ctx); errors.Is(err, lanemq.ErrUnauthenticated) {
		return true, nil
	}
	return false, err
}

// TLS returns the configuration for another listener that serves the node, or nil if it has none.
func (n *Node) TLS() *tls.Config { return n.tls.Clone() }

// NewClient returns a client that is connected within the process, so that it needs
// no address and no certificate. It does need a token if the broker authenticates.
func (n *Node) NewClient(cfg lanemq.Config) (*lanemq.Client, error) {
	return lanemq.NewClient(n.within(cfg))
}

func (n *Node) within(cfg lanemq.Config) lanemq.Config {
	cfg.Addrs, cfg.TLS, cfg.Dial = []string{"localhost:0"}, nil, n.connect
	return cfg
}
