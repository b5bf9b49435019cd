package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

// firstContact is how long a wrong --db or --broker takes to show.
const firstContact = 10 * time.Second

// shop is the three services in one process, and what they run on.
type shop struct {
	// name is new in each run. It names the topic, the producer group and the
	// PostgreSQL schema, so that runs can share a broker and a database.
	name       string
	patience   time.Duration
	log        *slog.Logger
	brokerAddr string
	client     *lanemq.Client
	dbs        *databases
	faults     *faults

	orders   *orderService
	handlers *handlers
	// paid counts the payments that customers saw accepted.
	paid atomic.Int64

	closers closers
}

func openShop(ctx context.Context, cfg config) (*shop, error) {
	s := &shop{
		name:       "shop_" + strings.ToLower(rand.Text()[:12]),
		patience:   cfg.patience,
		log:        slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		brokerAddr: cfg.brokerAddr,
		faults:     newFaults(),
	}
	if err := s.open(ctx, cfg); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *shop) open(ctx context.Context, cfg config) error {
	dir, err := os.MkdirTemp("", "lanemq-shop-")
	if err != nil {
		return err
	}
	s.closers.add(func() error { return os.RemoveAll(dir) })

	if err := s.connect(ctx, filepath.Join(dir, "broker")); err != nil {
		return err
	}
	if cfg.postgresURL == "" {
		s.dbs = openSQLite(dir)
	} else if s.dbs, err = openPostgres(ctx, cfg.postgresURL, s.name); err != nil {
		return err
	}
	s.closers.add(s.dbs.close)

	if s.handlers, err = startHandlers(ctx, s); err != nil {
		return err
	}
	s.closers.add(s.handlers.close)
	newSender := newViaTxn
	if cfg.outbox {
		newSender = newWithOutages // In a real service: newViaOutbox.
	}
	via, err := newSender(ctx, s)
	if err != nil {
		return err
	}
	s.closers.add(via.close)
	s.orders, err = newOrderService(s, via)
	return err
}

// connect starts a broker in dir, unless the shop has the address of one.
func (s *shop) connect(ctx context.Context, dir string) (err error) {
	if s.brokerAddr == "" {
		node, err := broker.Start(ctx, broker.Config{Dir: dir, Listen: "127.0.0.1:0", Logger: s.log, CheckAfter: time.Second})
		if err != nil {
			return err
		}
		s.closers.add(node.Close)
		s.brokerAddr = node.Addr()
	}
	if s.client, err = lanemq.NewClient(lanemq.Config{Addrs: []string{s.brokerAddr}, Timeout: s.patience}); err != nil {
		return err
	}
	s.closers.add(s.client.Close)

	ctx, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	if _, err := s.client.Admin().BrokerID(ctx); err != nil {
		return fmt.Errorf("no broker answers at %s: %w", s.brokerAddr, err)
	}
	return nil
}

func (s *shop) close() error { return s.closers.close() }

// closers close things in the reverse of the order in which they were opened.
type closers []func() error

func (c *closers) add(closer func() error) { *c = append(*c, closer) }

func (c *closers) close() (err error) {
	for _, closer := range slices.Backward(*c) {
		err = errors.Join(err, closer())
	}
	*c = nil
	return err
}
