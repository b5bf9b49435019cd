package pebble

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lanemq/lanemq/broker/internal/catalog"
)

func valueKey(version uint64, key string) []byte {
	return append(be.AppendUint64([]byte{spaceValue}, version), key...)
}

// Swap implements [catalog.Store].
func (s *Store) Swap(_ context.Context, e catalog.Entry) (version uint64, err error) {
	if err := s.decide(func() (err error) {
		version, err = s.swap(e)
		return err
	}); err != nil {
		return 0, err
	}
	return version, nil
}

func (s *Store) swap(e catalog.Entry) (uint64, error) {
	entryKey, lastKey := append([]byte{spaceEntry}, e.Key...), []byte{spaceLast}
	if version, err := s.number(entryKey); err != nil || version != e.Version {
		return 0, err
	}
	last, err := s.number(lastKey)
	if err != nil {
		return 0, err
	}
	version := be.AppendUint64(nil, last+1)
	err = s.commit(pebble.Sync, func(b *pebble.Batch) error {
		return errors.Join(
			b.Set(lastKey, version, nil), b.Set(entryKey, version, nil),
			b.Delete(valueKey(e.Version, e.Key), nil), b.Set(valueKey(last+1, e.Key), e.Value, nil),
		)
	})
	if err != nil {
		return 0, err
	}
	return last + 1, nil
}

// Changes implements [catalog.Store].
func (s *Store) Changes(ctx context.Context, after uint64) (entries []catalog.Entry, err error) {
	err = s.decide(func() (err error) {
		entries, err = changes(ctx, s.db, after)
		return err
	})
	return entries, err
}

func changes(ctx context.Context, in pebble.Reader, after uint64) ([]catalog.Entry, error) {
	var entries []catalog.Entry
	from := valueKey(after+1, "")
	err := scan(ctx, in, from, []byte{spaceValue}, func(key, value []byte) bool {
		if len(value) == 0 {
			value = nil
		}
		entries = append(entries, catalog.Entry{Key: string(key[len(from):]), Version: be.Uint64(key[1:]), Value: value})
		return true
	})
	return entries, err
}
