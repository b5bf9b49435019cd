package partition

import (
	"strings"

	"github.com/google/btree"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// maxRecordsBytes refuses a swap that would add to them.
	maxRecordsBytes = 256 << 20
	// recordsPageBytes ends a page. The record that passes it still goes in.
	recordsPageBytes = 1 << 20
	// recordOverheadBytes is roughly what one takes beside its key and value.
	recordOverheadBytes = 384
)

// records are the topic's expiring compare-and-swap values, not the journal's records.
type records struct {
	byKey   *btree.BTreeG[*swapped] // nil until there is one
	bytes   int
	version uint64
}

type swapped struct {
	*journal.Swap
	key   string
	timer *timer
}

func recordBytes(r *wire.Record) int {
	if len(r.GetValue()) == 0 {
		return 0
	}
	return recordOverheadBytes + 2*len(r.GetKey()) + len(r.GetValue())
}

// find returns an empty one for a key that has none.
func (r *records) find(key string) *swapped {
	missing := &swapped{key: key}
	if r.byKey != nil {
		if found, ok := r.byKey.Get(missing); ok {
			return found
		}
	}
	return missing
}

// SwapRecord returns the record's new version.
func (p *Partition) SwapRecord(request *wire.SwapRecordRequest) (uint64, *wire.Error) {
	asked := request.GetRecord()
	key, old := asked.GetKey(), p.records.find(asked.GetKey())
	switch err, grows := wire.CheckKey(key), recordBytes(asked)-recordBytes(old.GetRecord()); {
	case err != nil:
		return 0, err
	case key == "" || wire.PartitionOf([]byte(key), p.cfg.Routing.Partitions) != p.cfg.Index:
		return 0, invalidf("the record's key %.64q is empty, or belongs in another partition", key)
	case len(asked.GetValue()) > wire.MaxRecordBytes:
		return 0, wire.Errorf(wire.Code_CODE_TOO_LARGE, "the record has %d bytes; the limit is %d", len(asked.GetValue()), wire.MaxRecordBytes)
	case request.GetNonce() != 0 && request.GetNonce() == old.GetNonce():
		return old.GetRecord().GetVersion(), nil
	case asked.GetVersion() != old.GetRecord().GetVersion():
		return 0, wire.Errorf(wire.Code_CODE_CONFLICT, "record %.64q has version %d, not %d", key, old.GetRecord().GetVersion(), asked.GetVersion())
	case grows > 0 && p.records.bytes+grows > maxRecordsBytes:
		return 0, fullf("the partition would pass its limit of %d bytes of records", maxRecordsBytes)
	}
	swap := &journal.Swap{Record: &wire.Record{Key: key, Value: asked.GetValue()}, Nonce: request.GetNonce()}
	if len(asked.GetValue()) > 0 {
		swap.Record.Version = p.records.version + 1
	}
	if request.GetTtlMs() > 0 {
		swap.Expires = p.now + int64(boundedMillis(request.GetTtlMs()))
	}
	p.record(&journal.Record{Kind: &journal.Record_Swap{Swap: swap}})
	return swap.GetRecord().GetVersion(), nil
}

// putRecord may start a timer during replay, since none fires before Start.
func (p *Partition) putRecord(swap *journal.Swap) {
	r, record := &p.records, swap.GetRecord()
	key, old := record.GetKey(), r.find(record.GetKey())
	if r.byKey == nil {
		r.byKey = btree.NewG(treeDegree, func(a, b *swapped) bool { return a.key < b.key })
	}
	p.timers.cancel(old.timer)
	r.bytes, r.version = r.bytes+recordBytes(record)-recordBytes(old.GetRecord()), max(r.version, record.GetVersion())
	if len(record.GetValue()) == 0 {
		r.byKey.Delete(old)
		p.checkpoint.drop(recordKey(key))
		return
	}
	put := &swapped{Swap: swap, key: key}
	if r.byKey.ReplaceOrInsert(put); swap.GetExpires() != 0 {
		put.timer = p.timers.add(swap.GetExpires(), func() {
			p.record(&journal.Record{Kind: &journal.Record_Swap{Swap: &journal.Swap{Record: &wire.Record{Key: key}}}})
		})
	}
	p.checkpoint.put(recordKey(key), func() *journal.Chunk { return &journal.Chunk{Kind: &journal.Chunk_Swap{Swap: swap}} })
}

// ListRecords returns a page, whose records the caller must not change.
func (p *Partition) ListRecords(request *wire.ListRecordsRequest) (page []*wire.Record) {
	prefix, after, size := request.GetPrefix(), request.GetAfter(), 0
	if p.records.byKey == nil {
		return nil
	}
	p.records.byKey.AscendGreaterOrEqual(&swapped{key: max(prefix, after)}, func(s *swapped) bool {
		if !strings.HasPrefix(s.key, prefix) || request.GetExact() && s.key != prefix {
			return false
		}
		if s.key != after {
			page, size = append(page, s.GetRecord()), size+recordBytes(s.GetRecord())
		}
		return size < recordsPageBytes
	})
	return page
}
