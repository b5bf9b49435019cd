// Package catalog records which domains, topics and nodes exist, and where each partition is.
package catalog

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

// Catalog is a node's copy of the catalog. It is safe for concurrent use, but
// only one goroutine may call CatchUp.
type Catalog struct {
	store Store
	seen  uint64 // the version up to which it is complete

	mu     sync.RWMutex
	topics map[string]Topic // deleted ones too, for their versions
	// Kept up to date so that making a topic costs the same however many there are.
	live       int // topics that exist
	byDomain   map[string]int
	load       map[uuid.UUID]int
	unfinished map[string]Topic

	domains    map[string]Domain
	routes     Routes
	generation atomic.Uint64

	users   map[string]User // deleted ones too
	byToken map[string]string

	nodes map[uuid.UUID]Node
	gone  map[uuid.UUID]bool
}

// TopicChange is a topic before and after CatchUp.
type TopicChange struct {
	Old, New Topic
}

// New returns an empty copy.
func New(s Store) *Catalog {
	return &Catalog{
		store: s, topics: map[string]Topic{}, byDomain: map[string]int{}, load: map[uuid.UUID]int{}, unfinished: map[string]Topic{},
		users: map[string]User{}, byToken: map[string]string{},
		domains: map[string]Domain{}, nodes: map[uuid.UUID]Node{}, gone: map[uuid.UUID]bool{},
	}
}

// CatchUp reads the changes up to the given version, which should be that of
// the caller's own swap. A later change may be visible and not yet replicated.
// It reports whether a node came, went or changed; a renewal is no change.
func (c *Catalog) CatchUp(ctx context.Context, upTo uint64) (topics []TopicChange, nodesChanged bool, err error) {
	entries, err := c.store.Changes(ctx, c.seen)
	if err != nil {
		return nil, false, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range entries {
		if e.Version > upTo {
			break
		}
		if name, ok := strings.CutPrefix(e.Key, topicPrefix); ok {
			var change TopicChange
			if change, err = c.putTopic(name, e); err == nil {
				topics = append(topics, change)
			}
		} else if id, ok := strings.CutPrefix(e.Key, nodePrefix); ok {
			var changed bool
			changed, err = c.putNode(id, e)
			nodesChanged = nodesChanged || changed
		} else if name, ok := strings.CutPrefix(e.Key, domainPrefix); ok {
			err = c.putDomain(name, e)
		} else if name, ok := strings.CutPrefix(e.Key, userPrefix); ok {
			err = c.putUser(name, e)
		} else if e.Key == routesKey {
			err = c.putRoutes(e)
		}
		if err != nil {
			break
		}
		c.seen = e.Version
	}
	return topics, nodesChanged, err
}

func (c *Catalog) putTopic(name string, e Entry) (change TopicChange, err error) {
	if e.Value != nil {
		if change.New, err = decode[Topic](e); err != nil {
			return change, err
		}
	}
	change.New.Name, change.New.Version = name, e.Version
	change.Old, c.topics[name] = c.topics[name], change.New
	if change.Old.Exists() && !change.Old.Settings.Equal(change.New.Settings) {
		c.generation.Add(1)
	}
	c.count(change.Old, -1)
	c.count(change.New, 1)
	if delete(c.unfinished, name); change.New.Deleting != uuid.Nil || len(change.New.Garbage) > 0 {
		c.unfinished[name] = change.New
	}
	return change, nil
}

func (c *Catalog) count(t Topic, sign int) {
	if t.Exists() {
		c.live += sign
		c.byDomain[wire.DomainOf(t.Name)] += sign
	}
	for _, p := range t.Partitions {
		for _, id := range []uuid.UUID{p.Destination(), p.Store} {
			if c.load[id] += sign; c.load[id] == 0 {
				delete(c.load, id)
			}
		}
	}
}

func (c *Catalog) putNode(name string, e Entry) (changed bool, err error) {
	id, err := uuid.Parse(name)
	if err != nil {
		return false, fmt.Errorf("the catalog's entry %q is corrupt: %w", e.Key, err)
	}
	if e.Value == nil {
		delete(c.nodes, id)
		c.gone[id] = true
		return true, nil
	}
	node, err := decode[Node](e)
	if err != nil {
		return false, err
	}
	node.ID, node.Version = id, e.Version
	old, known := c.nodes[id]
	c.nodes[id] = node
	return !known || old.Draining != node.Draining || !slices.Equal(old.Stores, node.Stores), nil
}

// Topic returns the entry for a full name. There is always one, which may not exist.
func (c *Catalog) Topic(name string) Topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	t := c.topics[name]
	t.Name = name
	return t
}

// TopicCount counts the topics that exist.
func (c *Catalog) TopicCount() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.live
}

// TopicsIn counts those of one domain or tier.
func (c *Catalog) TopicsIn(domain string) int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byDomain[domain]
}

// Load counts partitions by store, and by the node that they are at or going to.
func (c *Catalog) Load() map[uuid.UUID]int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return maps.Clone(c.load)
}

// Unfinished returns the topics that are marked for deletion or have garbage.
func (c *Catalog) Unfinished() []Topic {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.unfinished))
}

// Topics returns those that exist, by name.
func (c *Catalog) Topics() []Topic { return c.Matching("*") }

// Matching returns those of the topics whose full names fit a pattern.
func (c *Catalog) Matching(pattern string) (all []Topic) {
	c.mu.RLock()
	for name, t := range c.topics {
		if t.Exists() && wire.MatchPattern(pattern, name) {
			all = append(all, t)
		}
	}
	c.mu.RUnlock()
	slices.SortFunc(all, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Nodes returns those with a lease, oldest first.
func (c *Catalog) Nodes() []Node {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.nodes), func(a, b Node) int { return bytes.Compare(a.ID[:], b.ID[:]) })
}

// Node returns a node if it has a lease.
func (c *Catalog) Node(id uuid.UUID) (Node, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	node, ok := c.nodes[id]
	return node, ok
}

// UsageElsewhere sums what the nodes but one last said of a domain or topic.
func (c *Catalog) UsageElsewhere(name string, self uuid.UUID) (sum Usage) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for id, node := range c.nodes {
		if u := node.Usage[name]; id != self {
			sum = Usage{Messages: sum.Messages + u.Messages, Bytes: sum.Bytes + u.Bytes}
		}
	}
	return sum
}

// Gone reports whether a node's lease has ended. One that is merely unknown
// may have joined since the last CatchUp.
func (c *Catalog) Gone(id uuid.UUID) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.gone[id]
}
