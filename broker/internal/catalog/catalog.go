// Package catalog records which topics exist and which partitions they have.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	idKey       = "id"
	topicPrefix = "topic/"
	// maxTopics refuses to make more.
	maxTopics = 100_000
)

// Partition is one partition of a topic.
type Partition struct {
	// ID is its name in the store. It is random, so that no counter is shared,
	// and a topic that is made again can never meet an earlier one's data.
	ID    uint64
	Topic string // the full name
	Index int
}

// String names the partition in errors and logs.
func (p Partition) String() string {
	return fmt.Sprintf("partition %d of topic %s", p.Index, wire.ShortTopic(p.Topic))
}

// Catalog is safe for concurrent use.
type Catalog struct {
	store store.Store
	id    uuid.UUID

	mu     sync.Mutex
	topics map[string][]Partition
}

// Open reads the catalog, and gives a new store its ID.
func Open(ctx context.Context, s store.Store) (*Catalog, error) {
	c := &Catalog{store: s, topics: map[string][]Partition{}}
	fresh := uuid.New()
	stored, err := c.ensure(ctx, idKey, fresh[:])
	if err != nil {
		return nil, err
	}
	if c.id, err = uuid.FromBytes(stored.Value); err != nil {
		return nil, journal.Corruptf("the store's ID: %v", err)
	}
	entries, err := s.Entries(ctx, topicPrefix)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if _, err := c.add(entry); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// ensure makes an entry unless there is one, and returns the one that stands.
func (c *Catalog) ensure(ctx context.Context, key string, value []byte) (store.Entry, error) {
	entry := store.Entry{Key: key, Value: value}
	if err := c.store.Swap(ctx, entry); !errors.Is(err, store.ErrConflict) {
		return entry, err
	}
	entries, err := c.store.Entries(ctx, key)
	if err != nil {
		return entry, err
	}
	if len(entries) == 0 || entries[0].Key != key {
		return entry, fmt.Errorf("the catalog's entry %q: %w", key, store.ErrConflict)
	}
	return entries[0], nil
}

func (c *Catalog) add(entry store.Entry) ([]Partition, error) {
	var topic journal.Topic
	if _, err := journal.Decode(entry.Key, entry.Value, &topic); err != nil {
		return nil, err
	}
	name := strings.TrimPrefix(entry.Key, topicPrefix)
	var partitions []Partition
	for index, id := range topic.GetPartitions() {
		partitions = append(partitions, Partition{ID: id, Topic: name, Index: index})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.topics[name] = partitions
	return partitions, nil
}

// ID tells this store from every other.
func (c *Catalog) ID() uuid.UUID { return c.id }

// Partitions lists those of every topic.
func (c *Catalog) Partitions() []Partition {
	c.mu.Lock()
	defer c.mu.Unlock()
	var all []Partition
	for _, partitions := range c.topics {
		all = append(all, partitions...)
	}
	return all
}

// Topic returns the partitions of the topic with the given full name, or nil.
func (c *Catalog) Topic(name string) []Partition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.topics[name]
}

// EnsureTopic is Topic, but makes a missing topic, with one partition.
func (c *Catalog) EnsureTopic(ctx context.Context, name string) ([]Partition, error) {
	c.mu.Lock()
	partitions, count := c.topics[name], len(c.topics)
	c.mu.Unlock()
	if partitions != nil {
		return partitions, nil
	}
	if count >= maxTopics {
		return nil, wire.Errorf(wire.Code_CODE_FULL, "the broker has its limit of %d topics", maxTopics)
	}
	// 63 bits, so that the ID fits a signed column.
	value, _ := journal.Encode(&journal.Topic{Partitions: []uint64{rand.Uint64() >> 1}})
	entry, err := c.ensure(ctx, topicPrefix+name, value)
	if err != nil {
		return nil, err
	}
	return c.add(entry)
}
