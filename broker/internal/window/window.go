// Package window is what a node needs from the store that remembers dedup IDs.
// Package windowtest holds every implementation to it.
package window

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
)

// ErrUnreachable means that the store may answer later, with the same settings.
var ErrUnreachable = errors.New("the dedup store cannot be reached")

// Store is an index of the dedup IDs in partitions' journals. It is safe for
// concurrent use, also by several nodes on one partition.
//
// The journal is the truth, so a Store need not be durable. It may fall back
// to any earlier state, the empty one too. What it must never do is return a
// Mark without every entry that the Mark covers, expired ones apart: each call
// acts on a partition's entries and its Mark at one instant.
//
// A call that fails may have taken effect, and may be repeated. Every call ends
// when its context does.
type Store interface {
	// Lookup returns the partition's mark and, for each ID that the store has,
	// in the order of ids, the entry that was added last. It takes from 0 to
	// MaxIDs IDs, which may repeat.
	Lookup(ctx context.Context, p Partition, ids []ID) (Mark, []Entry, error)
	// Add makes an Addition if the partition's mark is a.From, and otherwise
	// changes nothing. It returns the mark that the partition has afterwards.
	Add(ctx context.Context, p Partition, a Addition) (Mark, error)
	// Expire frees entries whose Time is before the given one, and never others.
	// It may keep those that are less than half their window older than that.
	// It leaves the mark as it is, and does not hold up other calls for long.
	Expire(ctx context.Context, p Partition, before int64) error
	// Clear frees all of a partition's entries, and sets its mark to zero.
	Clear(ctx context.Context, p Partition) error
	// Check reports whether the store can be used. An error that does not match
	// ErrUnreachable needs an operator.
	Check(ctx context.Context) error

	// Close may be called only when no other call is running.
	Close() error
}

// MaxIDs bounds the IDs or entries in one call.
const MaxIDs = 16384

// Partition names a partition among all that may share a store.
type Partition struct {
	Broker uuid.UUID
	ID     uint64
}

// ID is a cryptographic digest of a message's key and dedup ID. A store may
// compare only the first 14 bytes.
type ID [16]byte

// Entry says where and when the message with an ID was stored.
type Entry struct {
	ID     ID
	Offset uint64
	// Time is the partition's, in milliseconds since 1970. It has nothing to do
	// with the store's clock.
	Time int64
}

// Mark is the watermark: how many of a journal's entries have been added, and a
// checksum chained over them, which tells one history from another. A store
// only compares marks. That of a partition that it knows nothing of is zero.
type Mark struct {
	Count, Checksum uint64
}

// Addition takes a partition from one mark to a later one.
type Addition struct {
	From, To Mark
	// Entries are in the journal's order, so their times never fall, within an
	// Addition or from one to the next. There are from 0 to MaxIDs. An ID comes
	// again once it has expired, and the later entry then replaces the earlier.
	Entries []Entry
	// Window is for how long they will be wanted, as things stand. It helps a
	// store to group them, and may differ from one Addition to the next.
	Window time.Duration
}
