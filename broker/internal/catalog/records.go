package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	topicPrefix = "topic/"
	nodePrefix  = "node/"
)

// Topic is a topic's entry. One that the catalog has returned must not be changed.
type Topic struct {
	Name    string `json:"-"` // in full
	Version uint64 `json:"-"`
	// Partitions, by index, is empty unless the topic exists.
	Partitions []Placement `json:"partitions,omitempty"`
	Spread     bool        `json:"spread,omitempty"`
	Settings   Settings    `json:"settings,omitzero"`
	// Deleting is set while someone checks that no half is undecided. The topic
	// takes no request from a producer meanwhile.
	Deleting uuid.UUID `json:"deleting,omitzero"`
	// Garbage has the partitions of deleted topics of this name, until their
	// data is gone too.
	Garbage []Placement `json:"garbage,omitempty"`
}

// Placement says where a partition is.
type Placement struct {
	// ID is its name in the store. It is random, so that a topic that is made
	// again can never meet an earlier one's data.
	ID    uint64    `json:"id"`
	Store uuid.UUID `json:"store"`
	// Owner is the only node that may be its primary. Only the owner changes
	// that, unless it is gone. Next is where the leader wants it to go.
	Owner uuid.UUID `json:"owner,omitzero"`
	Next  uuid.UUID `json:"next,omitzero"`
}

// Destination is the owner once any move is done.
func (p Placement) Destination() uuid.UUID { return cmp.Or(p.Next, p.Owner) }

// Exists is false for a topic that was never made or has been deleted.
func (t Topic) Exists() bool { return len(t.Partitions) > 0 }

// ID tells the topic from earlier and later ones of its name. It is 0 unless it exists.
func (t Topic) ID() uint64 {
	if !t.Exists() {
		return 0
	}
	return t.Partitions[0].ID
}

// Clone returns a copy that may be changed.
func (t Topic) Clone() Topic {
	t.Partitions, t.Garbage = slices.Clone(t.Partitions), slices.Clone(t.Garbage)
	return t
}

// Partition describes one of the topic's partitions to its primary.
func (t Topic) Partition(index int) Partition {
	return Partition{ID: t.Partitions[index].ID, Topic: t.Name, Index: index, Routing: t.Routing()}
}

// Routing is how its messages find their partitions.
func (t Topic) Routing() wire.Routing {
	return wire.Routing{Partitions: len(t.Partitions), Spread: t.Spread}
}

// Entry is the swap that stores t over the version that it was read at.
func (t Topic) Entry() Entry {
	e := Entry{Key: topicPrefix + t.Name, Version: t.Version}
	if len(t.Partitions)+len(t.Garbage) > 0 {
		e.Value = encode(t)
	}
	return e
}

// Partition is one of a topic's partitions.
type Partition struct {
	ID      uint64
	Topic   string // the full name
	Index   int
	Routing wire.Routing
}

// String names the partition in errors and logs.
func (p Partition) String() string {
	return fmt.Sprintf("partition %d of topic %s", p.Index, wire.ShortTopic(p.Topic))
}

// Node is a node's entry, and its lease: to renew is to write it again.
type Node struct {
	// ID is a UUIDv7, new for each lease, so that one which has ended stays ended.
	ID      uuid.UUID     `json:"-"`
	Version uint64        `json:"-"`
	Addr    string        `json:"addr"`
	Lease   time.Duration `json:"lease_ns"`
	// Stores are those that it can reach.
	Stores []uuid.UUID `json:"stores"`
	// Draining means that it is giving its partitions away.
	Draining bool `json:"draining,omitempty"`
	// Usage is its part of each quota that nodes share, by the name of the domain or topic.
	Usage map[string]Usage `json:"usage,omitempty"`
}

// Usage is an amount of unconfirmed messages.
type Usage struct {
	Messages int64 `json:"messages"`
	Bytes    int64 `json:"bytes"`
}

// Entry is the swap that renews n's lease.
func (n Node) Entry() Entry {
	return Entry{Key: nodePrefix + n.ID.String(), Version: n.Version, Value: encode(n)}
}

// End is the swap that ends n's lease, unless it has been renewed.
func (n Node) End() Entry { return Entry{Key: nodePrefix + n.ID.String(), Version: n.Version} }
