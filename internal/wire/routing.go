package wire

import (
	"context"
	"hash/crc32"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/metadata"
)

// MaxPartitions bounds a topic's partitions.
const MaxPartitions = 256

// WatchInterval is how often a client asks a cluster which nodes it has.
const WatchInterval = 500 * time.Millisecond

const nodeHeader = "lanemq-node"

// PartitionOf is the partition that a key belongs in. It can never change.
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
