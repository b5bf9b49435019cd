package partition

import (
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
)

const (
	// batchBytes seals a batch, because reading one message reads all of its batch.
	batchBytes = 256 << 10
	// confirmDelay is how long confirms wait for another write to ride in. One
	// of their own would keep the next publish waiting behind its fsync.
	confirmDelay = 20 * time.Millisecond
)

// writes is the records on their way to the store: open, sealed, in flight, durable.
type writes struct {
	open       journal.Builder
	confirming []*group // those with confirms for the open batch
	confirmDue *timer
	sealed     []*journal.Batch
	deletes    []store.Range
	deleting   uint64 // the bytes in deletes
	wanted     bool
	// strong means that they have changes from before the topic became eventual.
	strong bool
	// decided has the halves whose decisions are in open or sealed batches.
	decided []decidedHalf
	// then is what to do once those batches are durable.
	then []func()

	inFlight struct {
		exists       bool
		then         []func()
		last         position
		decided      []decidedHalf
		closed       *segment // if the write has a checkpoint
		moreToDelete bool
	}
	durable position
}

// WantsWrite reports whether the caller should call Take soon.
func (p *Partition) WantsWrite() bool { return p.writes.wanted }

// Sync asks for every change so far to be written. It reports whether that
// needs another Take; if not, the write in flight, if any, has them all.
func (p *Partition) Sync() bool {
	p.writes.wanted = p.writes.wanted || len(p.writes.confirming) > 0
	return p.writes.wanted
}

// whenDurable calls do once every change so far is, which may be now.
func (p *Partition) whenDurable(do func()) {
	switch w := &p.writes; {
	case p.Sync():
		w.then = append(w.then, do)
	case w.inFlight.exists:
		w.inFlight.then = append(w.inFlight.then, do)
	default:
		do()
	}
}

// Checkpoint asks for a checkpoint in the next write, unless nothing has changed since the last.
func (p *Partition) Checkpoint() {
	if p.Sync() || len(p.openSegment().index.Batches) > 0 {
		p.checkpoint.wanted, p.writes.wanted = true, true
	}
}

// nextSequence is the batch that will hold the latest change.
func (p *Partition) nextSequence() uint64 {
	if p.writes.open.Empty() && len(p.writes.confirming) == 0 {
		return p.last.sequence
	}
	return p.last.sequence + 1
}

func (p *Partition) sealIfFull() {
	if p.writes.open.MessageBytes() >= batchBytes {
		p.seal()
	}
}

// seal ends the open batch, if it has anything.
func (p *Partition) seal() {
	w := &p.writes
	p.recordConfirms()
	if w.open.Empty() {
		return
	}
	batch := w.open.Seal(journal.Header{
		Partition: p.id, Epoch: p.epoch, Sequence: p.last.sequence + 1,
		Previous: p.last.checksum, FirstOffset: p.last.nextOffset, Time: p.now,
	})
	p.addBatch(batch)
	w.sealed = append(w.sealed, batch)
}

// addBatch makes a batch, sealed or replayed, the journal's last.
func (p *Partition) addBatch(b *journal.Batch) {
	p.last = position{sequence: b.Sequence, nextOffset: b.NextOffset(), checksum: b.Checksum}
	s := p.openSegment()
	if len(s.index.Batches) == 0 {
		s.firstTime = b.Time
	}
	s.index.Batches = append(s.index.Batches, journal.BatchSize{Count: uint32(b.Count()), Bytes: uint32(len(b.Data)), Time: b.Time})
	s.index.AddTrail(b)
	s.times.add(int(b.FirstOffset-s.first), b.Count(), b.Time)
	s.lastSequence, s.lastTime = b.Sequence, b.Time
	s.bytes += uint64(len(b.Data))
	p.bytes += uint64(len(b.Data))
}

// Take returns the next write, and the batches in it. The caller must not
// Take again before it has called Durable.
func (p *Partition) Take() (store.Write, []*journal.Batch) {
	p.seal()
	w := &p.writes
	write, batches := store.Write{Partition: p.id, Epoch: p.epoch}, w.sealed
	// Halves and messages from before the setting changed keep their guarantees.
	write.Eventual, w.strong = p.cfg.Eventual && !w.strong && len(p.undecided) == 0, false
	for _, b := range batches {
		position := store.Position{NextOffset: b.NextOffset(), Sequence: b.Sequence}
		write.Batches = append(write.Batches, store.Batch{Position: position, Data: b.Data})
	}
	w.inFlight.closed, w.inFlight.moreToDelete = nil, false
	if p.checkpoint.wanted || p.segmentIsFull() {
		w.inFlight.closed, write.Chunks = p.takeCheckpoint()
		w.inFlight.moreToDelete = w.deleting >= deleteBytes
		write.Deletes, w.deletes, w.deleting = w.deletes, nil, 0
	}
	write.Chunks = append(write.Chunks, p.dedup.takePages()...)
	w.inFlight.last, w.inFlight.decided = p.last, w.decided
	w.inFlight.exists, w.inFlight.then = true, w.then
	w.sealed, w.decided, w.then, w.wanted = nil, nil, nil, false
	return write, batches
}

// Durable says that the write from Take is on disk, and lets the lanes see it.
func (p *Partition) Durable() {
	w := &p.writes
	w.durable = w.inFlight.last
	p.dedup.durable = p.dedup.taken
	p.dedup.dropBefore(max(p.dedup.durable, maxRecentEntries) - maxRecentEntries)
	p.wantPagesDeleted()
	for _, decided := range w.inFlight.decided {
		p.releaseHalf(decided)
	}
	for _, do := range w.inFlight.then {
		do()
	}
	w.inFlight.exists, w.inFlight.decided, w.inFlight.then = false, nil, nil
	p.feedTouched()
	p.resumeExpiry()
	if w.inFlight.closed != nil {
		w.inFlight.closed.index = nil
	}
	if w.inFlight.moreToDelete {
		p.untrimmed = p.trim()
	}
}
