package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const stampBytes = 16

// stamp starts each payload of bench.
type stamp struct {
	number int64 // within its key, from 0
	began  time.Duration
}

func (s stamp) put(payload []byte) {
	binary.BigEndian.PutUint64(payload, uint64(s.number))
	binary.BigEndian.PutUint64(payload[8:], uint64(s.began))
}

func readStamp(payload []byte) stamp {
	return stamp{int64(binary.BigEndian.Uint64(payload)), time.Duration(binary.BigEndian.Uint64(payload[8:]))}
}

// ledger checks that one group gets each key's messages, all of them and in order.
type ledger struct {
	group                       string
	next                        []atomic.Int64 // by key
	reserved, handled, repeated atomic.Int64
	// room is taken for a message before it is published, and returns when it is first handled.
	room *semaphore.Weighted
}

func newLedger(group string, keys, ahead int) *ledger {
	return &ledger{group: group, next: make([]atomic.Int64, keys), room: semaphore.NewWeighted(int64(ahead))}
}

func (b *ledger) reserve(ctx context.Context, n int) error {
	err := b.room.Acquire(ctx, int64(n))
	if err == nil {
		b.reserved.Add(int64(n))
	}
	return err
}

// enter calls first unless the message is a repeat, which a failover may cause.
func (b *ledger) enter(key int, number int64, first func()) error {
	if b.next[key].CompareAndSwap(number, number+1) {
		if b.handled.Add(1) > b.reserved.Load() {
			return fmt.Errorf("group %s got more messages than were published", b.group)
		}
		first()
		b.room.Release(1)
		return nil
	}
	if next := b.next[key].Load(); number > next {
		return fmt.Errorf("lost or out of order: group %s got message %d of key %d before message %d", b.group, number, key, next)
	}
	b.repeated.Add(1)
	return nil
}

// watch fails if the group is owed messages and gets none for as long as patience.
// That is how the loss of a key's last message shows.
func (b *ledger) watch(ctx context.Context, ended <-chan struct{}, stored *atomic.Int64, patience time.Duration) error {
	for {
		owed, handled, repeated := stored.Load(), b.handled.Load(), b.repeated.Load()
		select {
		case <-ctx.Done():
			return nil
		case <-ended:
			return nil
		case <-time.After(patience):
		}
		if handled < owed && handled == b.handled.Load() && repeated == b.repeated.Load() {
			return fmt.Errorf("lost or stuck: group %s lacks %s that the broker acked, and got none in %v",
				b.group, messages(stored.Load()-handled), patience)
		}
	}
}
