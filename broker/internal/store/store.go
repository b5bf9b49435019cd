// Package store is what a node needs from a database. Package storetest holds
// every implementation to it.
package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lanemq/lanemq/broker/internal/catalog"
)

var (
	// ErrConflict means that a claim found another epoch, and changed nothing.
	ErrConflict = errors.New("claimed by someone else")
	// ErrCorrupt means that the database's own checks have failed.
	ErrCorrupt = errors.New("the store is corrupt")
	// ErrUnreachable means that opening the store may succeed later, as it is.
	ErrUnreachable = errors.New("the store cannot be reached")
)

// Store keeps journals, checkpoints and the catalog. It is safe for concurrent
// use. A change is durable when its call returns, unless it is [Write.Eventual].
// After any other error than ErrConflict it may or may not have happened.
// Every call ends by itself, within seconds, if the database does not answer.
type Store interface {
	// Epoch returns a partition's epoch, which is 0 until its first claim.
	Epoch(ctx context.Context, partition uint64) (uint64, error)
	// Claim raises a partition's epoch from the given one to the next. Once it
	// has returned, a write of an earlier epoch is either visible or never will be.
	Claim(ctx context.Context, partition, from uint64) error
	// Write applies, in one transaction, each write whose epoch is its
	// partition's present one, and reports which others were fenced. No two
	// may be for the same partition.
	Write(ctx context.Context, writes []Write) (fenced []bool, err error)
	// ReadBatches returns a partition's batches at or after from, in order,
	// until it has at least maxBytes, which must be positive.
	ReadBatches(ctx context.Context, partition uint64, from Position, maxBytes int) ([][]byte, error)
	// ReadChunks returns a partition's chunks whose key has the prefix, in key order.
	ReadChunks(ctx context.Context, partition uint64, prefix string) ([]Chunk, error)

	// Drop deletes all of a partition's data. No later claim or write of it
	// succeeds, whatever its epoch. It may be repeated, and it may take several
	// transactions, so after an error it must be.
	Drop(ctx context.Context, partition uint64) error

	catalog.Store

	// History is a number that changes with the entry at [catalog.HistoryKey], and
	// whenever the store can tell by itself that it was restored. Restarts and
	// failovers leave it as it is.
	History(ctx context.Context) (uint64, error)
	// Snapshot holds the store's present state, while writes go on.
	Snapshot(ctx context.Context) (Snapshot, error)

	// Now reads the store's clock.
	Now(ctx context.Context) (time.Time, error)
	// Copies is how many servers, as things stand, have a change on disk by the
	// time that its call returns.
	Copies(ctx context.Context) (int, error)

	// Close may be called only when no other call is running.
	Close() error
}

// Disk is a store that can tell how much room it has.
type Disk interface {
	// FreeBytes is quick. It is the largest number if the file system does not say.
	FreeBytes() uint64
}

// Position orders a partition's batches. Both parts rise along the journal, so
// one key serves to replay from a batch and to find a message: the batch with
// offset n is the first at or after {NextOffset: n + 1}.
type Position struct {
	// NextOffset is the offset after the batch's last message.
	NextOffset uint64
	Sequence   uint64
}

// Write is one partition's part of a transaction.
type Write struct {
	Partition, Epoch uint64
	Batches          []Batch
	// Chunks changes the checkpoint.
	Chunks []Chunk
	// Deletes removes batches, and is applied last.
	Deletes []Range
	// Eventual lets a transaction that has no other kind of write return before it
	// is durable. A crash may then lose it, whole, with all later ones. A store that
	// outlives such a crash fences the partition's writes and fails its reads until
	// the next Claim, so that nobody builds on what is gone.
	Eventual bool
}

// Batch is a journal's batch, which the store does not look into.
type Batch struct {
	Position Position
	Data     []byte
}

// Chunk is a piece of a checkpoint. Its key may hold any bytes. In a write,
// nil data deletes it.
type Chunk struct {
	Key  string
	Data []byte
}

// Range is the positions from From up to, and not including, To.
type Range struct {
	From, To Position
}

// Bytes is roughly how much a write adds.
func (w *Write) Bytes() int {
	n := 0
	for _, batch := range w.Batches {
		n += len(batch.Data)
	}
	for _, chunk := range w.Chunks {
		n += len(chunk.Key) + len(chunk.Data)
	}
	return n
}

// AllEventual reports whether a transaction may return before it is durable.
func AllEventual(writes []Write) bool {
	return !slices.ContainsFunc(writes, func(w Write) bool { return !w.Eventual })
}
