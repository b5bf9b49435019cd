package rpc

import (
	"context"
	"sync/atomic"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/internal/wire"
)

// Stats are a server's, since it started.
type Stats struct {
	Connections, MaxConnections int
	// These count calls that were refused before they began.
	Unauthenticated, Denied, TurnedAway uint64
}

type refusedCalls struct{ unauthenticated, denied, turnedAway atomic.Uint64 }

// count returns the refusal that it is given.
func (r *refusedCalls) count(refusal *wire.Error) *wire.Error {
	switch refusal.GetCode() {
	case wire.Code_CODE_UNAUTHENTICATED:
		r.unauthenticated.Add(1)
	case wire.Code_CODE_DENIED:
		r.denied.Add(1)
	case wire.Code_CODE_UNAVAILABLE:
		r.turnedAway.Add(1)
	}
	return refusal
}

// Stats returns the server's.
func (s *Server) Stats() Stats {
	s.connections.mu.Lock()
	defer s.connections.mu.Unlock()
	return Stats{
		Connections: s.connections.count, MaxConnections: s.connections.limit,
		Unauthenticated: s.refused.unauthenticated.Load(), Denied: s.refused.denied.Load(), TurnedAway: s.refused.turnedAway.Load(),
	}
}

// AuthorizeMetrics refuses a token that may not read the node's metrics. A member
// asks nobody, so that it still tells of itself while it is cut off.
func (s *Server) AuthorizeMetrics(ctx context.Context, token string) *wire.Error {
	credentials := wire.Credentials{Token: token}
	if s.gate != nil {
		caller, refusal := s.gate.Authenticate(credentials)
		if refusal != nil {
			return refusal
		}
		return caller.AuthorizeMetrics()
	}
	ctx, cancel := context.WithTimeout(ctx, proxyReadyTimeout)
	defer cancel()
	if token != "" {
		ctx = credentials.Attach(ctx)
	}
	response, err := s.node.DescribeCaller(ctx, &wire.DescribeCallerRequest{})
	if err != nil {
		return wire.AsError(err)
	}
	return auth.Caller{User: response.GetUser()}.AuthorizeMetrics()
}
