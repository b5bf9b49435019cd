package broker

import (
	"context"
	"errors"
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
	"github.com/lanemq/lanemq/broker/internal/window"
	pebblewindow "github.com/lanemq/lanemq/broker/internal/window/pebble"
	postgreswindow "github.com/lanemq/lanemq/broker/internal/window/postgres"
)

// sources are the stores that a Config names.
type sources struct {
	list  []cluster.Source
	lease time.Duration // 0 for a folder, which has a lock instead
	// localIP is where the first store sees the node, once that is open.
	localIP netip.Addr
	windows []window.Store
}

func newSources(ctx context.Context, cfg Config) (_ *sources, err error) {
	s := &sources{}
	var shared window.Store
	if cfg.Dedup != "" {
		if shared, err = openWindow(ctx, cfg); err != nil {
			return nil, err
		}
		s.windows = append(s.windows, shared)
	}
	if cfg.Dir != "" {
		s.addFolder(cfg, vfs.Default, shared)
		return s, nil
	}
	s.lease = cfg.NodeLease
	for i, url := range cfg.Stores {
		if err := s.addDatabase(cfg, url, shared); err != nil {
			return nil, errors.Join(fmt.Errorf("store %d of %d: %w", i+1, len(cfg.Stores), err), s.close())
		}
	}
	return s, nil
}

// addFolder and addDatabase keep the dedup IDs beside the journals unless ids is given.
func (s *sources) addFolder(cfg Config, fs vfs.FS, ids window.Store) {
	s.list = append(s.list, cluster.Source{
		Name:   cfg.Dir,
		Window: func() window.Store { return ids },
		Open: func(context.Context) (store.Store, error) {
			// The journals come first: their lock is what keeps a second node out.
			opened, err := pebble.Open(fs, cfg.Dir, cfg.Logger)
			if err != nil || ids != nil {
				return opened, err
			}
			if ids, err = pebblewindow.Open(fs, fs.PathJoin(cfg.Dir, windowDir), cfg.Logger); err != nil {
				return nil, errors.Join(err, opened.Close())
			}
			s.windows = append(s.windows, ids)
			return opened, nil
		},
	})
}

func (s *sources) addDatabase(cfg Config, url string, ids window.Store) error {
	database, err := postgres.Parse(url, cfg.Schema)
	if err == nil && ids == nil {
		if ids, err = postgreswindow.New(url, cfg.Schema, cfg.Logger); err == nil {
			s.windows = append(s.windows, ids)
		}
	}
	if err != nil {
		return err
	}
	first := len(s.list) == 0
	s.list = append(s.list, cluster.Source{
		Name:   database.Name(),
		Window: func() window.Store { return ids },
		Open: func(ctx context.Context) (store.Store, error) {
			opened, err := database.Open(ctx, cfg.Logger)
			if err == nil && first {
				s.localIP = opened.LocalIP()
			}
			return opened, err
		},
	})
	return nil
}

// close closes the dedup stores. The cluster closes the others.
func (s *sources) close() (err error) {
	for _, w := range s.windows {
		err = errors.Join(err, w.Close())
	}
	return err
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
