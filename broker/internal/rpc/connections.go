package rpc

import (
	"context"
	"net"
	"sync"

	"google.golang.org/grpc/stats"

	"github.com/lanemq/lanemq/internal/wire"
)

// connections bounds those that are in use. One counts from its first call that
// is authenticated, so a stranger's take nobody's place, and one past the limit
// can be told why it is refused.
type connections struct {
	limit  int
	within net.Addr

	mu    sync.Mutex
	count int
}

// connection is guarded by the lock of its connections.
type connection struct {
	counted, ended bool
}

type connectionKey struct{}

// admit takes the context of a call.
func (c *connections) admit(ctx context.Context) *wire.Error {
	conn, _ := ctx.Value(connectionKey{}).(*connection)
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn == nil || conn.counted || conn.ended {
		return nil
	}
	if c.count >= c.limit {
		return wire.Unavailablef("the node has its limit of %d connections", c.limit)
	}
	c.count, conn.counted = c.count+1, true
	return nil
}

// TagConn implements [stats.Handler], as do the methods below.
func (c *connections) TagConn(ctx context.Context, info *stats.ConnTagInfo) context.Context {
	if info.LocalAddr == c.within {
		return ctx
	}
	return context.WithValue(ctx, connectionKey{}, &connection{})
}

func (c *connections) HandleConn(ctx context.Context, event stats.ConnStats) {
	conn, _ := ctx.Value(connectionKey{}).(*connection)
	if _, ends := event.(*stats.ConnEnd); !ends || conn == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn.ended = true; conn.counted {
		c.count--
	}
}

func (*connections) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }
func (*connections) HandleRPC(context.Context, stats.RPCStats)                       {}
