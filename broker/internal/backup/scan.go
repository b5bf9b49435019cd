package backup

import (
	"context"
	"io"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
)

// scanner reads a file, and refuses frames that do not add up to a broker.
type scanner struct {
	Summary
	in *reader
	// awaited has the catalog's partitions that have not come yet.
	awaited map[uint64]catalog.Partition
	current catalog.Partition // zero while the catalog lasts
}

func newScanner(r io.Reader) (*scanner, error) {
	in, err := newReader(r)
	if err != nil {
		return nil, err
	}
	f, err := in.read()
	if err != nil {
		return nil, err
	}
	if f.kind != kindHeader || len(f.key) != len(uuid.Nil) || len(f.data) != 8 {
		return nil, corruptf("it has no header")
	}
	summary := Summary{Broker: uuid.UUID(f.key), Time: time.Unix(0, int64(be.Uint64(f.data)))}
	return &scanner{Summary: summary, in: in, awaited: map[uint64]catalog.Partition{}}, nil
}

// scan passes on each frame after the header. The end comes only if all before it was sound.
func (s *scanner) scan(ctx context.Context, each func(frame) error) error {
	for ctx.Err() == nil {
		f, err := s.in.read()
		if err == nil {
			err = s.check(f)
		}
		if err == nil {
			err = each(f)
		}
		if s.Bytes = s.in.bytes; err != nil || f.kind == kindEnd {
			return err
		}
	}
	return context.Cause(ctx)
}

func (s *scanner) check(f frame) error {
	inCatalog := s.current.ID == 0
	switch {
	case f.kind == kindEntry && inCatalog && len(f.data) > 0 && f.entry().Portable():
		t, _, err := f.entry().AsTopic()
		for index, p := range t.Partitions {
			s.awaited[p.ID] = t.Partition(index)
		}
		return err
	case f.kind == kindPartition && len(f.key) == 8 && s.awaited[be.Uint64(f.key)].ID != 0:
		s.current = s.awaited[be.Uint64(f.key)]
		delete(s.awaited, s.current.ID)
		s.count(s.current)
		return nil
	case !inCatalog && (f.kind == kindChunk || f.kind == kindBatch && len(f.key) == 16):
		return s.inspect(s.current, f)
	case f.kind == kindEnd && len(s.awaited) > 0:
		return corruptf("it lacks %d of its catalog's partitions", len(s.awaited))
	case f.kind == kindEnd:
		return nil
	}
	return corruptf("a frame of kind %q is out of place before byte %d", rune(f.kind), s.in.bytes)
}

func (f frame) entry() catalog.Entry { return catalog.Entry{Key: string(f.key), Value: f.data} }

// Check reads a file to its end, and fails where Import would because of it.
func Check(ctx context.Context, r io.Reader) (Summary, error) {
	s, err := newScanner(r)
	if err != nil {
		return Summary{}, err
	}
	err = s.scan(ctx, func(frame) error { return nil })
	return s.Summary, err
}
