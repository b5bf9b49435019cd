package rpc

import (
	"container/list"
	"context"
	"net"
	"sync"

	"google.golang.org/grpc/peer"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/internal/wire"
)

// connections bounds a listener's. One counts from its first call that is
// authenticated, so that one past the limit can be told why it is refused.
//
// Until then it is a stranger's. As many again of those may be open, and a further
// one closes the oldest. Were it to wait instead, strangers could keep everyone out.
type connections struct {
	limit int

	mu        sync.Mutex
	count     int
	byUser    map[string]int
	strangers list.List // oldest first
}

// connection is guarded by the lock of its connections.
type connection struct {
	net.Conn
	of *connections
	// stranger is its place among those, and nil once it counts or has been closed.
	stranger *list.Element
	counts   bool
	user     string
}

// connectionAddr leads from a call to its connection, through gRPC and TLS.
type connectionAddr struct {
	net.Addr
	conn *connection
}

func (c *connection) LocalAddr() net.Addr { return connectionAddr{c.Conn.LocalAddr(), c} }

func (c *connection) Close() error {
	c.of.forget(c)
	return c.Conn.Close()
}

// boundedListener has its connections counted.
type boundedListener struct {
	net.Listener
	connections *connections
}

func (l boundedListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	conn := &connection{Conn: accepted, of: l.connections}
	if oldest := l.connections.add(conn); oldest != nil {
		_ = oldest.Close() // it fails only if it is closed already
	}
	return conn, nil
}

// add returns the connection that must make room, if one must.
func (c *connections) add(conn *connection) (oldest *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.strangers.Len() >= c.limit {
		oldest = c.strangers.Remove(c.strangers.Front()).(*connection)
		oldest.stranger = nil
	}
	conn.stranger = c.strangers.PushBack(conn)
	return oldest
}

func (c *connections) forget(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn.stranger != nil {
		c.strangers.Remove(conn.stranger)
	}
	if conn.counts {
		c.count--
		if c.byUser[conn.user]--; c.byUser[conn.user] == 0 {
			delete(c.byUser, conn.user)
		}
	}
	conn.stranger, conn.counts = nil, false
}

// strangerOf returns a call's connection if it has yet to count. One from within the process never does.
func (c *connections) strangerOf(ctx context.Context) *connection {
	from, ok := peer.FromContext(ctx)
	if !ok {
		return nil
	}
	addr, _ := from.LocalAddr.(connectionAddr)
	c.mu.Lock()
	defer c.mu.Unlock()
	if addr.conn == nil || addr.conn.stranger == nil {
		return nil
	}
	return addr.conn
}

// admit counts a connection as a user's, who may have half of them.
func (c *connections) admit(conn *connection, user string) *wire.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch share := (c.limit + 1) / 2; {
	case conn.stranger == nil:
		return nil
	case c.count >= c.limit:
		return wire.Unavailablef("the node has its limit of %d connections", c.limit)
	case user != "" && user != auth.Root && c.byUser[user] >= share:
		return wire.Unavailablef("user %s has its limit of %d connections to the node", user, share)
	}
	c.strangers.Remove(conn.stranger)
	conn.stranger, conn.counts, conn.user = nil, true, user
	c.count++
	c.byUser[user]++
	return nil
}
