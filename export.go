package lanemq

import (
	"context"
	"fmt"
	"io"

	"github.com/lanemq/lanemq/internal/link"
)

// Export writes all of a running broker's data to w, as it is at one instant, for
// "lanemq import". It takes every right. A cluster with several stores refuses it.
//
// The client's timeout bounds only the wait for a node. An export that is cut
// short is not resumed, and import refuses what it has written.
func (a *Admin) Export(ctx context.Context, w io.Writer) error {
	if _, err := a.BrokerID(ctx); err != nil {
		return err
	}
	out := &watchedWriter{w: w}
	switch err := link.Export(ctx, a.client.pool, out); {
	case err == nil:
		return nil
	case out.err != nil:
		return fmt.Errorf("lanemq: writing the export: %w", out.err)
	case ctx.Err() != nil:
		return ctx.Err()
	case a.client.pool.Closed():
		return ErrClosed
	default:
		return fromRPC(err)
	}
}

// watchedWriter keeps the caller's failure from passing for the broker's.
type watchedWriter struct {
	w   io.Writer
	err error
}

func (w *watchedWriter) Write(data []byte) (n int, _ error) {
	n, w.err = w.w.Write(data)
	return n, w.err
}
