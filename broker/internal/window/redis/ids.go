package redis

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/lanemq/lanemq/broker/internal/window"
)

// A partition is one hash, so a flush, a failover or a move between a Cluster's
// servers takes its mark and its entries together. The field "state" has the
// mark. Every other field is a bucket, named by the first 20 bits of its IDs,
// whose value is their entries, oldest first:
//
//	bytes 2 to 13 of the ID | offset (8) | time (8) | half the window, in ms (4)
//
// A field for each ID would cost some 50 bytes more for each. As it is, a lookup
// is one probe, and the hash's table stops growing at a million fields.
const (
	bucketBytes = 3
	restFrom    = 2
	idBytes     = 14
	restBytes   = idBytes - restFrom
	entryBytes  = restBytes + 8 + 8 + 4
	markBytes   = 16
)

var be = binary.BigEndian

// key has the number of the layout, so that another layout starts empty.
func key(p window.Partition) string { return fmt.Sprintf("lanemq:dedup:1:{%s:%d}", p.Broker, p.ID) }

func bucketOf(id *window.ID) uint32 { return be.Uint32(id[:]) >> 12 }

// byBucket makes a script's request from n IDs: for each bucket its name, a
// length, and the size bytes that write appends for each of its IDs. That is
// cheaper at both ends than an argument for each.
func byBucket(n int, id func(int) *window.ID, size int, write func([]byte, int) []byte) []byte {
	order := make([]uint64, n)
	for i := range order {
		order[i] = uint64(bucketOf(id(i)))<<32 | uint64(i)
	}
	slices.Sort(order)
	request := make([]byte, 0, n*(bucketBytes+4+size))
	for len(order) > 0 {
		bucket, count := order[0]>>32, 1
		for count < len(order) && order[count]>>32 == bucket {
			count++
		}
		request = be.AppendUint32(append(request, byte(bucket>>12), byte(bucket>>4), byte(bucket<<4)), uint32(count*size))
		for _, o := range order[:count] {
			request = write(request, int(uint32(o)))
		}
		order = order[count:]
	}
	return request
}

// Lookup implements [window.Store].
func (s *Store) Lookup(ctx context.Context, p window.Partition, ids []window.ID) (window.Mark, []window.Entry, error) {
	request := byBucket(len(ids), func(i int) *window.ID { return &ids[i] }, restBytes,
		func(b []byte, i int) []byte { return append(b, ids[i][restFrom:idBytes]...) })
	reply, err := s.run(ctx, lookupScript, p, request)
	if err != nil {
		return window.Mark{}, nil, err
	}
	mark, rest, err := parseMark(reply)
	if len(rest) == 0 {
		return mark, nil, err
	}
	found := make(map[[idBytes]byte][]byte, len(rest)/(bucketBytes+entryBytes))
	for hit := range slices.Chunk(rest, bucketBytes+entryBytes) {
		id := [idBytes]byte{hit[0], hit[1]}
		copy(id[restFrom:], hit[bucketBytes:])
		found[id] = hit[bucketBytes+restBytes:]
	}
	entries := make([]window.Entry, 0, len(found))
	for _, id := range ids {
		if value, ok := found[[idBytes]byte(id[:])]; ok {
			entries = append(entries, window.Entry{ID: id, Offset: be.Uint64(value), Time: int64(be.Uint64(value[8:]))})
		}
	}
	return mark, entries, nil
}

// Add implements [window.Store].
func (s *Store) Add(ctx context.Context, p window.Partition, a window.Addition) (window.Mark, error) {
	entries := window.Latest(a.Entries)
	grace := min(max(1, a.Window.Milliseconds()/2), math.MaxUint32)
	earliest, latest := math.MaxInt64-grace, int64(math.MinInt64)
	request := byBucket(len(entries), func(i int) *window.ID { return &entries[i].ID }, entryBytes, func(b []byte, i int) []byte {
		e := &entries[i]
		earliest, latest = min(earliest, e.Time), max(latest, e.Time)
		b = be.AppendUint64(append(b, e.ID[restFrom:idBytes]...), e.Offset)
		return be.AppendUint32(be.AppendUint64(b, uint64(e.Time)), uint32(grace))
	})
	reply, err := s.run(ctx, addScript, p, request, packMark(a.From), packMark(a.To), latest, earliest+grace)
	if err != nil {
		return window.Mark{}, err
	}
	mark, _, err := parseMark(reply)
	return mark, err
}

// Expire implements [window.Store]. It reads every bucket, in short steps, but
// only when an entry is half its window overdue. A sweep that is interrupted
// goes on in the next call, on any node.
func (s *Store) Expire(ctx context.Context, p window.Partition, before int64) error {
	for mayBegin := true; ; {
		outcome, err := s.run(ctx, expireScript, p, before, mayBegin)
		if err != nil || outcome == "done" {
			return err
		}
		mayBegin = mayBegin && outcome != "began"
	}
}

// Clear implements [window.Store].
func (s *Store) Clear(ctx context.Context, p window.Partition) error {
	_, err := s.call(ctx, func() (string, error) { return "", s.client.Unlink(ctx, key(p)).Err() })
	return err
}

func packMark(m window.Mark) []byte {
	return be.AppendUint64(be.AppendUint64(nil, m.Count), m.Checksum)
}

// parseMark also returns what follows the mark, which is whole hits.
func parseMark(reply string) (window.Mark, []byte, error) {
	b := []byte(reply)
	if len(b) < markBytes || (len(b)-markBytes)%(bucketBytes+entryBytes) != 0 {
		return window.Mark{}, nil, errors.New("the dedup store holds a malformed entry: delete the keys lanemq:dedup:* to have them rebuilt")
	}
	return window.Mark{Count: be.Uint64(b), Checksum: be.Uint64(b[8:])}, b[markBytes:], nil
}
