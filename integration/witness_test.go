//go:build unix

package integration

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

// probePrefix starts the keys of messages that a test sends beside the load.
const probePrefix = "probe-"

type position struct {
	partition int
	offset    uint64
}

// witness is one group's record of the traffic. It tells a replay, which a
// failover may cause, from a second copy by where the message is stored.
type witness struct {
	group  string
	events audit

	mu        sync.Mutex
	payloads  map[position]string
	replays   int
	faults    []string
	transfers map[string][]string // by account
	entries   int                 // in transfers
	probes    []string
}

func newWitness(group string) *witness {
	return &witness{group: group, payloads: map[position]string{}, transfers: map[string][]string{}}
}

func (w *witness) join(t *testing.T, client *lanemq.Client) *lanemq.Consumer {
	t.Helper()
	consumer, err := client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: w.group}, w.handle)
	require.NoError(t, err)
	return consumer
}

func (w *witness) handle(_ context.Context, d *lanemq.Delivery) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	at, payload := position{d.Partition, d.Offset}, string(d.Payload)
	earlier, replayed := w.payloads[at]
	w.payloads[at] = payload
	switch {
	case replayed && earlier != payload:
		w.faults = append(w.faults, fmt.Sprintf("%+v was %s and is now %s", at, earlier, payload))
	case replayed:
		w.replays++
	case strings.HasPrefix(d.Key, accountPrefix):
		w.transfers[d.Key] = append(w.transfers[d.Key], payload)
		w.entries++
	case strings.HasPrefix(d.Key, probePrefix):
		w.probes = append(w.probes, payload)
	default:
		w.events.note(d.Payload)
	}
	return nil
}

// has reports whether the first events, in every lane, and so many transfers
// have been delivered. It fails the test at the first fault.
func (w *witness) has(t *testing.T, events, transfers int) bool {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	require.Empty(t, w.faults[:min(len(w.faults), 10)], "group %s", w.group)
	require.Empty(t, w.events.faults[:min(len(w.events.faults), 10)], "group %s", w.group)
	require.Zero(t, w.events.replays, "group %s met messages that are stored twice", w.group)
	for lane, seen := range w.events.seen {
		if next := seen*lanes + lane; next < events {
			return false
		}
	}
	return w.entries >= 2*transfers
}

// requireExactly checks that the group got each event from where its ack said,
// each account's transfers in commit order, these probes, and nothing else.
func (w *witness) requireExactly(t *testing.T, events map[position]string, transfers map[string][]string, probes []string) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	for at, payload := range events {
		require.Equal(t, payload, w.payloads[at], "group %s at %+v", w.group, at)
	}
	require.Equal(t, transfers, w.transfers, "group %s", w.group)
	require.ElementsMatch(t, probes, w.probes, "group %s", w.group)
	require.Equal(t, len(events)+w.entries+len(probes), len(w.payloads), "group %s", w.group)
	t.Logf("group %s: %d messages, %d replayed", w.group, len(w.payloads), w.replays)
}
