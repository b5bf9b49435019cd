// Package catalog records which topics exist and which partitions they have.
package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	idKey       = "id"
	topicPrefix = "topic/"
	// maxTopics refuses to make more.
	maxTopics = 100_000
	// topicFormat is the version of topicRecord.
	topicFormat = 1
)

// Store is where a catalog is kept.
type Store interface {
	// Entries returns those whose key has the prefix, in key order.
	Entries(ctx context.Context, prefix string) ([]Entry, error)
	// Swap gives an entry e's value and the next version, if it now has e's
	// version, and reports whether it had. A missing entry has version 0.
	Swap(ctx context.Context, e Entry) (bool, error)
}

// Entry is one record of the catalog.
type Entry struct {
	Key     string
	Version uint64
	Value   []byte
}

// topicRecord is a topic's entry, as JSON.
type topicRecord struct {
	Format int `json:"format"`
	// Partitions has their IDs, by index.
	Partitions []uint64 `json:"partitions"`
}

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
	store Store
	id    uuid.UUID

	mu     sync.Mutex
	topics map[string][]Partition
}

// Open reads the catalog, and gives a new store its ID.
func Open(ctx context.Context, s Store) (*Catalog, error) {
	c := &Catalog{store: s, topics: map[string][]Partition{}}
	fresh := uuid.New()
	stored, err := c.ensure(ctx, idKey, fresh[:])
	if err != nil {
		return nil, err
	}
	if c.id, err = uuid.FromBytes(stored.Value); err != nil {
		return nil, fmt.Errorf("the store's ID is corrupt: %w", err)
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
func (c *Catalog) ensure(ctx context.Context, key string, value []byte) (Entry, error) {
	entry := Entry{Key: key, Value: value}
	if made, err := c.store.Swap(ctx, entry); made || err != nil {
		return entry, err
	}
	entries, err := c.store.Entries(ctx, key)
	if err != nil {
		return entry, err
	}
	if len(entries) == 0 || entries[0].Key != key {
		return entry, fmt.Errorf("the entry %q came and went", key)
	}
	return entries[0], nil
}

func (c *Catalog) add(entry Entry) ([]Partition, error) {
	var topic topicRecord
	if err := json.Unmarshal(entry.Value, &topic); err != nil {
		return nil, fmt.Errorf("the entry %q is corrupt: %w", entry.Key, err)
	}
	if topic.Format != topicFormat {
		return nil, fmt.Errorf("the entry %q has format %d, and this version of LaneMQ reads %d", entry.Key, topic.Format, topicFormat)
	}
	name := strings.TrimPrefix(entry.Key, topicPrefix)
	var partitions []Partition
	for index, id := range topic.Partitions {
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
	value, err := json.Marshal(topicRecord{Format: topicFormat, Partitions: []uint64{rand.Uint64() >> 1}})
	if err != nil {
		return nil, err
	}
	entry, err := c.ensure(ctx, topicPrefix+name, value)
	if err != nil {
		return nil, err
	}
	return c.add(entry)
}
