package lanemq

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"google.golang.org/grpc"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// Admin tells what the broker holds, and manages its domains, topics, groups,
// routes and users. It is safe for concurrent use.
type Admin struct {
	client *Client
}

// Admin returns a handle that calls as the client's user, and needs no closing.
func (c *Client) Admin() *Admin { return &Admin{client: c} }

// toID is zero for an ID that is absent.
func toID(b []byte) (id uuid.UUID) {
	copy(id[:], b)
	return id
}

// ask repeats a request until some node answers, within the client's timeout.
func ask[Request, Response any](ctx context.Context, c *Client, request *Request,
	method func(wire.AdminServiceClient, context.Context, *Request, ...grpc.CallOption) (*Response, error),
) (*Response, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var cause error
	for failures := 1; ; failures++ {
		response, err := link.Call(ctx, c.pool, request, method)
		if err == nil {
			return response, nil
		}
		if c.pool.Closed() {
			return nil, ErrClosed
		}
		if err = fromRPC(err); !errors.Is(err, ErrUnavailable) {
			return nil, err
		}
		// A try that the deadline cut short says less than the one before.
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		if !link.WaitToRedial(ctx, failures) {
			return nil, fmt.Errorf("%w (%w)", cause, ctx.Err())
		}
	}
}
