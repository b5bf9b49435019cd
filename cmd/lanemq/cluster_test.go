package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func TestStatusOfATroubledCluster(t *testing.T) {
	a, b, first, second := uuid.UUID{12: 0xa}, uuid.UUID{12: 0xb}, uuid.UUID{12: 1}, uuid.UUID{12: 2}
	status := lanemq.ClusterStatus{
		ID: first,
		Nodes: []lanemq.NodeStatus{
			{ID: a, Addr: "a:7450", Leader: true, Partitions: 1},
			{ID: b, Addr: "b\x1b[2J:7450", Draining: true},
		},
		Stores: []lanemq.StoreStatus{
			{ID: first, Name: "db1,db2/lanemq", Partitions: 1, Copies: 2},
			{ID: second, Partitions: 1, Problem: "no\n\tanswer\a\u202e"},
		},
	}
	topics := []lanemq.TopicInfo{{Name: "orders", Partitions: []lanemq.PartitionInfo{{Node: a, Store: first}, {Store: second}}}}
	var shown strings.Builder
	require.NoError(t, printCluster(&shown, status))
	require.NoError(t, printPartitions(&shown, status, topics, false))
	require.Equal(t, `Cluster 00000000-0000-0000-0000-000001000000

NODE      ADDRESS        PARTITIONS  STATE
0a000000  a:7450         1           up, leader
0b000000  b\x1b[2J:7450  0           draining

STORE     NAME            PARTITIONS  COPIES  STATE
01000000  db1,db2/lanemq  1           2       up, catalog
02000000  -               1           -       down: no answer\a\u202e

2 partitions, 1 without a primary

TOPIC   PARTITION  PRIMARY  STORE
orders  1          none     02000000
`, shown.String())
}

func TestStatusListsOnlySoManyPartitionsUnasked(t *testing.T) {
	topics := []lanemq.TopicInfo{{Name: "orders", Partitions: make([]lanemq.PartitionInfo, 50)}}
	for all, want := range map[bool]int{false: maxUnowned, true: 50} {
		var shown strings.Builder
		require.NoError(t, printPartitions(&shown, lanemq.ClusterStatus{}, topics, all))
		require.Contains(t, shown.String(), "50 partitions, 50 without a primary")
		require.Equal(t, want, strings.Count(shown.String(), "none"))
	}
}

func TestASingleNodeIsAClusterOfOne(t *testing.T) {
	addr := brokertest.Start(t, broker.Config{}).Addr()
	execute(t, "", "topic", "create", "t", "--partitions", "2", "--addr", addr).succeeds(t)
	shown := execute(t, "", "cluster", "status", "--addr", addr).succeeds(t)
	require.Regexp(t, addr+` +2 +up`, shown)
	require.True(t, strings.HasSuffix(shown, "\n2 partitions, 0 without a primary\n"), shown)
}

func TestAnErrorIsInert(t *testing.T) {
	require.Equal(t, `lanemq: Éire \x1b]0;title\a`, errorLine(errors.New("Éire\n\x1b]0;title\a")))
}
