package main

import (
	"bytes"
	"compress/flate"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// faultyClient delivers what was published, as its fault has changed it.
type faultyClient struct {
	fault    func([][]byte) [][]byte
	payloads [][]byte
}

func (c *faultyClient) publish(_ context.Context, events []event) error {
	for _, e := range events {
		c.payloads = append(c.payloads, e.payload)
	}
	return nil
}

func (c *faultyClient) consume(_ context.Context, handle func([]byte) error) error {
	for _, payload := range c.fault(c.payloads) {
		if err := handle(payload); err != nil {
			return err
		}
	}
	return nil
}

func (*faultyClient) close() error { return nil }

func TestARunFailsOnEachKindOfViolation(t *testing.T) {
	threeOfOneKey := workload{keys: 1, run: oneFigure(func(ctx context.Context, c client, l *ledger, _ timing) (float64, error) {
		if err := c.publish(ctx, []event{l.newEvent(0), l.newEvent(0), l.newEvent(0)}); err != nil {
			return 0, err
		}
		if err := c.consume(ctx, func(payload []byte) error { l.record(payload); return nil }); err != nil {
			return 0, err
		}
		return 0, l.drain(ctx)
	})}
	for name, c := range map[string]struct {
		fault func(p [][]byte) [][]byte
		want  error
	}{
		"none":          {func(p [][]byte) [][]byte { return p }, nil},
		"last lost":     {func(p [][]byte) [][]byte { return p[:2] }, errLost},
		"first lost":    {func(p [][]byte) [][]byte { return p[1:] }, errOutOfOrder},
		"last repeated": {func(p [][]byte) [][]byte { return append(p, p[2]) }, errRepeated},
		"swapped":       {func(p [][]byte) [][]byte { return [][]byte{p[0], p[2], p[1]} }, errOutOfOrder},
		"cut short":     {func(p [][]byte) [][]byte { return [][]byte{p[0][1:]} }, errDamaged},
		"bit flipped":   {func(p [][]byte) [][]byte { p[1][100] ^= 1; return p }, errDamaged},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, err := threeOfOneKey.measure(t.Context(), &faultyClient{fault: c.fault}, timing{duration: time.Second})
				assert.ErrorIs(t, err, c.want)
			})
		})
	}
}

func TestPayloadsDoNotCompress(t *testing.T) {
	const events = 1000
	var compressed bytes.Buffer
	w, err := flate.NewWriter(&compressed, flate.BestCompression)
	require.NoError(t, err)
	l := newLedger(1, nil)
	for range events {
		_, err := w.Write(l.newEvent(0).payload)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	assert.GreaterOrEqual(t, compressed.Len(), events*payloadBytes)
}
