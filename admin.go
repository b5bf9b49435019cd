package lanemq

import (
	"context"
	"errors"
	"fmt"
	"time"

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
) (response *Response, err error) {
	err = c.untilAnswered(ctx, c.timeout, func(ctx context.Context) (err error) {
		response, err = link.Call(ctx, c.pool, request, method)
		return err
	})
	return response, err
}

// untilAnswered repeats try until some node answers, or the timeout has passed.
func (c *Client) untilAnswered(ctx context.Context, timeout time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var cause error
	for failures := 1; ; failures++ {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if c.pool.Closed() {
			return ErrClosed
		}
		if err = fromRPC(err); !errors.Is(err, ErrUnavailable) {
			return err
		}
		// A try that the deadline cut short says less than the one before.
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		if !link.WaitToRedial(ctx, failures) {
			return fmt.Errorf("%w (%w)", cause, ctx.Err())
		}
	}
}
