package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// pageBytes is about how much is read from a store, or written to it, at once.
const pageBytes = 4 << 20

// located is a partition, and the index of its store.
type located struct {
	catalog.Partition
	store int
}

// locate lists the catalog's partitions, and fails if one is in none of the stores.
func locate(entries []catalog.Entry, stores []uuid.UUID) (all []located, _ error) {
	for _, e := range entries {
		if !e.Portable() {
			continue
		}
		t, _, err := e.AsTopic()
		if err != nil {
			return nil, err
		}
		for index, p := range t.Partitions {
			in := slices.Index(stores, p.Store)
			if in < 0 {
				return nil, fmt.Errorf("%s is in a store that was not given; list all of the cluster's stores", t.Partition(index))
			}
			all = append(all, located{t.Partition(index), in})
		}
	}
	return all, nil
}

// Export writes the stores as they were at one instant.
//
// A snapshot of one store is what a crash would have left, so nodes may run. No
// instant spans two databases, and a route's copy could be missing from one while
// the other has it confirmed. So a cluster with several must be stopped.
func Export(ctx context.Context, stores []Store, w io.Writer) (Summary, error) {
	ids, err := identify(ctx, stores)
	if err != nil {
		return Summary{}, err
	}
	still := func() error { return nil }
	if len(stores) > 1 {
		running := errors.New("a node is running, and several stores cannot be read at one instant; stop every node first")
		if still, err = awaitStillness(ctx, stores[0], running); err != nil {
			return Summary{}, err
		}
	}
	var snapshots []store.Snapshot
	for _, s := range stores {
		snapshot, err := s.Snapshot(ctx)
		if err != nil {
			return Summary{}, s.fail(err)
		}
		defer snapshot.Close()
		snapshots = append(snapshots, snapshot)
	}
	e := exporter{out: newWriter(w), Summary: Summary{Broker: ids[0], Time: time.Now()}}
	if err := still(); err != nil {
		return Summary{}, err
	}
	entries, err := snapshots[0].Entries(ctx)
	if err != nil {
		return Summary{}, stores[0].fail(err)
	}
	partitions, err := locate(entries, ids)
	if err != nil {
		return Summary{}, err
	}
	if err := e.catalog(entries); err != nil {
		return Summary{}, err
	}
	for _, p := range partitions {
		if err := e.partition(ctx, snapshots[p.store], p.Partition); err != nil {
			return Summary{}, fmt.Errorf("%s: %w", p, err)
		}
	}
	err = e.out.write(frame{kind: kindEnd})
	e.Bytes = e.out.bytes
	return e.Summary, err
}

type exporter struct {
	Summary
	out *writer
}

func (e *exporter) catalog(entries []catalog.Entry) error {
	err := e.out.write(frame{kindHeader, e.Broker[:], be.AppendUint64(nil, uint64(e.Time.UnixNano()))})
	for _, entry := range entries {
		if err == nil && entry.Portable() {
			err = e.out.write(frame{kindEntry, []byte(entry.Key), entry.Value})
		}
	}
	return err
}

func (e *exporter) partition(ctx context.Context, from store.Snapshot, p catalog.Partition) error {
	e.count(p)
	if err := e.out.write(frame{kind: kindPartition, key: be.AppendUint64(nil, p.ID)}); err != nil {
		return err
	}
	put := func(f frame) error {
		if err := e.inspect(p, f); err != nil {
			return err
		}
		if err := e.out.write(f); err != nil {
			return err
		}
		return context.Cause(ctx)
	}
	for next, more := (store.Position{}), true; more; {
		batches, err := from.Batches(ctx, p.ID, next, pageBytes)
		if err != nil {
			return err
		}
		for _, b := range batches {
			next = store.Position{NextOffset: b.Position.NextOffset, Sequence: b.Position.Sequence + 1}
			if err := put(frame{kindBatch, be.AppendUint64(be.AppendUint64(nil, b.Position.NextOffset), b.Position.Sequence), b.Data}); err != nil {
				return err
			}
		}
		more = len(batches) > 0
	}
	for next := ""; ; {
		chunks, err := from.Chunks(ctx, p.ID, next, pageBytes)
		if err != nil || len(chunks) == 0 {
			return err
		}
		for _, c := range chunks {
			next = c.Key + "\x00"
			if err := put(frame{kindChunk, []byte(c.Key), c.Data}); err != nil {
				return err
			}
		}
	}
}

func (s *Summary) count(p catalog.Partition) {
	if s.Partitions++; p.Index == 0 {
		s.Topics++
	}
}

// inspect notes a batch or chunk that is corrupt. It is carried as it is, so that
// one such partition does not keep all the others from having a backup.
func (s *Summary) inspect(p catalog.Partition, f frame) error {
	err := journal.Check("a stored value", f.data)
	if !errors.Is(err, journal.ErrCorrupt) {
		return err
	}
	if n := len(s.Damaged); n == 0 || s.Damaged[n-1] != p.String() {
		s.Damaged = append(s.Damaged, p.String())
	}
	return nil
}
