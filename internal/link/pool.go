package link

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/lanemq/lanemq/internal/wire"
)

// probeTimeout is how long a node gets to say who it is, when there is another to try.
const probeTimeout = time.Second

// errCannotServe is the word of a node itself, not a fault of the connection.
var errCannotServe = errors.New("the node cannot serve")

// Pool is a client's connections to one broker. It is safe for concurrent use.
//
// It asks its questions of one node, the entry, and moves on to the next when
// that fails: first through the addresses that it was given, then those that it
// has learnt. A learnt address may lead elsewhere from here, as a container's
// does, so a node is always asked who it is before it is used.
//
// A frozen host breaks no connection. So the pool also watches the list of
// nodes, and closes its connection to one whose lease has ended, which sends
// the streams on it to the new primaries.
type Pool struct {
	*connections
	// credentials, unless nil, go with every call. Otherwise those of its context do.
	credentials *wire.Credentials
}

// connections are shared by a pool and those that As makes from it.
type connections struct {
	transport Transport
	seeds     []string
	codec     wire.Codec
	cancel    context.CancelFunc
	watcher   sync.WaitGroup

	mu     sync.Mutex
	closed bool
	conns  map[string]*conn // by address
	entry  *conn            // nil until one has answered, and after it fails
	next   int              // which address to try first
	// broker is the latest description from the entry.
	broker *wire.DescribeBrokerResponse
}

type conn struct {
	*grpc.ClientConn
	addr string
	// Guarded by the pool's lock.
	node      []byte    // who last answered
	unlisted  bool      // at the last look
	shunUntil time.Time // for direct use
}

// NewPool connects to nothing yet.
func NewPool(addrs []string, transport Transport) (*Pool, error) {
	for _, addr := range addrs {
		if err := CheckAddr(addr); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &Pool{connections: &connections{transport: transport, seeds: slices.Clone(addrs), cancel: cancel, conns: map[string]*conn{}}}
	p.watcher.Go(func() { p.watch(ctx) })
	return p, nil
}

// Close ends every connection.
func (p *Pool) Close() error {
	p.cancel()
	p.watcher.Wait()
	p.mu.Lock()
	conns := p.conns
	p.closed, p.conns, p.entry = true, nil, nil
	p.mu.Unlock()
	var errs []error
	for _, c := range conns {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}

// Closed reports whether Close has been called.
func (p *Pool) Closed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}

func (p *Pool) conn(addr string) (*conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, wire.Unavailablef("the client is closed")
	}
	if p.conns[addr] == nil {
		dialed, err := p.transport.Dial(addr, &p.codec)
		if err != nil {
			return nil, err
		}
		p.conns[addr] = &conn{ClientConn: dialed, addr: addr}
	}
	return p.conns[addr], nil
}

// discard closes c, and so ends its streams. The address can be dialled again.
func (p *Pool) discard(c *conn) {
	p.mu.Lock()
	current := p.conns[c.addr] == c
	if current {
		delete(p.conns, c.addr)
	}
	p.mu.Unlock()
	p.abandon(c)
	if current {
		_ = c.Close() // it fails only if it is closed already
	}
}

// probe asks the node at an address who it is. A timeout of 0 is none.
func (p *Pool) probe(ctx context.Context, addr string, timeout time.Duration) (*conn, *wire.DescribeBrokerResponse, error) {
	c, err := p.conn(addr)
	if err != nil {
		return nil, nil, err
	}
	// Its own backoff would hide that the node is back. The caller has one too.
	if c.GetState() == connectivity.TransientFailure {
		p.discard(c)
		if c, err = p.conn(addr); err != nil {
			return nil, nil, err
		}
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	broker, err := wire.NewAdminServiceClient(signedConn{conn: c}).DescribeBroker(ctx, &wire.DescribeBrokerRequest{})
	if err != nil {
		failure := wire.Unavailablef("%s: %s", addr, wire.AsError(err).GetReason())
		if len(status.Convert(err).Details()) == 0 {
			return c, nil, failure
		}
		// Behind a load balancer, a new connection may reach a node that can serve.
		p.discard(c)
		return c, nil, errors.Join(failure, errCannotServe)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c.node = broker.GetNode()
	return c, broker, nil
}

// addresses lists the seeds and then the other nodes. p.mu is held.
func (p *Pool) addresses() []string {
	all := slices.Clone(p.seeds)
	for _, node := range p.broker.GetNodes() {
		if !slices.Contains(all, node.GetAddr()) {
			all = append(all, node.GetAddr())
		}
	}
	return all
}

// findEntry returns the entry, and tries each address once if there is none.
func (p *Pool) findEntry(ctx context.Context) (*conn, error) {
	p.mu.Lock()
	entry, addrs, first, known := p.entry, p.addresses(), p.next, p.broker.GetId()
	p.mu.Unlock()
	if entry != nil && entry.GetState() == connectivity.Ready {
		return entry, nil
	}
	timeout := probeTimeout
	if len(addrs) == 1 {
		timeout = 0
	}
	var failure error
	ailing := ""
	for i := 0; i < len(addrs) && (i == 0 || ctx.Err() == nil); i++ {
		index := (first + i) % len(addrs)
		c, broker, err := p.probe(ctx, addrs[index], timeout)
		if err == nil && index >= len(p.seeds) && !bytes.Equal(broker.GetId(), known) {
			err = wire.Unavailablef("%s is another broker", addrs[index])
		}
		p.mu.Lock()
		if err == nil && !p.closed {
			p.entry, p.next, p.broker = c, index, broker
		} else if p.entry == nil {
			// A caller with a short deadline must not meet the same dead node each time.
			p.next = index + 1
		}
		p.mu.Unlock()
		if err == nil {
			return c, nil
		}
		// A seed's error means most to the user.
		if failure == nil || index < len(p.seeds) {
			failure = err
		}
		if index < len(p.seeds) && errors.Is(err, errCannotServe) {
			ailing = addrs[index]
		}
	}
	// With no better, it can still describe the cluster, and say what is wrong.
	if ailing != "" {
		return p.conn(ailing)
	}
	return nil, failure
}

// abandon makes the next question go to another node than c, if there is one.
func (p *Pool) abandon(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.entry == c {
		p.entry = nil
		p.next++
	}
}

// Entry returns a connection to some node that has just been working.
func (p *Pool) Entry(ctx context.Context) (grpc.ClientConnInterface, error) {
	c, err := p.findEntry(ctx)
	if err != nil {
		return nil, err
	}
	return p.signed(c), nil
}

// Call makes one request of the entry.
func Call[Request, Response any](ctx context.Context, p *Pool, request *Request,
	method func(wire.AdminServiceClient, context.Context, *Request, ...grpc.CallOption) (*Response, error),
) (*Response, error) {
	c, err := p.findEntry(ctx)
	if err != nil {
		return nil, err
	}
	response, err := method(wire.NewAdminServiceClient(p.signed(c)), ctx, request)
	if err != nil && ctx.Err() == nil && wire.AsError(err).GetCode() == wire.Code_CODE_UNAVAILABLE {
		p.abandon(c)
	}
	return response, err
}

func (p *Pool) watch(ctx context.Context) {
	ticker := time.NewTicker(wire.WatchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		p.mu.Lock()
		clustered := len(p.broker.GetNodes()) > 0
		p.mu.Unlock()
		if clustered {
			p.dropDeparted(ctx)
		}
	}
}

// dropDeparted closes the connections to nodes that have left the cluster.
func (p *Pool) dropDeparted(ctx context.Context) {
	entry, err := p.findEntry(ctx)
	if err != nil {
		return
	}
	_, broker, err := p.probe(ctx, entry.addr, probeTimeout)
	if err != nil {
		p.abandon(entry)
		return
	}
	var departed []*conn
	p.mu.Lock()
	if bytes.Equal(broker.GetId(), p.broker.GetId()) {
		p.broker = broker
		for _, c := range p.conns {
			// Twice, because a node that has just joined may be unknown to the entry.
			unlisted := len(c.node) > 0 && findNode(broker, c.node) == nil
			if unlisted && c.unlisted {
				departed = append(departed, c)
			}
			c.unlisted = unlisted
		}
	}
	p.mu.Unlock()
	for _, c := range departed {
		p.discard(c)
	}
}

func findNode(broker *wire.DescribeBrokerResponse, id []byte) *wire.Node {
	for _, node := range broker.GetNodes() {
		if bytes.Equal(node.GetId(), id) {
			return node
		}
	}
	return nil
}
