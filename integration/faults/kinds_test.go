//go:build faults && linux

package faults

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// layer is what a fault hits. Faults of different layers may overlap. They begin
// in this order and heal in the reverse, since a node needs its store to start.
type layer int

const (
	processLayer layer = iota
	networkLayer
	redisLayer
	databaseLayer
)

// kind is a sort of fault. Its plan draws a target and touches nothing.
type kind struct {
	name  string
	layer layer
	// weight is its share of a long round. Those that are slow to recover from have less.
	weight int
	plan   func(*round) fault
}

// fault has no heal if it is over at once, or the product must get round it.
type fault struct {
	target      string
	begin, heal func()
}

var kinds = []kind{
	{"kill", processLayer, 6, func(r *round) fault { return ending(r.node(), "KILL") }},
	{"kill", processLayer, 2, func(r *round) fault { return ending(r.relay(), "KILL") }},
	{"stop", processLayer, 2, func(r *round) fault { return ending(r.node(), "TERM") }},
	{"freeze", processLayer, 6, func(r *round) fault { return freezing(r.node()) }},
	{"freeze", processLayer, 2, func(r *round) fault { return freezing(r.relay()) }},

	{"cut", networkLayer, 5, onLinks((*proxy.Proxy).HoldRequests, (*proxy.Proxy).HoldReplies)},
	{"cut requests", networkLayer, 4, onLinks((*proxy.Proxy).HoldRequests)},
	{"cut replies", networkLayer, 4, onLinks((*proxy.Proxy).HoldReplies)},
	{"lose replies", networkLayer, 4, onLinks((*proxy.Proxy).DropReplies)},
	{"reset", networkLayer, 3, onLinks((*proxy.Proxy).Refuse)},
	{"drop silently", networkLayer, 2, func(r *round) fault {
		// The shop's pool is left out: how soon pgx gives up is not up to LaneMQ.
		p := pick(r.random, r.paths(false))
		return fault{target: p.name, begin: func() { p.links.each((*proxy.Proxy).Forget) }}
	}},

	{"flush", redisLayer, 4, func(r *round) fault {
		return fault{target: "redis", begin: func() {
			r.await("Redis listens", r.cluster.redisListens)
			testenv.RedisDo(r.t, r.cluster.redisURL, "FLUSHALL")
		}}
	}},
	{"kill", redisLayer, 1, func(r *round) fault { return ending(r.cluster.redis, "KILL") }},

	{"fail over", databaseLayer, 4, func(r *round) fault {
		return fault{"postgres", func() {
			r.starveStandby()
			r.db.failOver()
		}, r.db.awaitStandby}
	}},
	{"crash", databaseLayer, 2, func(r *round) fault {
		return fault{"postgres", func() {
			r.starveStandby()
			r.db.crash()
		}, r.restoreStandby}
	}},
	{"freeze", databaseLayer, 1, func(r *round) fault {
		return fault{"postgres", func() { r.db.primary.freeze() }, func() { r.db.primary.thaw() }}
	}},
	{"fill the disk", databaseLayer, 3, func(r *round) fault {
		inLog := r.random.IntN(2) == 0
		return fault{"postgres", func() { r.db.fill(inLog) }, func() {
			r.db.free()
			r.db.awaitStandby()
		}}
	}},
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (r *round) node() *box  { return pick(r.random, r.cluster.nodes).box }
func (r *round) relay() *box { return pick(r.random, r.shop.relays).box }

func ending(b *box, signal string) fault { return fault{b.name, func() { b.end(signal) }, b.start} }
func freezing(b *box) fault              { return fault{b.name, b.freeze, b.thaw} }

// starveStandby has the primary hold commits that its standby lacks, for long
// enough that some clients give up on theirs, which makes them visible.
func (r *round) starveStandby() {
	r.db.standby.stream.Freeze()
	time.Sleep(1200 * time.Millisecond)
}

func (r *round) restoreStandby() {
	r.db.standby.stream.Restore()
	r.db.awaitStandby()
}

// path is a part of the network.
type path struct {
	name  string
	links links
}

func (r *round) paths(withShopDatabase bool) (paths []path) {
	for i, n := range r.cluster.nodes {
		inbound := links{n.front}
		for _, in := range r.shop.instances {
			inbound = append(inbound, in.toBroker[i])
		}
		paths = append(paths,
			path{n.name + " to postgres", n.toStore},
			path{n.name + " to redis", n.toRedis},
			path{"all to " + n.name, inbound},
			path{"all of " + n.name, slices.Concat(inbound, n.toStore, n.toRedis)})
	}
	for _, in := range r.shop.instances {
		paths = append(paths, path{"the " + in.name + " shop to the nodes", in.toBroker})
		if withShopDatabase {
			paths = append(paths, path{"the " + in.name + " shop to postgres", in.toDatabase})
		}
	}
	for _, relay := range r.shop.relays {
		paths = append(paths, path{relay.name + " to postgres", relay.toDatabase})
	}
	return paths
}

func onLinks(damage ...func(*proxy.Proxy)) func(*round) fault {
	return func(r *round) fault {
		p := pick(r.random, r.paths(true))
		return fault{p.name, func() {
			for _, do := range damage {
				p.links.each(do)
			}
		}, func() { p.links.each((*proxy.Proxy).Restore) }}
	}
}
