package mqtt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
)

// The prefixes of the records' keys.
const (
	sessionPrefix = "session/"
	sharesPrefix  = "share/"
	serverPrefix  = "server/"
	settledPrefix = "will-settled/"
)

// maxSwaps bounds the tries at a record that others are changing too.
const maxSwaps = 32

// records keeps the adapter's state in the broker, as JSON.
type records struct{ *lanemq.Records }

// load returns version 0, and leaves value as it is, if there is no such record.
func load[T any](ctx context.Context, r records, key string, value *T) (version uint64, _ error) {
	record, err := r.Get(ctx, key)
	if err != nil || record.Version == 0 {
		return 0, err
	}
	if err := json.Unmarshal(record.Value, value); err != nil {
		return 0, fmt.Errorf("reading the record %s: %w", key, err)
	}
	return record.Version, nil
}

func store[T any](ctx context.Context, r records, key string, value *T, version uint64, ttl time.Duration) (uint64, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	return r.Swap(ctx, lanemq.Record{Key: key, Value: data, Version: version}, ttl)
}

func (r records) remove(ctx context.Context, key string, version uint64) error {
	_, err := r.Swap(ctx, lanemq.Record{Key: key, Version: version}, 0)
	return err
}

// untilSwapped repeats try, which reads a record and swaps it, while others come between.
func untilSwapped(ctx context.Context, try func() error) error {
	for tries := 1; ; tries++ {
		if err := try(); !errors.Is(err, lanemq.ErrConflict) || tries == maxSwaps || !retries.Wait(ctx, (tries+3)/4) {
			return err
		}
	}
}

// keyedLocks keeps one server's swaps of a record from conflicting with each other.
type keyedLocks [64]sync.Mutex

var lockSeed = maphash.MakeSeed()

func (l *keyedLocks) of(key string) *sync.Mutex {
	return &l[maphash.String(lockSeed, key)%uint64(len(l))]
}
