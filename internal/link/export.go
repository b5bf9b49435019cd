package link

import (
	"context"
	"errors"
	"io"

	"github.com/lanemq/lanemq/internal/wire"
)

// Export copies an export from any node to w, in one attempt.
func Export(ctx context.Context, p *Pool, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := p.Entry(ctx)
	if err != nil {
		return err
	}
	stream, err := wire.NewExportServiceClient(conn).Export(ctx, &wire.ExportRequest{})
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := w.Write(response.GetData()); err != nil {
			return err
		}
	}
}
