package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/store"
)

const (
	// importEpoch is that of an import's writes. A node's claim comes after it.
	importEpoch = 1
	// maxWriteValues bounds the batches and chunks in one write.
	maxWriteValues = 4096
)

// Import fills empty stores from a file. It calls open only once the file's start is sound.
//
// A store's first write is its identity, marked as importing, and the last takes
// that mark off. Nodes refuse a marked store, and the first store is the first to
// get its mark and the last to lose it, so no crash leaves a part that can be run.
func Import(ctx context.Context, r io.Reader, newID bool, open func() ([]Store, error)) (Summary, error) {
	s, err := newScanner(r)
	if err != nil {
		return Summary{}, err
	}
	stores, err := open()
	if err != nil {
		return Summary{}, err
	}
	if newID {
		s.Broker = uuid.New()
	}
	im := importer{storeOf: map[uint64]*target{}}
	for i, opened := range stores {
		if err := checkEmpty(ctx, opened); err != nil {
			return Summary{}, err
		}
		t := &target{Store: opened, identity: catalog.Identity{Cluster: s.Broker, Store: s.Broker}}
		if i > 0 {
			t.identity.Store = uuid.New()
		}
		im.targets = append(im.targets, t)
	}
	err = im.begin(ctx)
	if err == nil {
		err = s.scan(ctx, func(f frame) error { return im.take(ctx, f) })
	}
	if err != nil && im.targets[0].version != 0 {
		err = fmt.Errorf("%w. No node will start on the unfinished import; delete the folder or drop the schema before you import again", err)
	}
	return s.Summary, err
}

func checkEmpty(ctx context.Context, s Store) error {
	entries, err := s.Changes(ctx, 0)
	if err != nil || len(entries) == 0 {
		return s.fail(err)
	}
	if found, _ := catalog.IdentityIn(entries); found.Importing {
		return s.fail(catalog.ErrImporting)
	}
	return s.fail(errors.New("it is not empty; import needs a folder or schema that no node has started on"))
}

type target struct {
	Store
	identity catalog.Identity
	version  uint64 // of the identity's entry
}

func (t *target) mark(ctx context.Context, importing bool) error {
	t.identity.Importing = importing
	version, err := t.put(ctx, t.identity.Entry(t.version))
	if err == nil {
		t.version = version
	}
	return err
}

type importer struct {
	targets []*target
	storeOf map[uint64]*target
	// write is the current partition's next, and has so many bytes.
	write store.Write
	bytes int
}

func (im *importer) begin(ctx context.Context) error {
	for _, t := range im.targets {
		if err := t.mark(ctx, true); err != nil {
			return err
		}
		if _, err := t.put(ctx, catalog.NewHistory(nil)); err != nil {
			return err
		}
	}
	return nil
}

func (im *importer) take(ctx context.Context, f frame) error {
	switch f.kind {
	case kindEntry:
		return im.putEntry(ctx, f.entry())
	case kindPartition:
		return im.startPartition(ctx, be.Uint64(f.key))
	case kindBatch:
		position := store.Position{NextOffset: be.Uint64(f.key), Sequence: be.Uint64(f.key[8:])}
		im.write.Batches = append(im.write.Batches, store.Batch{Position: position, Data: f.data})
	case kindChunk:
		im.write.Chunks = append(im.write.Chunks, store.Chunk{Key: string(f.key), Data: f.data})
	default:
		return im.finish(ctx)
	}
	if im.bytes += len(f.key) + len(f.data); im.bytes >= pageBytes || len(im.write.Batches)+len(im.write.Chunks) >= maxWriteValues {
		return im.flush(ctx)
	}
	return nil
}

// putEntry deals a topic's partitions to the stores in turn, with no owner. What
// was left of deleted topics was not exported, and a deletion under way is off.
func (im *importer) putEntry(ctx context.Context, e catalog.Entry) error {
	t, isTopic, err := e.AsTopic()
	if err != nil || isTopic && !t.Exists() {
		return err
	}
	if isTopic {
		t.Deleting, t.Garbage = uuid.Nil, nil
		for i, p := range t.Partitions {
			in := im.targets[len(im.storeOf)%len(im.targets)]
			im.storeOf[p.ID], t.Partitions[i] = in, catalog.Placement{ID: p.ID, Store: in.identity.Store}
		}
		e = t.Entry()
	}
	_, err = im.targets[0].put(ctx, e)
	return err
}

func (im *importer) startPartition(ctx context.Context, id uint64) error {
	if err := im.flush(ctx); err != nil {
		return err
	}
	im.write.Partition, im.write.Epoch = id, importEpoch
	in := im.storeOf[id]
	return in.fail(in.Claim(ctx, id, importEpoch-1))
}

func (im *importer) flush(ctx context.Context) error {
	if len(im.write.Batches)+len(im.write.Chunks) == 0 {
		return nil
	}
	in := im.storeOf[im.write.Partition]
	fenced, err := in.Write(ctx, []store.Write{im.write})
	if err == nil && fenced[0] {
		err = store.ErrConflict
	}
	im.write.Batches, im.write.Chunks, im.bytes = nil, nil, 0
	return in.fail(err)
}

func (im *importer) finish(ctx context.Context) error {
	if err := im.flush(ctx); err != nil {
		return err
	}
	for _, t := range slices.Backward(im.targets) {
		if err := t.mark(ctx, false); err != nil {
			return err
		}
	}
	return nil
}
