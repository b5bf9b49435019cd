package rpc

import (
	"context"
	"slices"
	"sync"

	"github.com/google/uuid"
	"google.golang.org/grpc"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/cluster"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// member is a node that has a store, alone or in a cluster.
type member struct {
	wire.UnimplementedAdminServiceServer

	cfg     Config
	cluster *cluster.Cluster
	codec   wire.Codec
	stop    context.CancelFunc
	watcher sync.WaitGroup

	mu    sync.Mutex
	peers map[uuid.UUID]*grpc.ClientConn
}

// NewServer returns a server for a node of c, which is not yet serving.
func NewServer(c *cluster.Cluster, cfg Config) *Server {
	ctx, stop := context.WithCancel(context.Background())
	m := &member{cfg: cfg, cluster: c, stop: stop, peers: map[uuid.UUID]*grpc.ClientConn{}}
	m.watcher.Go(func() {
		for ctx.Err() == nil {
			nodes, changed := c.Nodes()
			m.keepPeers(nodes)
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	})
	return newServer(m, &auth.Gate{RootToken: cfg.RootToken, Users: c.Users()}, cfg)
}

func (m *member) close() {
	m.stop()
	m.watcher.Wait()
	m.keepPeers(nil)
}

// keepPeers closes the connections to all other nodes. One that is frozen
// would otherwise hold the streams that were forwarded to it.
func (m *member) keepPeers(nodes []catalog.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, conn := range m.peers {
		if !slices.ContainsFunc(nodes, func(n catalog.Node) bool { return n.ID == id }) {
			delete(m.peers, id)
			_ = conn.Close() // it fails only if it is closed already
		}
	}
}

func (m *member) peer(ctx context.Context, node catalog.Node) (context.Context, grpc.ClientConnInterface, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.peers[node.ID] == nil {
		conn, err := m.cfg.Peers.Dial(node.Addr, &m.codec)
		if err != nil {
			return nil, nil, err
		}
		m.peers[node.ID] = conn
	}
	return wire.ForNode(ctx, node.ID), m.peers[node.ID], nil
}

// addressed reports whether a call is for this node alone, and refuses one for another.
func (m *member) addressed(ctx context.Context) (bool, error) {
	meant, ok := wire.MeantFor(ctx)
	if self := m.cluster.Self(); ok && meant != self.String() {
		return false, wire.Unavailablef("the call is for node %.36q, and node %s has its address; check what it advertises", meant, self)
	}
	return ok, nil
}

func (m *member) route(ctx context.Context, target *wire.Partition) (hop, error) {
	onlyHere, err := m.addressed(ctx)
	if err != nil {
		return hop{}, err
	}
	found, err := m.cluster.Locate(ctx, target)
	switch {
	case err != nil || found.Primary != nil:
		return hop{primary: found.Primary}, err
	case onlyHere:
		return hop{}, wire.Unavailablef("partition %d of topic %s has moved to %s", target.GetIndex(), target.GetTopic(), found.Node.Addr)
	}
	ctx, conn, err := m.peer(ctx, found.Node)
	return hop{ctx: ctx, conn: conn}, err
}

// findChecks gathers questions from every node, so that a producer group needs
// a stream to only one.
func (m *member) findChecks(ctx context.Context, producerGroup string, ask asker) error {
	onlyHere, err := m.addressed(ctx)
	if err != nil {
		return err
	}
	var relays sync.WaitGroup
	defer relays.Wait()
	if !onlyHere {
		relays.Go(func() { m.relayFromPeers(ctx, producerGroup, ask) })
	}
	// A user is asked about the halves that it could decide in a Produce stream.
	caller := auth.CallerOf(ctx)
	if caller.GetName() != "" {
		// Those from before the broker authenticated are nobody's.
		relays.Go(func() {
			m.askAbout(ctx, partition.Checkers("", producerGroup), func(topic string) bool { return caller.Has(auth.Publish, topic) }, ask)
		})
	}
	m.askAbout(ctx, partition.Checkers(caller.GetName(), producerGroup), func(topic string) bool { return caller.HasSome(auth.Publish, topic) }, ask)
	return context.Cause(ctx)
}

// askAbout passes on this node's questions until ctx ends.
func (m *member) askAbout(ctx context.Context, checkers string, answersFor func(topic string) bool, ask asker) {
	for {
		check, err := m.cluster.Primaries().NextCheck(ctx, checkers, answersFor)
		if err != nil {
			return
		}
		ask(ctx, check.Question, check.Answer)
	}
}

func (m *member) relayFromPeers(ctx context.Context, producerGroup string, ask asker) {
	var relays sync.WaitGroup
	defer relays.Wait()
	for running := map[uuid.UUID]context.CancelFunc{}; ctx.Err() == nil; {
		nodes, changed := m.cluster.Nodes()
		departed := running
		running = map[uuid.UUID]context.CancelFunc{}
		for _, node := range nodes {
			if stop := departed[node.ID]; stop != nil {
				running[node.ID] = stop
				delete(departed, node.ID)
			} else if node.ID != m.cluster.Self() {
				ctx, stop := context.WithCancel(ctx)
				running[node.ID] = stop
				relays.Go(func() {
					connect := func(ctx context.Context) (context.Context, grpc.ClientConnInterface, error) { return m.peer(ctx, node) }
					// A node refuses only while it and this one differ on the user, as when that is new.
					for refusals := 0; refusals == 0 || link.WaitToRedial(ctx, refusals); refusals++ {
						_ = relayChecks(ctx, producerGroup, ask, connect)
					}
				})
			}
		}
		for _, stop := range departed {
			stop()
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
