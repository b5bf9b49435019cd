//go:build !race

// Watermill's TestReconnect reads a slice while another goroutine appends to
// it, so these tests cannot run under the race detector.

package lanemill_test

import (
	"context"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

// What TestReconnect does.
const (
	reconnectMessages = 10_000
	reconnectRestarts = 2
)

func TestNoRaceWatermillSuiteInOneLaneWithRestarts(t *testing.T) { oneLane.runWithRestarts(t) }

func TestNoRaceWatermillSuiteWithKeysAndRestarts(t *testing.T) { manyLanes.runWithRestarts(t) }

func (m suiteMode) runWithRestarts(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	var restarts atomic.Int32
	features := m.features()
	features.RestartServiceCommand = serveRestarts(t, func() {
		b.Restart()
		restarts.Add(1)
	})
	inGroup := m.constructor(b.Addr())
	tests.TestPubSub(t, features, func(t *testing.T) (message.Publisher, message.Subscriber) {
		pub, sub := inGroup(t, "suite")
		if !strings.Contains(t.Name(), "/TestReconnect/") {
			return pub, sub
		}
		t.Cleanup(func() { assert.EqualValues(t, reconnectRestarts, restarts.Load()) })
		return pub, lastMessageGate{Subscriber: sub, t: t}
	}, inGroup)
}

// serveRestarts returns a command that has this process call restart.
func serveRestarts(t *testing.T, restart func()) []string {
	self, err := os.Executable()
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var server sync.WaitGroup
	server.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			restart()
			_, err = conn.Write([]byte{0})
			assert.NoError(t, err)
			assert.NoError(t, conn.Close())
		}
	})
	t.Cleanup(func() {
		assert.NoError(t, listener.Close())
		server.Wait()
	})
	return []string{self, restartFlag, listener.Addr().String()}
}

// lastMessageGate mends a race in TestReconnect, which compares what it has
// received with a list of published messages that may still be growing. It
// delays the last message until that list is complete, and changes nothing else.
type lastMessageGate struct {
	message.Subscriber
	t *testing.T
}

func (g lastMessageGate) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	in, err := g.Subscriber.Subscribe(ctx, topic)
	if err != nil {
		return nil, err
	}
	out := make(chan *message.Message)
	var forwarder sync.WaitGroup
	forwarder.Go(func() {
		defer close(out)
		seen := map[string]bool{}
		for msg := range in {
			if !seen[msg.UUID] && len(seen) == reconnectMessages-1 {
				assert.Eventually(g.t, reconnectIsIdle, patience, 10*time.Millisecond)
			}
			seen[msg.UUID] = true
			select {
			case out <- msg:
			case <-g.t.Context().Done():
				return
			}
		}
	})
	g.t.Cleanup(func() {
		assert.NoError(g.t, g.Close())
		forwarder.Wait()
	})
	return out, nil
}

// reconnectIsIdle tells whether each goroutine that TestReconnect started has
// ended or waits on an empty channel. The test offers no other sign of that.
func reconnectIsIdle() bool {
	const test = "github.com/ThreeDotsLabs/watermill/pubsub/tests.TestReconnect"
	dump := make([]byte, 8<<20)
	dump = dump[:runtime.Stack(dump, true)]
	for goroutine := range strings.SplitSeq(string(dump), "\n\n") {
		state, frames, _ := strings.Cut(goroutine, "\n")
		idle := strings.Contains(state, "[chan receive") && strings.HasPrefix(frames, test)
		if strings.Contains(frames, "created by "+test) && !idle {
			return false
		}
	}
	return true
}
