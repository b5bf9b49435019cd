package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
)

const payloadBytes = 256

var (
	errLost       = errors.New("lost")
	errRepeated   = errors.New("repeated")
	errOutOfOrder = errors.New("out of order")
	errDamaged    = errors.New("damaged")
)

// event is a message to publish.
type event struct {
	key, subKey, dedupID string
	payload              []byte
}

// ledger numbers each key's events, and checks that they are handled once
// each, in order.
type ledger struct {
	keys    []keyCounts
	handled atomic.Int64
	// size is each payload's bytes, a multiple of 8. It is fixed before the first event.
	size int
	// fail hears of each violation as it happens.
	fail func(error)
}

type keyCounts struct {
	name          string
	made, handled atomic.Uint32
}

func newLedger(keys int, fail func(error)) *ledger {
	l := &ledger{keys: make([]keyCounts, keys), size: payloadBytes, fail: fail}
	for key := range l.keys {
		l.keys[key].name = "key-" + strconv.Itoa(key)
	}
	return l
}

// newEvent returns a key's next event. Its payload is random, except that the
// XOR of its words is the key and number: so even those do not compress, and a
// change to any byte shows.
func (l *ledger) newEvent(key int) event {
	k := &l.keys[key]
	sum := uint64(key)<<32 | uint64(k.made.Add(1)-1)
	payload := make([]byte, l.size)
	for i := 8; i < len(payload); i += 8 {
		word := rand.Uint64()
		binary.LittleEndian.PutUint64(payload[i:], word)
		sum ^= word
	}
	binary.LittleEndian.PutUint64(payload, sum)
	return event{key: k.name, payload: payload}
}

func readPayload(payload []byte) (key, number uint32, ok bool) {
	if len(payload) < payloadBytes || len(payload)%8 != 0 {
		return 0, 0, false
	}
	var sum uint64
	for i := 0; i < len(payload); i += 8 {
		sum ^= binary.LittleEndian.Uint64(payload[i:])
	}
	return uint32(sum >> 32), uint32(sum), true
}

// record notes a handled payload, and reports whether it was its key's next.
func (l *ledger) record(payload []byte) bool {
	key, number, ok := readPayload(payload)
	if !ok || len(payload) != l.size || key >= uint32(len(l.keys)) || number >= l.keys[key].made.Load() {
		l.fail(fmt.Errorf("a payload of %d bytes is %w", len(payload), errDamaged))
		return false
	}
	k := &l.keys[key]
	if k.handled.CompareAndSwap(number, number+1) {
		l.handled.Add(1)
		return true
	}
	l.fail(k.notNext(number, k.handled.Load()))
	return false
}

func (k *keyCounts) notNext(number, next uint32) error {
	violation := errOutOfOrder
	if number < next {
		violation = errRepeated
	}
	return fmt.Errorf("message %d of %s is %w: the next is %d", number, k.name, violation, next)
}

// work records a payload that takes time to handle. It must be its key's next
// from the start, so two of a key that overlap are out of order.
func (l *ledger) work(payload []byte, handle func()) {
	wasNext := l.isNext(payload)
	handle()
	if l.record(payload) && !wasNext {
		key, number, _ := readPayload(payload)
		l.fail(fmt.Errorf("message %d of %s is %w: it began before the last had ended", number, l.keys[key].name, errOutOfOrder))
	}
}

// isNext reports whether all of a payload's key before it is handled, and it is not.
func (l *ledger) isNext(payload []byte) bool {
	key, number, ok := readPayload(payload)
	return ok && key < uint32(len(l.keys)) && l.keys[key].handled.Load() == number
}

// keysBehind counts the keys, from the given one on, that have an event not yet handled.
func (l *ledger) keysBehind(from int) (n int) {
	for key := from; key < len(l.keys); key++ {
		if k := &l.keys[key]; k.handled.Load() < k.made.Load() {
			n++
		}
	}
	return n
}

// made counts the events of every key.
func (l *ledger) made() (n int64) {
	for key := range l.keys {
		n += int64(l.keys[key].made.Load())
	}
	return n
}

// drain waits until every event is handled.
func (l *ledger) drain(ctx context.Context) error { return l.await(ctx, l.made()) }

// await waits until n events are handled, however long that takes while some are.
func (l *ledger) await(ctx context.Context, n int64) error {
	for before := int64(-1); l.handled.Load() > before; {
		before = l.handled.Load()
		if until(ctx, patience, func() bool { return l.handled.Load() >= n }) {
			return nil
		}
	}
	return fmt.Errorf("messages of %d keys are %w", l.keysBehind(0), errLost)
}
