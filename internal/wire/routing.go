package wire

import (
	"context"
	"hash/crc32"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/metadata"
)

// MaxPartitions bounds a topic's partitions.
const MaxPartitions = 256

// WatchInterval is how often a client asks a cluster which nodes it has.
const WatchInterval = 500 * time.Millisecond

const nodeHeader = "lanemq-node"

// Routing is how a topic's messages find their partitions. It can never change.
type Routing struct {
	Partitions int
	// Spread routes by key and sub-key together.
	Spread bool
}

// Anywhere is the partition of a message that may go to any.
const Anywhere = -1

// Route returns a message's partition, or Anywhere.
func (r Routing) Route(v *View) (int, *Error) {
	switch {
	case len(v.Key) == 0 && len(v.DedupID) == 0:
		return Anywhere, nil
	case len(v.Key) == 0:
		// So that one primary sees every copy.
		return PartitionOf(v.DedupID, r.Partitions), nil
	case !r.Spread:
		return PartitionOf(v.Key, r.Partitions), nil
	case v.Retain:
		return 0, Errorf(Code_CODE_INVALID, "the topic is spread, so a key has no last message to retain")
	case len(v.SubKey) == 0:
		return 0, Errorf(Code_CODE_INVALID, "the topic is spread, so it has no barriers: the message with key %.64q needs a sub-key", v.Key)
	}
	return PartitionOf(slices.Concat(v.Key, []byte{0}, v.SubKey), r.Partitions), nil
}

// PartitionOf is the partition that a key belongs in, unless its topic is spread.
func PartitionOf(key []byte, partitions int) int {
	if partitions <= 1 {
		return 0
	}
	return int(crc32.ChecksumIEEE(key) % uint32(partitions))
}

// ForNode marks the calls made with ctx as meant for one node, which will not
// forward them. So a stale route fails at once, and no call goes in circles.
func ForNode(ctx context.Context, node uuid.UUID) context.Context {
	return metadata.AppendToOutgoingContext(ctx, nodeHeader, node.String())
}

// MeantFor returns the node that the caller named with ForNode, if any.
func MeantFor(ctx context.Context) (node string, ok bool) {
	if values := metadata.ValueFromIncomingContext(ctx, nodeHeader); len(values) > 0 {
		return values[0], true
	}
	return "", false
}
