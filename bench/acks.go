package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
)

const ackRate = 10_000

// acks times each ack of an open loop, beside a file that takes the same load.
func acks(ctx context.Context, n *notebook) error {
	s := schedule{interval: time.Second / time.Duration(n.scaled(ackRate))}
	s.counted = max(1, int(n.duration/s.interval))
	s.warmUp = s.counted / 5
	floor, err := timeBareSyncs(ctx, n.dir, s)
	if err != nil {
		return err
	}
	n.noteAcks("bare write and fsync", floor, "", "")
	for _, store := range n.stores() {
		err := n.try(ctx, setup{name: store.name, system: store, keys: throughputKeys}, func(ctx context.Context, t *trial) error {
			if err := t.client.consume(ctx, t.record); err != nil {
				return err
			}
			return t.connected(func(c *lanemq.Client) error {
				fromDue, fromCall, err := timeAcks(ctx, c, t.ledger, s)
				if err != nil {
					return err
				}
				n.noteAcks(t.name, fromDue, "at least 99.6", "at least 99.996")
				// The difference is the pacer's lateness, with any stall of the client.
				n.note(t.name+", from the call, % under 1 ms", fromCall.percentUnder(time.Millisecond), thousandths, "")
				n.note(t.name+", from the call, p50 ms", fromCall.percentile(50), fine, "")
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *notebook) noteAcks(name string, all laps, aimAt1, aimAt10 string) {
	n.note(name+", % under 1 ms", all.percentUnder(time.Millisecond), thousandths, aimAt1)
	n.note(name+", % under 10 ms", all.percentUnder(10*time.Millisecond), thousandths, aimAt10)
	n.note(name+", p50 ms", all.percentile(50), fine, "")
	n.note(name+", p99 ms", all.percentile(99), fine, "")
	n.note(name+", longest ms", all.percentile(100), fine, "")
}

func thousandths(figure float64) string { return fmt.Sprintf("%.3f", figure) }

// timeAcks publishes one message a call, and never waits for an ack to send the next.
func timeAcks(ctx context.Context, c *lanemq.Client, l *ledger, s schedule) (fromDue, fromCall laps, err error) {
	producer, err := c.NewProducer(lanemq.ProducerConfig{})
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, producer.Close()) }()
	// The first call connects.
	if _, err := producer.Publish(ctx, l.newEvent(0).toLaneMQ()); err != nil {
		return nil, nil, err
	}

	type call struct {
		due, made time.Time
		result    *lanemq.Result
	}
	total := s.warmUp + s.counted
	calls := make(chan call, total)
	fromDue, fromCall = make(laps, 0, total), make(laps, 0, total)
	both, running := errgroup.WithContext(ctx)
	both.Go(func() error {
		defer close(calls)
		var key int
		return s.follow(running, func(due []time.Time) error {
			for _, at := range due {
				key = (key + 1) % len(l.keys)
				message, now := l.newEvent(key).toLaneMQ(), time.Now()
				calls <- call{at, now, producer.PublishAsync(running, message)}
			}
			return nil
		})
	})
	both.Go(func() error {
		// One partition acks in order, so no ack waits here behind a later one.
		for sent := range calls {
			if _, err := sent.result.Wait(); err != nil {
				return err
			}
			now := time.Now()
			fromDue, fromCall = append(fromDue, lap{sent.due, now}), append(fromCall, lap{sent.made, now})
		}
		return nil
	})
	if err := both.Wait(); err != nil {
		return nil, nil, err
	}
	return fromDue[s.warmUp:], fromCall[s.warmUp:], nil
}

// timeBareSyncs writes the records that are due, syncs, and starts again. Like
// the stores' logs it overwrites a file, which spares the sync a change of size.
func timeBareSyncs(ctx context.Context, parent string, s schedule) (all laps, err error) {
	const fileBytes, pageBytes = 8 << 20, 4 << 10
	dir, err := os.MkdirTemp(parent, "lanemq-bench-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	file, err := vfs.Default.Create(filepath.Join(dir, "log"), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	// A page at a time, or the kernel may cache it in larger units, and sync those whole.
	data := randomBytes(fileBytes)
	for page := range slices.Chunk(data, pageBytes) {
		if _, err := file.Write(page); err != nil {
			return nil, err
		}
	}
	if err := file.Sync(); err != nil {
		return nil, err
	}

	var offset int
	all = make(laps, 0, s.warmUp+s.counted)
	err = s.follow(ctx, func(due []time.Time) error {
		records := data[:min(len(due)*recordBytes, fileBytes)]
		if offset+len(records) > fileBytes {
			offset = 0
		}
		if _, err := file.WriteAt(records, int64(offset)); err != nil {
			return err
		}
		offset += len(records)
		err, now := file.SyncData(), time.Now()
		for _, at := range due {
			all = append(all, lap{at, now})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return all[s.warmUp:], nil
}
