//go:build faults && linux

package faults

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// The lease is short, so that a short fault outlasts it.
var leaseFlag = flag.Duration("lease", 1500*time.Millisecond, "the lease of nodes, relays and consumers")

const topic = "orders"

// links are proxies that a fault hits together.
type links []*proxy.Proxy

func (l links) addrs() (addrs []string) {
	for _, p := range l {
		addrs = append(addrs, p.Addr())
	}
	return addrs
}

func (l links) each(do func(*proxy.Proxy)) {
	for _, p := range l {
		do(p)
	}
}

// node is a container that runs lanemq serve.
type node struct {
	*box
	addr, httpAddr string
	// front has the address that it advertises, which nodes and relays use.
	front            *proxy.Proxy
	toStore, toRedis links
}

func (s *site) newNode() *node {
	n := &node{addr: s.freeAddr(), httpAddr: s.freeAddr()}
	n.front = proxy.Start(s.t, n.addr)
	return n
}

func (n *node) serveArgs(more ...string) []string {
	return append([]string{"serve", "--listen", n.addr, "--http", n.httpAddr, "--check-after", "300ms", "--max-check-interval", "1s"}, more...)
}

func (n *node) get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.httpAddr+path, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s%s: %s", n.name, path, response.Status)
	}
	return string(body), err
}

// broker is a cluster or a single node, with its topic.
type broker struct {
	*site
	nodes      []*node
	partitions int
	// client goes past every proxy at first.
	client *lanemq.Client
}

func (b *broker) open(cfg lanemq.TopicConfig) {
	var addrs []string
	for _, n := range b.nodes {
		addrs = append(addrs, n.addr)
		b.await(n.name+" is ready", func(ctx context.Context) error {
			_, err := n.get(ctx, "/readyz")
			return err
		})
	}
	b.partitions = cfg.Partitions
	b.client = brokertest.NewClient(b.t, lanemq.Config{Addrs: addrs, Timeout: patience})
	require.NoError(b.t, b.client.Admin().CreateTopic(b.t.Context(), topic, cfg))
}

// cluster is three nodes on a database, with Redis as their dedup store.
type cluster struct {
	broker
	redis               *box
	redisAddr, redisURL string
}

func (s *site) startCluster(db *database, cfg lanemq.TopicConfig, args ...string) *cluster {
	addr, password := s.freeAddr(), rand.Text()
	redisURL := func(addr string) string { return fmt.Sprintf("redis://:%s@%s/0", password, addr) }
	c := &cluster{broker: broker{site: s}, redisAddr: addr, redisURL: redisURL(addr)}
	c.redis = s.run(boxConfig{
		name: "redis", image: s.redisImage, user: "nobody",
		script: `exec redis-server --dir /tmp --bind 127.0.0.1 --port "$PORT" --requirepass "$PASSWORD" --save ''`,
		env:    map[string]string{"PORT": port(addr), "PASSWORD": password},
	})
	for i := range 3 {
		n := s.newNode()
		var store string
		store, n.toStore = db.route("postgres")
		n.toRedis = links{proxy.Start(s.t, addr)}
		n.box = s.run(boxConfig{
			name: "node-" + strconv.Itoa(i+1), image: s.lanemqImage,
			args: n.serveArgs(slices.Concat(args, []string{"--advertise", n.front.Addr(), "--node-lease", leaseFlag.String()})...),
			env:  map[string]string{"LANEMQ_STORE": store, "LANEMQ_DEDUP": redisURL(n.toRedis[0].Addr())},
		})
		c.nodes = append(c.nodes, n)
	}
	c.open(cfg)
	c.awaitSpread()
	return c
}

func (c *cluster) redisListens(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.redisAddr)
	if err != nil {
		return err
	}
	return conn.Close()
}

// awaitSpread waits until every node has partitions, so that a fault in any of them bites.
func (c *cluster) awaitSpread() {
	c.await("every node has partitions", func(ctx context.Context) error {
		for _, n := range c.nodes {
			require.True(c.t, n.running(), "%s has ended by itself", n.name)
			metrics, err := n.metrics(ctx)
			if err != nil {
				return err
			}
			if metrics[`lanemq_partitions{state="serving"}`] == 0 {
				return fmt.Errorf("%s serves none", n.name)
			}
		}
		return nil
	})
}

// metrics returns each sample by its name and labels.
func (n *node) metrics(ctx context.Context) (map[string]float64, error) {
	page, err := n.get(ctx, "/metrics")
	samples := map[string]float64{}
	for line := range strings.Lines(page) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			if number, err := strconv.ParseFloat(value, 64); err == nil {
				samples[name] = number
			}
		}
	}
	return samples, err
}

// relay is a container that runs lanemq relay.
type relay struct {
	*box
	toDatabase links
}

func (b *broker) startRelay(name string, db *database, shop string) *relay {
	var fronts links
	for _, n := range b.nodes {
		fronts = append(fronts, n.front)
	}
	url, toDatabase := db.route(shop)
	return &relay{toDatabase: toDatabase, box: b.run(boxConfig{
		name: name, image: b.lanemqImage,
		args: []string{"relay", "--addr", strings.Join(fronts.addrs(), ","), "--lease", leaseFlag.String()},
		env:  map[string]string{"LANEMQ_DB": url},
	})}
}
