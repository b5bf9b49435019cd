package rpc

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// exportFrameBytes bounds one response.
const exportFrameBytes = 256 << 10

type exportService struct {
	wire.UnimplementedExportServiceServer

	server *Server
	// running allows one export at a time, since each keeps its store from freeing space.
	running sync.Mutex
}

// Export implements [wire.ExportServiceServer].
func (e *exportService) Export(_ *wire.ExportRequest, stream wire.ExportService_ExportServer) error {
	if !e.running.TryLock() {
		return wire.Errorf(wire.Code_CODE_FULL, "the node is running another export")
	}
	defer e.running.Unlock()
	ctx, stop := e.server.streamContext(stream)
	defer stop(nil)
	if err := e.server.node.export(ctx, exportStream{stream}); err != nil {
		return wire.AsError(cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (m *member) export(ctx context.Context, w io.Writer) error { return m.cluster.Export(ctx, w) }

func (p *proxy) export(ctx context.Context, w io.Writer) error { return link.Export(ctx, p.pool, w) }

type exportStream struct {
	stream wire.ExportService_ExportServer
}

func (s exportStream) Write(data []byte) (n int, _ error) {
	for part := range slices.Chunk(data, exportFrameBytes) {
		// gRPC may keep the message, and the caller will reuse data.
		if err := s.stream.Send(&wire.ExportResponse{Data: slices.Clone(part)}); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}
