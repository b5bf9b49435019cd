package main

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// gatedClient delivers and acks nothing, after the first, until so many publishes wait at once.
type gatedClient struct {
	client
	handle   func([]byte) error
	calls    atomic.Int64
	opensAt  int64
	unlocked chan struct{}
}

func (c *gatedClient) consume(_ context.Context, handle func([]byte) error) error {
	c.handle = handle
	return nil
}

func (c *gatedClient) publish(_ context.Context, events []event) error {
	if call := c.calls.Add(1); call == c.opensAt {
		close(c.unlocked)
	} else if call > 1 {
		select {
		case <-c.unlocked:
		case <-time.After(patience):
			return errors.New("the schedule waited for an ack")
		}
	}
	return c.handle(events[0].payload)
}

func TestLatencyKeepsItsScheduleWithoutAcks(t *testing.T) {
	// One to connect, 10 to warm up and 50 that are timed.
	c := &gatedClient{opensAt: 61, unlocked: make(chan struct{})}
	l := newLedger(throughputKeys, func(err error) { t.Error(err) })
	start := time.Now()
	figures, err := latency(t.Context(), c, l, timing{duration: 100 * time.Millisecond})
	require.NoError(t, err)
	assert.EqualValues(t, 61, l.handled.Load())
	assert.GreaterOrEqual(t, time.Since(start), 60*time.Millisecond)
	// The first that is timed waits for 49 beats, less however late it was sent.
	assert.GreaterOrEqual(t, figures[1]+figures[2], 40.0)
}

func TestNoCallComesBeforeItIsDue(t *testing.T) {
	var calls []int
	lateness, err := onSchedule(t.Context(), 5, time.Millisecond, func(i int) { calls = append(calls, i) })
	require.NoError(t, err)
	assert.Equal(t, []int{0, 1, 2, 3, 4}, calls)
	assert.Equal(t, 4*time.Millisecond, lateness[4].sent.Sub(lateness[0].sent))
	assert.GreaterOrEqual(t, lateness.percentile(1), 0.0)
}
