package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

const outageTime = 300 * time.Millisecond

// withOutages gives the outbox its faults. A real service leaves this file out.
type withOutages struct {
	sender
	faults  *faults
	cable   *cable
	closers closers
	// outage is held during one.
	outage sync.Mutex
}

// newWithOutages has the relay reach the broker through a cable that can be
// pulled. That ends at a proxy node, or the relay would learn a cluster's
// addresses and go round it.
func newWithOutages(ctx context.Context, s *shop) (_ sender, err error) {
	w := &withOutages{faults: s.faults}
	defer func() {
		if err != nil {
			err = errors.Join(err, w.close())
		}
	}()
	proxy, err := broker.Start(ctx, broker.Config{Proxy: []string{s.brokerAddr}, Listen: "127.0.0.1:0"})
	if err != nil {
		return nil, err
	}
	w.closers.add(proxy.Close)
	if w.cable, err = layCable(ctx, proxy.Addr()); err != nil {
		return nil, err
	}
	w.closers.add(w.cable.close)
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{w.cable.listener.Addr().String()}})
	if err != nil {
		return nil, err
	}
	w.closers.add(client.Close)
	if w.sender, err = newViaOutbox(ctx, s, client); err != nil {
		return nil, err
	}
	w.closers.add(w.sender.close)
	return w, nil
}

func (w *withOutages) transact(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
	// The events are in the outbox when the database rolls back. None may be delivered.
	if w.faults.rollback.strike() {
		return w.sender.transact(ctx, func(ctx context.Context, tx *sql.Tx) error { return cmp.Or(work(ctx, tx), errInjected) })
	}
	if !w.faults.outage.strike() {
		return w.sender.transact(ctx, work)
	}
	w.outage.Lock()
	defer w.outage.Unlock()
	w.cable.pull()
	defer w.cable.plugIn()
	if err := w.sender.transact(ctx, work); err != nil {
		return err
	}
	time.Sleep(outageTime) // The other customers go on ordering.
	waiting, err := w.waiting(ctx)
	w.faults.mostWaiting.Store(max(waiting, w.faults.mostWaiting.Load()))
	return err
}

func (w *withOutages) close() error { return w.closers.close() }

// cable passes loopback connections on to a target, while it is plugged in.
type cable struct {
	listener net.Listener
	copiers  sync.WaitGroup

	mu sync.Mutex
	// plugged ends when the cable is pulled, and the connections with it.
	plugged context.Context
	unplug  context.CancelFunc
}

func layCable(ctx context.Context, target string) (*cable, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	c := &cable{listener: listener}
	c.plugIn()
	c.copiers.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			c.copiers.Go(func() { c.carry(near, target) })
		}
	})
	return c, nil
}

func (c *cable) carry(near net.Conn, target string) {
	defer near.Close()
	c.mu.Lock()
	ctx, hangUp := context.WithCancel(c.plugged)
	c.mu.Unlock()
	defer hangUp()
	far, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	defer far.Close()
	for from, to := range map[net.Conn]net.Conn{near: far, far: near} {
		c.copiers.Go(func() {
			defer hangUp()
			_, _ = io.Copy(to, from)
		})
	}
	<-ctx.Done()
}

func (c *cable) plugIn() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.plugged, c.unplug = context.WithCancel(context.Background())
}

func (c *cable) pull() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unplug()
}

func (c *cable) close() error {
	defer c.copiers.Wait()
	c.pull()
	return c.listener.Close()
}
