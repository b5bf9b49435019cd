// Package backup moves all of a broker's data between its stores and a file.
// It copies entries, batches and chunks as bytes, whatever their kind.
package backup

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// A file is the signature, a 32-bit format and a sum, then frames:
//
//	kind, key length, data length    8, 32 and 32 bits
//	sum
//	key, data
//	sum
//
// Each sum is the XXH64 of the whole file before it, so a frame that is missing
// or out of place shows, and a length is checked before it is believed. Later
// formats keep the start, which is how a flipped bit is told from a newer file.
// Numbers are big-endian.
const (
	// signature does not survive being handled as text.
	signature = "\x89LaneMQ export\r\n\x1a\n"
	format    = 1

	// maxFrameBytes is several times the largest index, of 32,768 keys and sub-keys.
	maxFrameBytes = 256 << 20
	bufferBytes   = 256 << 10
)

type kind byte

// The kinds of frame, in their order. The three from kindPartition on repeat.
const (
	kindHeader    kind = 'H' // key: the broker's ID; data: nanoseconds since 1970
	kindEntry     kind = 'N' // of the catalog
	kindPartition kind = 'P' // key: its ID
	kindBatch     kind = 'B' // key: next offset, sequence
	kindChunk     kind = 'C'
	kindEnd       kind = 'E'
)

type frame struct {
	kind      kind
	key, data []byte
}

var be = binary.BigEndian

type writer struct {
	out   *bufio.Writer // keeps its first error
	sum   *xxhash.Digest
	bytes int64
}

func newWriter(w io.Writer) *writer {
	out := &writer{out: bufio.NewWriterSize(w, bufferBytes), sum: xxhash.New()}
	_ = out.summed(be.AppendUint32([]byte(signature), format)) // the first frame reports it
	return out
}

// summed writes parts, and the sum after them.
func (w *writer) summed(parts ...[]byte) error {
	for _, part := range parts {
		_ = w.put(part)
	}
	return w.put(be.AppendUint64(nil, w.sum.Sum64()))
}

func (w *writer) put(part []byte) error {
	_, _ = w.sum.Write(part)
	w.bytes += int64(len(part))
	_, err := w.out.Write(part)
	return err
}

func (w *writer) write(f frame) error {
	if size := len(f.key) + len(f.data); size > maxFrameBytes {
		return fmt.Errorf("a stored value has %d bytes, and an export takes at most %d", size, maxFrameBytes)
	}
	_ = w.summed(be.AppendUint32(be.AppendUint32([]byte{byte(f.kind)}, uint32(len(f.key))), uint32(len(f.data))))
	err := w.summed(f.key, f.data)
	if err == nil && f.kind == kindEnd {
		err = w.out.Flush()
	}
	if err != nil {
		return fmt.Errorf("writing the export: %w", err)
	}
	return nil
}

type reader struct {
	in    *bufio.Reader
	sum   *xxhash.Digest
	bytes int64
	// sound is how many bytes have matched their sum.
	sound int64
}

func newReader(r io.Reader) (*reader, error) {
	in := &reader{in: bufio.NewReaderSize(r, bufferBytes), sum: xxhash.New()}
	start, err := in.in.Peek(len(signature))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, fmt.Errorf("reading the export: %w", err)
	case len(start) == 0:
		return nil, errors.New("the export is empty")
	case !bytes.HasPrefix([]byte(signature), start):
		return nil, errors.New("this is not a LaneMQ export; if it is one that was compressed, encrypted or copied as text, undo that first")
	}
	if start, err = in.summed(len(signature) + 4); err != nil {
		return nil, err
	}
	if found := be.Uint32(start[len(signature):]); found != format {
		return nil, fmt.Errorf("the export was written by a newer version of LaneMQ: it has format %d, and this version reads %d", found, format)
	}
	return in, nil
}

// summed reads n bytes, and checks the sum after them.
func (r *reader) summed(n int) ([]byte, error) {
	data := make([]byte, n+8)
	got, err := io.ReadFull(r.in, data)
	if r.bytes += int64(got); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fmt.Errorf("the export is truncated: it stops after %d bytes, before its end", r.bytes)
	} else if err != nil {
		return nil, fmt.Errorf("reading the export: %w", err)
	}
	if _, _ = r.sum.Write(data[:n]); r.sum.Sum64() != be.Uint64(data[n:]) {
		return nil, corruptf("bytes %d to %d do not match their checksum", r.sound, r.bytes)
	}
	_, _ = r.sum.Write(data[n:])
	r.sound = r.bytes
	return slices.Clip(data[:n]), nil
}

// read returns a frame that the caller may keep.
func (r *reader) read() (frame, error) {
	head, err := r.summed(1 + 4 + 4)
	if err != nil {
		return frame{}, err
	}
	keyBytes, dataBytes := int64(be.Uint32(head[1:])), int64(be.Uint32(head[5:]))
	if keyBytes+dataBytes > maxFrameBytes {
		return frame{}, corruptf("a frame has %d bytes, and the limit is %d", keyBytes+dataBytes, maxFrameBytes)
	}
	body, err := r.summed(int(keyBytes + dataBytes))
	if err != nil {
		return frame{}, err
	}
	f := frame{kind: kind(head[0]), key: body[:keyBytes], data: body[keyBytes:]}
	if f.kind != kindEnd {
		return f, nil
	}
	if _, err := r.in.Peek(1); err == nil {
		return frame{}, corruptf("there is more after its end, at byte %d", r.bytes)
	} else if !errors.Is(err, io.EOF) {
		return frame{}, fmt.Errorf("reading the export: %w", err)
	}
	return f, nil
}

func corruptf(format string, args ...any) error {
	return fmt.Errorf("the export is corrupt: "+format, args...)
}
