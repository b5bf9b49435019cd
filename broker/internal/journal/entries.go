package journal

import (
	"iter"

	"github.com/cespare/xxhash/v2"

	"github.com/lanemq/lanemq/broker/internal/window"
)

// EntryBytes is the size of a dedup ID's entry: its digest, offset and time.
const EntryBytes = 16 + 8 + 8

// AppendEntry serializes e.
func AppendEntry(b []byte, e window.Entry) []byte {
	return le.AppendUint64(le.AppendUint64(append(b, e.ID[:]...), e.Offset), uint64(e.Time))
}

// Entries reads what AppendEntry has written.
func Entries(b []byte) iter.Seq[window.Entry] {
	return func(yield func(window.Entry) bool) {
		for rest := b; len(rest) >= EntryBytes; rest = rest[EntryBytes:] {
			if !yield(window.Entry{ID: window.ID(rest), Offset: le.Uint64(rest[16:]), Time: int64(le.Uint64(rest[24:]))}) {
				return
			}
		}
	}
}

// After returns the mark that follows m when e is added.
func After(m window.Mark, e window.Entry) window.Mark {
	var b [8 + EntryBytes]byte
	return window.Mark{Count: m.Count + 1, Checksum: xxhash.Sum64(AppendEntry(le.AppendUint64(b[:0], m.Checksum), e))}
}
