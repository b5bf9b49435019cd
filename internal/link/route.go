package link

import (
	"bytes"
	"context"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// directTimeout is how long a primary gets to answer, before a stream goes
	// by way of the entry instead. It is then not tried again for shunTime.
	directTimeout = 200 * time.Millisecond
	shunTime      = 5 * time.Second
)

// Route returns where to open a stream to a partition, and the context to open
// it with: the primary itself if it can be reached, or else a node that forwards.
func (p *Pool) Route(ctx context.Context, target *wire.Partition) (context.Context, grpc.ClientConnInterface, error) {
	request := &wire.LocateTopicRequest{Topic: target.GetTopic(), Create: target.GetTopicId() == 0}
	located, err := Call(ctx, p, request, wire.AdminServiceClient.LocateTopic)
	// If the topic is gone, the entry will say so in the stream's terms.
	if err != nil && wire.AsError(err).GetCode() != wire.Code_CODE_NOT_FOUND {
		return nil, nil, err
	}
	if partitions := located.GetTopic().GetPartitions(); int(target.GetIndex()) < len(partitions) {
		if node := findNode(located.GetBroker(), partitions[target.GetIndex()].GetNode()); node != nil {
			if c := p.direct(ctx, node); c != nil {
				return wire.ForNode(ctx, uuid.UUID(node.GetId())), p.signed(c), nil
			}
		}
	}
	entry, err := p.findEntry(ctx)
	if err != nil {
		return nil, nil, err
	}
	return ctx, p.signed(entry), nil
}

// direct returns a connection on which the node has just answered, or nil.
func (p *Pool) direct(ctx context.Context, node *wire.Node) *conn {
	p.mu.Lock()
	addr, entry := node.GetAddr(), p.entry
	isEntry := entry != nil && bytes.Equal(entry.node, node.GetId())
	shunned := p.conns[addr] != nil && time.Now().Before(p.conns[addr].shunUntil)
	p.mu.Unlock()
	switch {
	case len(node.GetId()) != len(uuid.Nil):
		return nil
	case isEntry:
		return entry
	case shunned:
		return nil
	}
	start := time.Now()
	c, broker, err := p.probe(ctx, addr, directTimeout)
	if err == nil && bytes.Equal(broker.GetNode(), node.GetId()) {
		return c
	}
	// A quick failure costs nothing to repeat.
	if c != nil && time.Since(start) >= directTimeout {
		p.mu.Lock()
		defer p.mu.Unlock()
		c.shunUntil = time.Now().Add(shunTime)
	}
	return nil
}
