//go:build unix

package integration

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
)

const (
	topicPartitions = 6
	// lookTimeout is how long one look at the cluster may hang on a frozen node.
	lookTimeout = 5 * time.Second
)

// quickChecks keeps a lost commit from holding its lane up for long.
var quickChecks = []string{"--check-after", "200ms", "--max-check-interval", "1s"}

// trio is a cluster of three processes.
type trio struct {
	t     *testing.T
	nodes []*server
	// admin has every address, unlike the clients under test.
	admin *lanemq.Admin
}

func serveTrio(t *testing.T, store string, flags ...string) *trio {
	t.Helper()
	return serveTrioOn(t, [3]string{store, store, store}, flags...)
}

// serveTrioOn gives each node a URL of its own for the one database.
func serveTrioOn(t *testing.T, stores [3]string, flags ...string) *trio {
	t.Helper()
	c := &trio{t: t}
	var addrs []string
	for _, store := range stores {
		s := &server{process: &process{t: t}, addr: brokertest.FreeAddr(t), flags: append([]string{"--store", store}, flags...)}
		s.restart()
		c.nodes, addrs = append(c.nodes, s), append(addrs, s.addr)
	}
	c.admin = brokertest.NewClient(t, lanemq.Config{Addrs: addrs, Timeout: patience}).Admin()
	return c
}

// layout is one look at the cluster.
type layout struct {
	leader *server
	ids    map[*server]uuid.UUID
	// primaries is by topic and partition, with nil where there is none.
	primaries map[string][]*server
}

func (c *trio) look() (layout, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), lookTimeout)
	defer cancel()
	l := layout{ids: map[*server]uuid.UUID{}, primaries: map[string][]*server{}}
	status, err := c.admin.Cluster(ctx)
	if err != nil {
		return l, err
	}
	byID := map[uuid.UUID]*server{}
	for _, node := range status.Nodes {
		i := slices.IndexFunc(c.nodes, func(s *server) bool { return s.addr == node.Addr })
		require.GreaterOrEqual(c.t, i, 0, "no node listens on %s", node.Addr)
		byID[node.ID], l.ids[c.nodes[i]] = c.nodes[i], node.ID
		if node.Leader {
			l.leader = c.nodes[i]
		}
	}
	topics, err := c.admin.Topics(ctx)
	for _, info := range topics {
		for _, partition := range info.Partitions {
			l.primaries[info.Name] = append(l.primaries[info.Name], byID[partition.Node])
		}
	}
	return l, err
}

// await returns the first layout that meets the condition.
func (c *trio) await(what string, condition func(layout) bool) (l layout) {
	c.t.Helper()
	eventually(c.t, what, func() bool {
		var err error
		if l, err = c.look(); err != nil {
			require.ErrorIs(c.t, err, lanemq.ErrUnavailable)
		}
		return err == nil && condition(l)
	})
	return l
}

func (l layout) share(s *server) (n int) {
	for _, primary := range l.primaries[topic] {
		if primary == s {
			n++
		}
	}
	return n
}

// awaitSpread waits until there is a leader and each node has its share of the topic.
func (c *trio) awaitSpread() layout {
	c.t.Helper()
	return c.await("the partitions are spread evenly", func(l layout) bool {
		return l.leader != nil && !slices.ContainsFunc(c.nodes, func(s *server) bool { return l.share(s) != topicPartitions/len(c.nodes) })
	})
}

// awaitTakeover waits until the others have ended a node's lease and have every partition.
func (c *trio) awaitTakeover(from *server) {
	c.t.Helper()
	c.await("the others have taken over", func(l layout) bool {
		return l.ids[from] == uuid.Nil && l.leader != nil && l.share(nil) == 0
	})
}

// inTurn calls disturb for a follower, then the leader, then whoever is left.
// Each has its share of the partitions at the time.
func (c *trio) inTurn(disturb func(*server)) {
	c.t.Helper()
	left := slices.Clone(c.nodes)
	for turn := 0; len(left) > 0; turn++ {
		next, leader := left[0], c.awaitSpread().leader
		switch {
		case turn == 0 && next == leader:
			next = left[1]
		case turn == 1:
			next = leader
		}
		disturb(next)
		left = slices.DeleteFunc(left, func(s *server) bool { return s == next })
	}
	c.awaitSpread()
}

func (s *server) awaitReadyz(code int) {
	s.t.Helper()
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	eventually(s.t, "/readyz says "+http.StatusText(code), func() bool {
		response, err := client.Get("http://" + s.http + "/readyz")
		require.NoError(s.t, err)
		require.NoError(s.t, response.Body.Close())
		return response.StatusCode == code
	})
}
