package cluster

import (
	"context"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/wire"
)

// Location says who serves a partition: a primary on this node, or else another node.
type Location struct {
	Primary *primary.Primary
	Node    catalog.Node
}

// Locate finds a partition's primary by a fresh view of the catalog.
func (c *Cluster) Locate(ctx context.Context, target *wire.Partition) (Location, error) {
	name, refusal := wire.FullTopic(target.GetTopic())
	if refusal != nil {
		return Location{}, refusal
	}
	id, index := target.GetTopicId(), int(target.GetIndex())
	t, err := c.Topic(ctx, name, id == 0)
	switch {
	case id != 0 && id != t.ID() && (err == nil || wire.AsError(err).GetCode() == wire.Code_CODE_NOT_FOUND):
		return Location{}, errDeleted(name)
	case err != nil:
		return Location{}, err
	case index >= len(t.Partitions):
		return Location{}, wire.Errorf(wire.Code_CODE_NOT_FOUND, "topic %s has no partition %d", wire.ShortTopic(name), index)
	}
	placement := t.Partitions[index]
	if c.owns(placement) {
		p, err := c.primaries.Primary(ctx, t.Partition(index))
		return Location{Primary: p}, err
	}
	if node, ok := c.catalog.Node(placement.Owner); ok {
		return Location{Node: node}, nil
	}
	return Location{}, wire.Unavailablef("%s has no primary at the moment; no node that has its store has taken it", t.Partition(index))
}
