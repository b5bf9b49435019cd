package broker

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lanemq/lanemq/broker/internal/cluster"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
	"github.com/lanemq/lanemq/broker/internal/store/postgres"
)

// sources are the stores that a Config names.
type sources struct {
	list  []cluster.Source
	lease time.Duration // 0 for a folder, which has a lock instead
	// localIP is where the first store sees the node, once that is open.
	localIP netip.Addr
}

func newSources(cfg Config) (*sources, error) {
	if cfg.Dir != "" {
		open := func(context.Context) (store.Store, error) { return pebble.Open(vfs.Default, cfg.Dir, cfg.Logger) }
		return &sources{list: []cluster.Source{{Name: cfg.Dir, Open: open}}}, nil
	}
	s := &sources{lease: cfg.NodeLease}
	for i, url := range cfg.Stores {
		database, err := postgres.Parse(url, cfg.Schema)
		if err != nil {
			return nil, fmt.Errorf("store %d of %d: %w", i+1, len(cfg.Stores), err)
		}
		s.list = append(s.list, cluster.Source{Name: database.Name(), Open: func(ctx context.Context) (store.Store, error) {
			opened, err := database.Open(ctx, cfg.Logger)
			if err == nil && i == 0 {
				s.localIP = opened.LocalIP()
			}
			return opened, err
		}})
	}
	return s, nil
}

// advertise returns the address to give to other nodes and to clients.
func (s *sources) advertise(cfg Config, listening net.Addr) string {
	if cfg.Advertise != "" {
		return cfg.Advertise
	}
	host, port, _ := net.SplitHostPort(listening.String())
	if !net.ParseIP(host).IsUnspecified() || s.lease == 0 {
		return listening.String()
	}
	// Loopback says only that PostgreSQL, or a pooler, is on this machine.
	if s.localIP.IsValid() && !s.localIP.IsLoopback() {
		return net.JoinHostPort(s.localIP.Unmap().String(), port)
	}
	if name, err := os.Hostname(); err == nil {
		return net.JoinHostPort(name, port)
	}
	return net.JoinHostPort("localhost", port)
}
