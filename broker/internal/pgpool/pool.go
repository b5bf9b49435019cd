// Package pgpool connects the broker's stores to the primary of a PostgreSQL
// cluster, follows it through failovers, and keeps their tables in shape.
package pgpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	callTimeout = 10 * time.Second
	// discardGrace is how long a connection has to cancel its statement and say
	// goodbye. Without the cancel, a wait for a lost standby would never end.
	discardGrace = 2 * time.Second
	closeGrace   = 250 * time.Millisecond
)

// Purpose is a kind of call, numbered from zero. Each has its own connections.
type Purpose int

// Options are what differs between the users of a database.
type Options struct {
	// Sizes is the most connections for each Purpose.
	Sizes []int
	// AsyncCommit lets a commit return before it is on any disk.
	AsyncCommit bool
	// ErrCorrupt, if set, is matched by errors that report damaged data.
	ErrCorrupt error
}

// Pool makes connections on demand, and keeps them until one of them shows
// that the server has gone. Unlike pgxpool, it never waits long for a dead
// connection, to reuse its place or to close.
type Pool struct {
	config     *Config
	options    Options
	slots      []chan struct{}
	life       context.Context // Its end closes every socket.
	end        context.CancelFunc
	goroutines sync.WaitGroup
	// open ends when Close begins. A place in late lets one attempt to connect outlive its caller.
	open context.Context
	shut context.CancelFunc
	late []chan struct{}

	mu         sync.Mutex // guards the fields below
	idle       [][]*conn
	busy       map[*conn]struct{}
	generation int // Connections of an earlier one are not used again.
	// These are from the latest connection.
	host, ip string
	localIP  netip.Addr
	history  history
}

// New makes no connection yet.
func New(config *Config, options Options) *Pool {
	p := &Pool{config: config, options: options, idle: make([][]*conn, len(options.Sizes)), busy: map[*conn]struct{}{}}
	p.life, p.end = context.WithCancel(context.Background())
	p.open, p.shut = context.WithCancel(context.Background())
	for _, size := range options.Sizes {
		p.slots, p.late = append(p.slots, make(chan struct{}, size)), append(p.late, make(chan struct{}, 1))
	}
	return p
}

// Query runs one statement in a transaction of its own. Arguments and columns
// are in binary form, and a row is valid only during the call of each, which may be nil.
func (p *Pool) Query(ctx context.Context, use Purpose, each func(row [][]byte), sql string, args ...[]byte) error {
	return p.with(ctx, use, callTimeout, func(ctx context.Context, c *conn) error { return c.query(ctx, each, sql, args...) })
}

// Server tells one run of one server from every other: it is the microsecond at
// which that began. Unlike a timeline, no managed service withholds it.
type Server uint64

// Statement is SQL with its arguments.
type Statement struct {
	SQL  string
	Args [][]byte
}

// QueryFor is [Pool.Query] for a statement that depends on which server will run it.
func (p *Pool) QueryFor(ctx context.Context, use Purpose, each func(row [][]byte), choose func(Server) (Statement, error)) error {
	return p.with(ctx, use, callTimeout, func(ctx context.Context, c *conn) error {
		statement, err := choose(c.server)
		if err != nil {
			return err
		}
		return c.query(ctx, each, statement.SQL, statement.Args...)
	})
}

func (p *Pool) with(ctx context.Context, use Purpose, timeout time.Duration, call func(context.Context, *conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case p.slots[use] <- struct{}{}:
		defer func() { <-p.slots[use] }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c, err := p.acquire(ctx, use)
	if err != nil {
		return err
	}
	err = call(ctx, c)
	p.release(c, use, err)
	return p.classify(err)
}

func (p *Pool) acquire(ctx context.Context, use Purpose) (*conn, error) {
	if c := p.takeIdle(use); c != nil {
		return c, nil
	}
	select {
	case p.late[use] <- struct{}{}:
		return p.connectPatiently(ctx, use)
	default:
		return p.add(ctx)
	}
}

// connectPatiently goes on after ctx has ended, and keeps the connection for the
// next call. Otherwise a server that is slow to accept one would never be reached
// by calls with short deadlines, such as a lease's renewals, and each abandoned
// attempt would slow it further.
func (p *Pool) connectPatiently(ctx context.Context, use Purpose) (*conn, error) {
	type result struct {
		conn *conn
		err  error
	}
	done := make(chan result)
	p.goroutines.Go(func() {
		defer func() { <-p.late[use] }()
		attempt, cancel := context.WithTimeout(p.open, callTimeout)
		defer cancel()
		c, err := p.add(attempt)
		select {
		case done <- result{c, err}:
		case <-ctx.Done():
			if err == nil {
				p.release(c, use, nil)
			}
		}
	})
	select {
	case r := <-done:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, fmt.Errorf("connecting to %s: %w", p.config.Name(), ctx.Err())
	}
}

// add makes a connection, which counts as busy.
func (p *Pool) add(ctx context.Context) (*conn, error) {
	c, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.history.before(p.history) {
		p.discard(c)
		return nil, errStale
	}
	if p.history.before(c.history) {
		// Calls to the former primary can only hang, or read what is stale.
		p.reset()
		for old := range p.busy {
			old.kill()
		}
	}
	p.host, p.ip, p.history = c.host, c.ip, c.history
	if local, ok := c.pg.Conn().LocalAddr().(*net.TCPAddr); ok {
		p.localIP = local.AddrPort().Addr().Unmap()
	}
	c.generation, p.busy[c] = p.generation, struct{}{}
	return c, nil
}

func (p *Pool) takeIdle(use Purpose) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle[use]) - 1
	if last < 0 {
		return nil
	}
	c := p.idle[use][last]
	p.idle[use], p.busy[c] = p.idle[use][:last], struct{}{}
	return c
}

func (p *Pool) release(c *conn, use Purpose, err error) {
	// A missed deadline counts, since it is the only sign of a silent death.
	gone := c.pg.IsClosed() && !errors.Is(err, context.Canceled) ||
		errors.Is(err, errReadOnly) || sqlState(err) == readOnlyTransaction
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.busy, c)
	if gone && c.generation == p.generation {
		p.reset()
	}
	spare := len(p.idle[use]) == cap(p.slots[use]) || p.open.Err() != nil
	if spare || c.generation != p.generation || c.pg.IsClosed() || c.pg.TxStatus() != 'I' {
		p.discard(c)
		return
	}
	p.idle[use] = append(p.idle[use], c)
}

// reset needs mu held.
func (p *Pool) reset() {
	p.generation++
	for use, idle := range p.idle {
		for _, c := range idle {
			p.discard(c)
		}
		p.idle[use] = nil
	}
}

func (p *Pool) discard(c *conn) {
	p.goroutines.Go(func() {
		defer c.kill()
		defer time.AfterFunc(discardGrace, c.kill).Stop()
		_ = c.pg.Close(context.Background())
		<-c.pg.CleanupDone()
	})
}

// LocalIP is the address from which this machine reaches the server. It is zero
// for a Unix socket.
func (p *Pool) LocalIP() netip.Addr {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.localIP
}

// SystemID tells a primary and its standbys from all other servers. It is that of
// the latest connection, and zero where the server will not tell.
func (p *Pool) SystemID() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.history.cluster
}

// Close may be called only when no other call is running.
func (p *Pool) Close() {
	p.shut()
	defer p.end()
	defer time.AfterFunc(closeGrace, p.end).Stop()
	p.mu.Lock()
	p.reset()
	p.mu.Unlock()
	p.goroutines.Wait()
}
