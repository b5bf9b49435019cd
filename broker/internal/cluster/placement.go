package cluster

import (
	"slices"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
)

// planner places partitions. It does no I/O.
type planner struct {
	// takers are the nodes that may be given a partition, oldest first.
	takers []catalog.Node
	gone   func(uuid.UUID) bool
	// load counts partitions by node, with each move as if it were done.
	load map[uuid.UUID]int
}

func newPlanner(nodes []catalog.Node, gone func(uuid.UUID) bool, topics []catalog.Topic) *planner {
	p := &planner{takers: takers(nodes), gone: gone, load: map[uuid.UUID]int{}}
	for _, t := range topics {
		for _, placement := range t.Partitions {
			p.load[placement.Destination()]++
		}
	}
	return p
}

func takers(nodes []catalog.Node) []catalog.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n catalog.Node) bool { return n.Draining })
}

func (p *planner) canTake(node, store uuid.UUID) bool {
	return slices.ContainsFunc(p.takers, func(n catalog.Node) bool { return n.ID == node && slices.Contains(n.Stores, store) })
}

// hasLost is for a node that is known, and is not giving everything away anyway.
func (p *planner) hasLost(node, store uuid.UUID) bool {
	return slices.ContainsFunc(p.takers, func(n catalog.Node) bool { return n.ID == node && !slices.Contains(n.Stores, store) })
}

func shareOf(t catalog.Topic, node uuid.UUID) (n int) {
	for _, placement := range t.Partitions {
		if placement.Destination() == node {
			n++
		}
	}
	return n
}

// lightest returns the node that should take a partition of t in the store, if
// any can: the one with the fewest partitions, and then the fewest of t's.
func (p *planner) lightest(t catalog.Topic, store uuid.UUID) (best uuid.UUID) {
	for _, n := range p.takers {
		if !slices.Contains(n.Stores, store) {
			continue
		}
		if best == uuid.Nil || p.load[n.ID] < p.load[best] || p.load[n.ID] == p.load[best] && shareOf(t, n.ID) < shareOf(t, best) {
			best = n.ID
		}
	}
	return best
}

func (p *planner) set(placement *catalog.Placement, owner, next uuid.UUID) {
	p.load[placement.Destination()]--
	placement.Owner, placement.Next = owner, next
	p.load[placement.Destination()]++
}

// passOn gives a partition that has no primary its next owner, or none.
func (p *planner) passOn(t catalog.Topic, index int) {
	placement := &t.Partitions[index]
	owner := placement.Next
	if !p.canTake(owner, placement.Store) {
		owner = p.lightest(t, placement.Store)
	}
	p.set(placement, owner, uuid.Nil)
}

// plan is the leader's work. It returns the topics that must change so that
// every partition has an owner and no node has two more than another that could
// take one. A partition moves only if one of those needs it to.
func (p *planner) plan(topics []catalog.Topic) (changed []catalog.Topic) {
	planned := make([]catalog.Topic, len(topics))
	for i, t := range topics {
		t = t.Clone()
		planned[i] = t
		for index := range t.Partitions {
			switch placement := &t.Partitions[index]; {
			case placement.Owner == uuid.Nil || p.gone(placement.Owner):
				p.passOn(t, index)
			case placement.Next != uuid.Nil && !p.canTake(placement.Next, placement.Store):
				p.set(placement, placement.Owner, uuid.Nil)
			case placement.Next == uuid.Nil && p.hasLost(placement.Owner, placement.Store):
				p.set(placement, placement.Owner, p.lightest(t, placement.Store))
			}
		}
	}
	for moved := true; moved; {
		moved = p.balance(planned, spreading) || p.balance(planned, fromHeaviest) || p.balance(planned, anyMove)
	}
	for i, t := range planned {
		if !slices.Equal(t.Partitions, topics[i].Partitions) {
			changed = append(changed, t)
		}
	}
	return changed
}

// move is a kind of move, best first.
type move int

const (
	// spreading is from a heaviest node, and evens the topic out too.
	spreading move = iota
	// fromHeaviest never takes from a node that would have to be given something back.
	fromHeaviest
	// anyMove is for when the heaviest nodes have stores that no other has.
	anyMove
)

// balance makes one pass over the partitions, with moves of the given kind or better.
func (p *planner) balance(topics []catalog.Topic, kind move) (moved bool) {
	for _, t := range topics {
		for index := range t.Partitions {
			placement := &t.Partitions[index]
			from, to := placement.Destination(), p.lightest(t, placement.Store)
			if to == uuid.Nil || p.load[from]-p.load[to] < 2 || !p.canTake(from, placement.Store) ||
				kind <= fromHeaviest && !p.isHeaviest(from) || kind == spreading && shareOf(t, from)-shareOf(t, to) < 2 {
				continue
			}
			if to == placement.Owner {
				to = uuid.Nil
			}
			p.set(placement, placement.Owner, to)
			moved = true
		}
	}
	return moved
}

func (p *planner) isHeaviest(node uuid.UUID) bool {
	return !slices.ContainsFunc(p.takers, func(n catalog.Node) bool { return p.load[n.ID] > p.load[node] })
}
