package cluster

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m, 1000, 1) }

var firstStore, secondStore = uuid.UUID{0: 0xf1}, uuid.UUID{0: 0xf2}

func nodeID(n int) uuid.UUID { return uuid.UUID{15: byte(n)} }

// liveNodes are numbered from 1. Any higher one is gone.
func liveNodes(count int) (nodes []catalog.Node, gone func(uuid.UUID) bool) {
	for n := range count {
		nodes = append(nodes, catalog.Node{ID: nodeID(n + 1), Stores: []uuid.UUID{firstStore}})
	}
	return nodes, func(id uuid.UUID) bool { return int(id[15]) > count }
}

func topicAt(name string, owners ...int) catalog.Topic {
	t := catalog.Topic{Name: name}
	for _, owner := range owners {
		t.Partitions = append(t.Partitions, catalog.Placement{Store: firstStore, Owner: nodeID(owner)})
	}
	return t
}

func planned(nodes []catalog.Node, gone func(uuid.UUID) bool, topics []catalog.Topic) []catalog.Topic {
	after := slices.Clone(topics)
	for _, changed := range newPlanner(nodes, gone, topics).plan(topics) {
		after[slices.IndexFunc(topics, func(t catalog.Topic) bool { return t.Name == changed.Name })] = changed
	}
	return after
}

func TestAPlanIsEvenAndMovesAsFewAsItCan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes, gone := liveNodes(rapid.IntRange(1, 5).Draw(t, "nodes"))
		var topics []catalog.Topic
		had, total := map[uuid.UUID]int{}, 0
		for i := range rapid.IntRange(1, 6).Draw(t, "topics") {
			topics = append(topics, topicAt(fmt.Sprint(i), rapid.SliceOfN(rapid.IntRange(0, 6), 1, 8).Draw(t, "owners")...))
			for _, p := range topics[i].Partitions {
				if total++; p.Owner != uuid.Nil && !gone(p.Owner) {
					had[p.Owner]++
				}
			}
		}

		after := planned(nodes, gone, topics)
		has, moves := map[uuid.UUID]int{}, 0
		for i, topic := range after {
			for index, p := range topic.Partitions {
				require.False(t, p.Owner == uuid.Nil || gone(p.Owner) || gone(p.Next))
				has[p.Destination()]++
				if old := topics[i].Partitions[index].Owner; had[old] > 0 {
					require.Equal(t, old, p.Owner, "only an owner gives its partition up")
					moves += min(int(p.Next[15]), 1)
				}
			}
		}
		for _, node := range nodes {
			require.InDelta(t, float64(total)/float64(len(nodes)), has[node.ID], 0.99)
		}
		// The fullest nodes keep the odd partitions, and each sheds what is over its share.
		fewest := 0
		for rank, count := range slices.Backward(slices.Sorted(maps.Values(had))) {
			share := total / len(nodes)
			if len(had)-1-rank < total%len(nodes) {
				share++
			}
			fewest += max(count-share, 0)
		}
		require.Equal(t, fewest, moves)
		require.Empty(t, newPlanner(nodes, gone, after).plan(after), "a second plan changes nothing")
	})
}

func TestANewNodeTakesFromEachTopic(t *testing.T) {
	nodes, gone := liveNodes(2)
	for _, topic := range planned(nodes, gone, []catalog.Topic{topicAt("a", 1, 1), topicAt("b", 1, 1)}) {
		assert.Equal(t, 1, shareOf(topic, nodeID(2)))
	}
}

func TestAPartitionGoesOnlyToANodeThatHasItsStoreAndIsNotDraining(t *testing.T) {
	nodes, gone := liveNodes(3)
	nodes[1].Stores = []uuid.UUID{firstStore, secondStore}
	nodes[2].Stores, nodes[2].Draining = nodes[1].Stores, true
	topic := topicAt("a", 9, 9, 9, 9)
	for index := range 3 {
		topic.Partitions[index].Store = secondStore
	}
	after := planned(nodes, gone, []catalog.Topic{topic})[0]
	assert.Equal(t, []int{1, 3, 0}, []int{shareOf(after, nodeID(1)), shareOf(after, nodeID(2)), shareOf(after, nodeID(3))})

	after = planned(nodes[:1], gone, []catalog.Topic{topic})[0]
	assert.Equal(t, 3, shareOf(after, uuid.Nil), "they wait for a node that can take them")
}

func TestAnOwnerThatHasLostAStoreIsAskedToHandItsPartitionsOver(t *testing.T) {
	nodes, gone := liveNodes(2)
	topic := topicAt("a", 1)
	topic.Partitions[0].Store = secondStore
	assert.Equal(t, topic, planned(nodes, gone, []catalog.Topic{topic})[0], "not while nobody else has it")
	nodes[1].Stores = []uuid.UUID{firstStore, secondStore}
	assert.Equal(t, catalog.Placement{Store: secondStore, Owner: nodeID(1), Next: nodeID(2)}, planned(nodes, gone, []catalog.Topic{topic})[0].Partitions[0])
}

func TestALeaseRunsOutALeaseAfterItsRenewalWasSeen(t *testing.T) {
	const lease = 10 * time.Second
	node := catalog.Node{ID: nodeID(1), Version: 1, Lease: lease}
	var w watch
	now := time.Now()
	// firstExpiry looks every second, and says after how long the node expired.
	firstExpiry := func(looks int) time.Duration {
		for i := range looks {
			if now = now.Add(time.Second); len(w.expired([]catalog.Node{node}, now)) > 0 {
				return time.Duration(i) * time.Second
			}
		}
		return -1
	}
	assert.Negative(t, firstExpiry(10))
	node.Version++
	assert.Equal(t, lease, firstExpiry(20), "a renewal starts the count again")
}
