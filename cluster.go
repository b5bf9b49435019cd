package lanemq

import (
	"context"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

// ClusterStatus describes a cluster, or a single node as a cluster of one.
type ClusterStatus struct {
	ID    uuid.UUID
	Nodes []NodeStatus
	// Stores starts with the one that holds the catalog.
	Stores []StoreStatus
}

// NodeStatus describes a node that has a lease.
type NodeStatus struct {
	// ID is new each time that the node joins.
	ID uuid.UUID
	// Addr is the address that it advertises.
	Addr string
	// Leader is the node that places partitions. A draining one is giving its own away.
	Leader, Draining bool
	Partitions       int
}

// StoreStatus describes a store as the answering node sees it.
type StoreStatus struct {
	// ID is zero if the node has never reached the store.
	ID uuid.UUID
	// Name is its hosts and database, or its folder. It is empty if the node was not given it.
	Name       string
	Partitions int
	// Copies is how many servers have a message on disk when it is acked.
	Copies int
	// Problem, if not empty, is why the store cannot be used. Copies is then 0.
	Problem string
}

// Cluster describes the nodes and stores.
func (a *Admin) Cluster(ctx context.Context) (ClusterStatus, error) {
	response, err := ask(ctx, a.client, &wire.DescribeClusterRequest{}, wire.AdminServiceClient.DescribeCluster)
	status := ClusterStatus{ID: toID(response.GetId())}
	for _, n := range response.GetNodes() {
		status.Nodes = append(status.Nodes, NodeStatus{
			ID: toID(n.GetNode().GetId()), Addr: n.GetNode().GetAddr(),
			Leader: n.GetLeader(), Draining: n.GetDraining(), Partitions: int(n.GetPartitions()),
		})
	}
	for _, s := range response.GetStores() {
		status.Stores = append(status.Stores, StoreStatus{
			ID: toID(s.GetId()), Name: s.GetName(), Partitions: int(s.GetPartitions()), Copies: int(s.GetCopies()), Problem: s.GetProblem(),
		})
	}
	return status, err
}

// BrokerID asks for the ID that the broker was given when its first store was
// made. It tells one broker from another that has taken its address.
func (a *Admin) BrokerID(ctx context.Context) (uuid.UUID, error) {
	response, err := ask(ctx, a.client, &wire.DescribeBrokerRequest{}, wire.AdminServiceClient.DescribeBroker)
	return toID(response.GetId()), err
}
