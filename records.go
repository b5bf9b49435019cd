package lanemq

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// Record is a small value that a topic keeps beside its messages, and as
// durably. Records are for the state of protocol adapters, such as MQTT sessions.
type Record struct {
	// Key is text like a message's, and not empty.
	Key string
	// Value has at most 1 MiB. A partition's records may have 256 MiB together.
	Value []byte
	// Version is 0 for a record that does not exist. A key never has one twice.
	Version uint64
}

// Records reads and changes one topic's records. It is safe for concurrent use.
type Records struct {
	client *Client
	topic  string
	found  atomic.Pointer[wire.Topic]
}

// Records returns a handle, and asks the broker nothing. The topic is made on first use.
func (c *Client) Records(topic string) *Records { return &Records{client: c, topic: topic} }

// Get returns a key's record, which has only the key if there is none.
func (r *Records) Get(ctx context.Context, key string) (Record, error) {
	partition, err := r.partitionOf(ctx, key)
	if err != nil {
		return Record{}, err
	}
	page, err := r.list(ctx, &wire.ListRecordsRequest{Partition: partition, Prefix: key, Exact: true})
	if len(page) == 0 {
		return Record{Key: key}, err
	}
	return page[0], nil
}

// Swap stores a record if it now has record.Version, and returns its new
// version, or fails with [ErrConflict]. An empty value deletes it. Unless ttl is
// 0, it is deleted when that has passed with no further swap.
//
// After [ErrUnavailable] the swap may have happened. So it may after ErrConflict,
// if an answer was lost and another swap followed.
func (r *Records) Swap(ctx context.Context, record Record, ttl time.Duration) (version uint64, _ error) {
	switch {
	case ttl < 0:
		return 0, invalidf("the record's TTL is negative")
	case len(record.Value) > wire.MaxRecordBytes:
		return 0, fmt.Errorf("%w: the record has %d bytes; the limit is %d", ErrTooLarge, len(record.Value), wire.MaxRecordBytes)
	}
	partition, err := r.partitionOf(ctx, record.Key)
	if err != nil {
		return 0, err
	}
	response, err := ask(ctx, r.client, &wire.SwapRecordRequest{
		Partition: partition, TtlMs: ceilMillis(ttl), Nonce: rand.Uint64(),
		Record: &wire.Record{Key: record.Key, Value: record.Value, Version: record.Version},
	}, wire.AdminServiceClient.SwapRecord)
	return response.GetVersion(), r.notice(err)
}

// All lists the records whose keys have a prefix, a page at a time. An error ends it.
func (r *Records) All(ctx context.Context, prefix string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		topic, err := r.locate(ctx, prefix)
		for index, after := 0, ""; err == nil && index < len(topic.GetPartitions()); {
			var page []Record
			page, err = r.list(ctx, &wire.ListRecordsRequest{Partition: partitionOf(topic, index), Prefix: prefix, After: after})
			if len(page) == 0 {
				index, after = index+1, ""
			}
			for _, record := range page {
				if after = record.Key; !yield(record, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(Record{}, err)
		}
	}
}

func (r *Records) list(ctx context.Context, request *wire.ListRecordsRequest) (page []Record, _ error) {
	response, err := ask(ctx, r.client, request, wire.AdminServiceClient.ListRecords)
	for _, record := range response.GetRecords() {
		page = append(page, Record{Key: record.GetKey(), Value: record.GetValue(), Version: record.GetVersion()})
	}
	return page, r.notice(err)
}

func (r *Records) partitionOf(ctx context.Context, key string) (*wire.Partition, error) {
	if key == "" {
		return nil, invalidf("the record's key is empty")
	}
	topic, err := r.locate(ctx, key)
	return partitionOf(topic, wire.PartitionOf([]byte(key), len(topic.GetPartitions()))), err
}

func (r *Records) locate(ctx context.Context, key string) (*wire.Topic, error) {
	if refusal := wire.CheckKey(key); refusal != nil {
		return nil, fromWire(refusal)
	}
	if topic := r.found.Load(); topic != nil {
		return topic, nil
	}
	name, err := topicName(r.topic)
	if err != nil {
		return nil, err
	}
	topic, err := r.client.locate(ctx, name, true)
	if err == nil {
		r.found.Store(topic)
	}
	return topic, err
}

// notice forgets a topic that has been deleted, so that the next call makes another.
func (r *Records) notice(err error) error {
	if errors.Is(err, ErrNotFound) {
		r.found.Store(nil)
	}
	return err
}

func partitionOf(topic *wire.Topic, index int) *wire.Partition {
	return &wire.Partition{Topic: topic.GetName(), Index: uint32(index), TopicId: topic.GetId()}
}
