package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
)

// tally checks that each scanner's scans come once and in order, and counts who had them.
type tally struct {
	// done is closed at the last scan, or at the first that is wrong.
	done   chan struct{}
	finish func()

	mu       sync.Mutex
	last     map[string]int // by MQTT topic
	byWorker map[string]int
	total    int
	err      error
}

func newTally() *tally {
	done := make(chan struct{})
	return &tally{done: done, finish: sync.OnceFunc(func() { close(done) }), last: map[string]int{}, byWorker: map[string]int{}}
}

func (t *tally) add(worker, mqttTopic string, payload []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return
	}
	var s scan
	if err := json.Unmarshal(payload, &s); err != nil {
		t.err = fmt.Errorf("%s got something that is no scan from %s: %w", worker, mqttTopic, err)
	} else if want := t.last[mqttTopic] + 1; s.Number != want {
		t.err = fmt.Errorf("%s got scan %d of %s, and not %d", worker, s.Number, mqttTopic, want)
	}
	t.last[mqttTopic] = s.Number
	t.byWorker[worker]++
	if t.total++; t.err != nil || t.total == scanners*scansEach {
		t.finish()
	}
}

// report waits for every scan, and prints each worker's share.
func (t *tally) report(ctx context.Context, stdout io.Writer) error {
	select {
	case <-t.done:
	case <-ctx.Done():
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return t.err
	}
	if t.total < scanners*scansEach {
		return fmt.Errorf("only %d of %d scans came: %w", t.total, scanners*scansEach, ctx.Err())
	}
	for _, worker := range slices.Sorted(maps.Keys(t.byWorker)) {
		fmt.Fprintf(stdout, "%-9s %3d scans\n", worker, t.byWorker[worker])
	}
	return nil
}
