// Package proxy is a loopback TCP proxy with which tests imitate network faults.
package proxy

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"
)

const dialTimeout = 10 * time.Second

// fault is a set of things that go wrong with a connection.
type fault uint8

const (
	dropRequests fault = 1 << iota
	dropReplies
	refuse
)

// Proxy forwards TCP connections to one target. Its methods are safe for
// concurrent use, and a fault applies to whatever is sent after they return.
//
// A stream that has lost bytes cannot go on, so a fault stays with its
// connection until the connection is cut.
type Proxy struct {
	listener net.Listener
	target   string
	wg       sync.WaitGroup

	mu    sync.Mutex // guards the fields below, and each link's fault
	fault fault      // what new connections get
	links map[*link]struct{}
	// held are the directions whose bytes wait until released is closed.
	held     fault
	released chan struct{}
}

// link is one client's connection and the matching one to the target.
type link struct {
	cut   func()
	gone  <-chan struct{} // closed by cut
	fault fault
}

// Start proxies a free port of 127.0.0.1 to target (host:port) until the test
// ends. The target need not be listening yet.
func Start(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("proxy: %v", err)
	}
	p := &Proxy{listener: listener, target: target, links: map[*link]struct{}{}, released: make(chan struct{})}
	p.wg.Go(p.accept)
	t.Cleanup(func() {
		p.Refuse()
		_ = listener.Close()
		p.wg.Wait()
	})
	return p
}

// Addr returns the host:port for clients to dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes the live connections. New ones are treated as before.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// Refuse closes the live connections, and new ones as soon as they are made.
func (p *Proxy) Refuse() { p.inflict(refuse) }

// Freeze silently passes nothing either way, not even a close, on live and
// new connections.
func (p *Proxy) Freeze() { p.inflict(dropRequests | dropReplies) }

// DropReplies passes what clients send and discards what the target sends,
// its close included, on live and new connections.
func (p *Proxy) DropReplies() { p.inflict(dropReplies) }

// Forget silently passes nothing on the live connections, as when a firewall
// loses its state. New ones are treated as before.
func (p *Proxy) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.fault |= dropRequests | dropReplies
	}
}

// HoldRequests keeps back what clients send until Restore, which delivers it
// late, as TCP does when a cut link returns.
func (p *Proxy) HoldRequests() { p.hold(dropRequests) }

// HoldReplies is [Proxy.HoldRequests] for what the target sends.
func (p *Proxy) HoldReplies() { p.hold(dropReplies) }

func (p *Proxy) hold(direction fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held |= direction
}

// awaitRelease returns once a direction is not held, or the link is cut.
func (p *Proxy) awaitRelease(l *link, direction fault) {
	p.mu.Lock()
	held, released := p.held&direction != 0, p.released
	p.mu.Unlock()
	if held {
		select {
		case <-released:
		case <-l.gone:
		}
	}
}

// Restore closes the connections that have lost bytes or may have, delivers what
// was held on the others, and lets new ones work.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = 0
	for l := range p.links {
		if l.fault != 0 {
			l.cut()
		}
	}
	close(p.released)
	p.held, p.released = 0, make(chan struct{})
}

func (p *Proxy) inflict(f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = f
	for l := range p.links {
		l.fault |= f
		if f == refuse {
			l.cut()
		}
	}
}

func (p *Proxy) suffers(l *link, f fault) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return l.fault&f != 0
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		ctx, cancel := context.WithCancel(context.Background())
		l := &link{gone: ctx.Done(), cut: func() {
			cancel()
			_ = client.Close()
		}}
		p.mu.Lock()
		if l.fault = p.fault; l.fault == refuse {
			l.cut()
		} else {
			p.links[l] = struct{}{}
			p.wg.Go(func() { p.serve(ctx, l, client) })
		}
		p.mu.Unlock()
	}
}

// serve runs a link until both sides have closed it, or it is cut, which cancels ctx.
func (p *Proxy) serve(ctx context.Context, l *link, client net.Conn) {
	dialer := net.Dialer{Timeout: dialTimeout}
	if target, err := dialer.DialContext(ctx, "tcp", p.target); err == nil {
		context.AfterFunc(ctx, func() { _ = target.Close() })
		var pumps sync.WaitGroup
		pumps.Go(func() { p.pump(l, target, client, dropRequests) })
		pumps.Go(func() { p.pump(l, client, target, dropReplies) })
		pumps.Wait()
	}
	if p.suffers(l, dropReplies) {
		<-ctx.Done() // Closing now would tell the client something.
	}
	l.cut()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

// pump copies one direction, and then its end, unless the link suffers drop.
func (p *Proxy) pump(l *link, dst, src net.Conn, drop fault) {
	buf := make([]byte, 32<<10)
	for {
		n, err := src.Read(buf)
		p.awaitRelease(l, drop)
		if !p.suffers(l, drop) {
			if _, writeErr := dst.Write(buf[:n]); writeErr != nil {
				return
			}
			if err != nil {
				_ = dst.(*net.TCPConn).CloseWrite()
			}
		}
		if err != nil {
			return
		}
	}
}
