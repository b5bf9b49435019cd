package cluster

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/wire"
)

// statusTimeout is how long a store gets to say how it is.
const statusTimeout = time.Second

// Describe tells a client which broker this is, and which nodes it can talk to.
func (c *Cluster) Describe() *wire.DescribeBrokerResponse {
	response := &wire.DescribeBrokerResponse{Id: c.id[:]}
	if self := c.Self(); self != uuid.Nil {
		response.Node = self[:]
	}
	for _, node := range c.catalog.Nodes() {
		response.Nodes = append(response.Nodes, &wire.Node{Id: node.ID[:], Addr: node.Addr})
	}
	return response
}

// DescribeTopic tells where a topic's partitions are.
func (c *Cluster) DescribeTopic(t catalog.Topic) *wire.Topic {
	described := &wire.Topic{
		Name: t.Name, Id: t.ID(), Spread: t.Spread, Settings: t.Settings.Settings, Effective: c.catalog.TopicSettings(c.cfg.Defaults, t),
	}
	for _, p := range t.Partitions {
		placement := &wire.Placement{Store: p.Store[:]}
		if c.lease == nil {
			placement.Node = c.id[:]
		} else if _, ok := c.catalog.Node(p.Owner); ok {
			placement.Node = p.Owner[:]
		}
		described.Partitions = append(described.Partitions, placement)
	}
	return described
}

// Status describes the nodes and stores. If the catalog's store is down, that
// shows, and the rest is as it was last seen.
func (c *Cluster) Status(ctx context.Context) *wire.DescribeClusterResponse {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	response := &wire.DescribeClusterResponse{Id: c.id[:]}
	var asking sync.WaitGroup
	for _, a := range c.stores.all() {
		status := &wire.StoreStatus{Name: a.Name}
		response.Stores = append(response.Stores, status)
		asking.Go(func() { a.describe(ctx, status) })
	}
	_ = c.Refresh(ctx)
	asking.Wait()

	byNode, byStore := map[uuid.UUID]uint32{}, map[uuid.UUID]uint32{}
	for _, t := range c.catalog.Topics() {
		for _, p := range t.Partitions {
			byNode[p.Owner]++
			byStore[p.Store]++
		}
	}
	for _, status := range response.GetStores() {
		if id, err := uuid.FromBytes(status.GetId()); err == nil {
			status.Partitions = byStore[id]
			delete(byStore, id)
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(byStore), func(a, b uuid.UUID) int { return bytes.Compare(a[:], b[:]) }) {
		response.Stores = append(response.Stores, &wire.StoreStatus{Id: id[:], Partitions: byStore[id], Problem: "the node that answered has not opened it"})
	}

	nodes := c.catalog.Nodes()
	if c.lease == nil {
		nodes, byNode[c.id] = []catalog.Node{{ID: c.id, Addr: c.addr}}, byNode[uuid.Nil]
	}
	for _, node := range nodes {
		response.Nodes = append(response.Nodes, &wire.NodeStatus{
			Node:   &wire.Node{Id: node.ID[:], Addr: node.Addr},
			Leader: node.ID == leader(nodes), Draining: node.Draining, Partitions: byNode[node.ID],
		})
	}
	return response
}

func (a attached) describe(ctx context.Context, status *wire.StoreStatus) {
	copies, err := 0, a.err
	if a.store != nil {
		status.Id = a.id[:]
		copies, err = a.store.Copies(ctx)
	}
	if err != nil {
		status.Problem = wire.Reason(err.Error())
	} else {
		status.Copies = uint32(copies)
	}
}
