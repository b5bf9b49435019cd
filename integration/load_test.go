//go:build unix

package integration

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

const (
	topic = "orders"
	lanes = 48
	// maxAhead keeps a publisher from leaving the consumers too much to catch up on.
	maxAhead = 8000
)

var keyFlags = []string{"--key-field", "key", "--sub-key-field", "sub"}

// event is the nth message of the load, from 0. The lanes take turns, and
// half of them belong to one hot key.
func event(n int) lanemq.Message {
	m := lanemq.Message{Topic: topic, Key: strconv.Itoa(min(n%lanes, lanes/2)), SubKey: strconv.Itoa(n % lanes)}
	m.Payload = fmt.Appendf(nil, `{"n":%d,"key":%s,"sub":%s}`, n, m.Key, m.SubKey)
	return m
}

// events is the lines of the first count messages.
func events(count int) string {
	var lines []byte
	for n := range count {
		lines = append(append(lines, event(n).Payload...), '\n')
	}
	return string(lines)
}

// audit checks one group's deliveries against the load. A crash may replay a
// lane's last messages, but no message may come before the one ahead of it.
type audit struct {
	mu       sync.Mutex
	seen     [lanes]int
	distinct int
	replays  int
	faults   []string
	partial  []byte
}

func (a *audit) note(payload []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	digits, _, _ := strings.Cut(strings.TrimPrefix(string(payload), `{"n":`), ",")
	n, err := strconv.Atoi(digits)
	switch {
	case err != nil || !bytes.Equal(payload, event(n).Payload):
		a.faults = append(a.faults, fmt.Sprintf("%q was never published", payload))
	case n/lanes < a.seen[n%lanes]:
		a.replays++
	default:
		if n/lanes > a.seen[n%lanes] {
			a.faults = append(a.faults, fmt.Sprintf("%d came before %d", n, n-lanes))
		}
		a.seen[n%lanes] = n/lanes + 1
		a.distinct++
	}
}

// Write notes each line. It is for one goroutine at a time.
func (a *audit) Write(p []byte) (int, error) {
	a.partial = append(a.partial, p...)
	for {
		line, rest, ok := bytes.Cut(a.partial, []byte("\n"))
		if !ok {
			return len(p), nil
		}
		a.note(line)
		a.partial = rest
	}
}

func (a *audit) count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.distinct
}

// await waits for count different messages, and fails at the first fault.
func (a *audit) await(t *testing.T, count int) {
	t.Helper()
	eventually(t, fmt.Sprintf("%d messages are delivered", count), func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		require.Empty(t, a.faults[:min(len(a.faults), 10)])
		return a.distinct >= count
	})
}

// requireStoredOnce has a fresh group read exactly the first count messages.
func requireStoredOnce(t *testing.T, s *server, count int) {
	t.Helper()
	var fresh audit
	s.consume(&fresh, "fresh", "--idle", "100ms", "--concurrency", "8").succeeds()
	require.Empty(t, fresh.faults)
	require.Zero(t, fresh.replays, "the publisher repeated messages")
	require.Equal(t, count, fresh.distinct)
}
