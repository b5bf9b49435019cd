package store

import (
	"context"

	"github.com/lanemq/lanemq/broker/internal/catalog"
)

// Snapshot is a store at one instant, as a crash would have left it. It is not
// safe for concurrent use, and must be closed before its store.
//
// Batches and Chunks return a page, which ends once it has maxBytes or sooner,
// and is empty only if there is no more.
type Snapshot interface {
	// Entries returns the catalog, deleted entries too, in version order.
	Entries(ctx context.Context) ([]catalog.Entry, error)
	// Batches returns those at or after from, in order.
	Batches(ctx context.Context, partition uint64, from Position, maxBytes int) ([]Batch, error)
	// Chunks returns those whose key is from or later, in order.
	Chunks(ctx context.Context, partition uint64, from string, maxBytes int) ([]Chunk, error)
	Close() error
}
