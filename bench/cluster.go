package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lanemq/lanemq"
)

const (
	clusterNodes      = 3
	clusterPartitions = 6
)

// cluster is three node processes at default settings, with one topic.
type cluster struct {
	db     *database
	nodes  []*brokerProcess // nil where one is down
	client *lanemq.Client
}

func startCluster(ctx context.Context, db *database) (_ *cluster, err error) {
	c := &cluster{db: db}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.close())
		}
	}()
	for range clusterNodes {
		node, err := startBroker(clusterNode, db.site, "")
		if err != nil {
			return nil, err
		}
		c.nodes = append(c.nodes, node)
	}
	if c.client, err = lanemq.NewClient(lanemq.Config{Addrs: c.addrs()}); err != nil {
		return nil, err
	}
	if err := c.client.Admin().CreateTopic(ctx, laneMQTopic, lanemq.TopicConfig{Partitions: clusterPartitions}); err != nil {
		return nil, err
	}
	_, err = c.awaitSpread(ctx)
	return c, err
}

func (c *cluster) addrs() (addrs []string) {
	for _, node := range c.nodes {
		addrs = append(addrs, node.addr)
	}
	return addrs
}

// awaitSpread waits until each node has its share, and returns the leader's index.
func (c *cluster) awaitSpread(ctx context.Context) (leader int, err error) {
	var status lanemq.ClusterStatus
	spread := until(ctx, patience, func() bool {
		status, err = c.client.Admin().Cluster(ctx)
		sharing := 0
		for _, node := range status.Nodes {
			if node.Partitions == clusterPartitions/clusterNodes {
				sharing++
			}
			if node.Leader {
				leader = slices.Index(c.addrs(), node.Addr)
			}
		}
		return sharing == clusterNodes
	})
	if !spread {
		return 0, errors.Join(fmt.Errorf("the partitions are not spread: %+v", status.Nodes), err)
	}
	return leader, nil
}

// restartEach takes down a follower, the leader, and whoever is left. It calls
// settle while each is down, and again once it has its share back.
func (c *cluster) restartEach(ctx context.Context, takeDown func(*brokerProcess) error, settle func() error) error {
	leader, err := c.awaitSpread(ctx)
	if err != nil {
		return err
	}
	for _, i := range []int{(leader + 1) % clusterNodes, leader, (leader + 2) % clusterNodes} {
		node := c.nodes[i]
		c.nodes[i] = nil
		if err := errors.Join(takeDown(node), settle()); err != nil {
			return err
		}
		at := c.db.site
		at.Listen = node.addr
		if c.nodes[i], err = startBroker(clusterNode, at, ""); err != nil {
			return err
		}
		if _, err := c.awaitSpread(ctx); err != nil {
			return err
		}
		if err := settle(); err != nil {
			return err
		}
	}
	return nil
}

// largestMiB is the resident memory of the node that has the most.
func (c *cluster) largestMiB() (largest float64, err error) {
	for _, node := range c.nodes {
		mib, err := residentMiB(node.cmd.Process.Pid)
		if err != nil {
			return 0, err
		}
		largest = max(largest, mib)
	}
	return largest, nil
}

func (c *cluster) close() (err error) {
	if c.client != nil {
		err = c.client.Close()
	}
	for _, node := range c.nodes {
		if node != nil {
			err = errors.Join(err, node.stop())
		}
	}
	return err
}
