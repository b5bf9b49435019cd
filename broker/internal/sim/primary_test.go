package sim

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
)

var (
	writeLost       = newEvent("a write is lost")
	writeUnanswered = newEvent("a write lands and its answer is lost")
	writeLate       = newEvent("a write is given up while on its way")
	writeSlow       = newEvent("a write is slow")
	lateWriteLanded = newEvent("a write lands after its primary has ended")
	claimLost       = newEvent("a claim loses to a rival's")
	readDamaged     = newEvent("a load reads damaged data")
	indexRead       = newEvent("a segment's index is read back")
)

// primary drives one real partition for one epoch, as package primary does.
type primary struct {
	process
	w     *world
	epoch uint64
	state *partition.Partition // nil while it loads
	// Its time is the world's plus origin.
	origin  int64
	timerAt int64
	// unleased means that its node's lease has ended. It goes on with producers, since
	// the fence alone must keep data safe. A rogue goes on with consumers too.
	unleased, rogue bool

	// next and inFlight have what waits for each of the two writes.
	next, inFlight   []func()
	queued, writing  bool
	reading, polling bool
	// changedAt is when the next write got its first change, or 0.
	changedAt int64
	sessions  []*session
	indexer
}

// elect gives the partition to a new primary, whatever has become of the last.
func (w *world) elect() {
	p := &primary{w: w, epoch: w.store.epoch + 1, timerAt: math.MaxInt64}
	w.owner = p
	w.after(w.upTo(w.takeover), nil, func() {
		if w.store.epoch != p.epoch-1 {
			w.saw(claimLost)
			p.end()
			return
		}
		w.store.epoch++
		w.logf("primary %d has claimed", p.epoch)
		p.later(func() {
			chunks := w.store.readChunks(partition.StatePrefix)
			p.later(func() { p.load(chunks) })
		})
	})
}

func (p *primary) later(do func()) { p.w.after(p.w.latency(), &p.process, do) }

func (p *primary) fenced() bool { return p.epoch != p.w.store.epoch }

func (p *primary) end() {
	if p.dead {
		return
	}
	p.dead = true
	p.w.logf("primary %d ends", p.epoch)
	p.closeSessions()
	if p.w.owner == p {
		p.w.elect()
	}
}

// fail is for stored data that seems wrong. Only a successor's writes excuse that.
func (p *primary) fail(err error) {
	if !p.fenced() {
		p.w.violate(durable, "primary %d cannot use what is stored: %v", p.epoch, err)
	}
	p.end()
}

func (p *primary) load(chunks []store.Chunk) {
	w := p.w
	if !p.fenced() && w.faulty && w.chance(0.2) {
		p.loadDamaged(chunks)
	}
	state, err := p.replay(chunks, func(stored [][]byte) [][]byte { return stored })
	if err == nil {
		state.Start(w.storeClock())
	}
	for err == nil {
		segment, wanted := state.WantedIndex(true)
		if !wanted {
			break
		}
		err = p.provideIndex(state, segment, w.store.chunks[partition.IndexKey(segment)])
	}
	if err == nil {
		state.CatchUp(state.Now())
		err = state.Configure(w.config.Settings)
	}
	if err != nil {
		p.fail(err)
		return
	}
	w.logf("primary %d has loaded", p.epoch)
	p.state, p.origin, p.unsure = state, state.Now()-int64(w.now), state.WantsIndexing()
	p.do(func() {})
}

func (p *primary) replay(chunks []store.Chunk, read func([][]byte) [][]byte) (*partition.Partition, error) {
	state, err := partition.Restore(1, p.epoch, p.w.config, chunks)
	if err != nil {
		return nil, err
	}
	var stored [][]byte
	for _, b := range p.w.store.batches[p.w.store.from(state.ReplayFrom()):] {
		stored = append(stored, b.Data)
	}
	for _, data := range read(stored) {
		batch, err := journal.DecodeBatch(data)
		if err == nil {
			err = state.Replay(batch)
		}
		if err != nil {
			return nil, err
		}
	}
	return state, nil
}

// loadDamaged flips a bit in a chunk or batch, or leaves one out. The load must notice.
func (p *primary) loadDamaged(chunks []store.Chunk) {
	w, damaged := p.w, false
	flip := func(data []byte) []byte {
		data = slices.Clone(data)
		data[w.IntN(len(data))] ^= 1 << w.IntN(8)
		return data
	}
	if chunks = slices.Clone(chunks); len(chunks) > 1 && w.chance(0.5) {
		if i := w.IntN(len(chunks)); w.chance(0.5) {
			chunks[i].Data = flip(chunks[i].Data)
		} else {
			chunks = slices.Delete(chunks, i, i+1)
		}
		damaged = true
	}
	_, err := p.replay(chunks, func(stored [][]byte) [][]byte {
		if damaged || len(stored) == 0 {
			return stored
		}
		damaged = true
		// A journal without its last batch looks like one that never had it.
		i := w.IntN(len(stored))
		if i < len(stored)-1 && w.chance(0.5) {
			return slices.Delete(stored, i, i+1)
		}
		stored[i] = flip(stored[i])
		return stored
	})
	if !damaged {
		return
	}
	if w.saw(readDamaged); !errors.Is(err, journal.ErrCorrupt) {
		w.violate(accounted, "a load of damaged data gives the error %v", err)
	}
}

func (p *primary) provideIndex(state *partition.Partition, segment uint64, data []byte) (err error) {
	var index *journal.Index
	if data != nil {
		if index, err = journal.DecodeIndex(segment, data); err != nil {
			return err
		}
	}
	p.w.saw(indexRead)
	return state.ProvideIndex(segment, index)
}

// do runs a command, and then starts what the partition asks for.
func (p *primary) do(command func()) {
	if p.dead {
		return
	}
	w, state, now := p.w, p.state, p.origin+int64(p.w.now)
	w.ledger.horizon = max(w.ledger.horizon, now)
	state.Advance(now)
	if command(); p.dead {
		return
	}
	if state.WantsWrite() && p.changedAt == 0 {
		p.changedAt = now
	}
	if state.WantsWrite() && !p.queued {
		p.queued = true
		w.after(w.upTo(w.slowness/4), &p.process, func() { p.do(p.write) })
	}
	if segment, wanted := state.WantedIndex(false); wanted && !p.reading {
		p.reading = true
		p.later(func() { p.readIndex(segment) })
	}
	if f := state.NextFetch(); f != nil {
		p.later(func() { p.fetch(f) })
	}
	if !p.indexing && (p.unsure || state.WantsIndexing()) {
		p.indexing = true
		p.later(func() { p.index(nil) })
	}
	if state.TakeDueChanges(); !p.polling && state.HasDue(producerGroup) {
		p.polling = true
		p.later(p.checkBack)
	}
	if at := state.Deadline(); at < p.timerAt {
		p.timerAt = at
		w.after(time.Duration(max(at-now, 0)), &p.process, func() {
			if p.timerAt == at {
				p.do(func() { p.timerAt = math.MaxInt64 })
			}
		})
	}
}

// whenDurable is called within a command.
func (p *primary) whenDurable(answer func()) {
	switch {
	case p.state.Sync():
		p.next = append(p.next, answer)
	case p.writing:
		p.inFlight = append(p.inFlight, answer)
	default:
		answer()
	}
}

func (p *primary) write() {
	w, since := p.w, p.changedAt
	write, _ := p.state.Take()
	p.inFlight, p.next, p.writing, p.changedAt = p.next, nil, true, 0
	delay, outcome := w.upTo(w.fsync), p.written
	switch {
	case w.inject(writeLost, 0.2):
		w.after(w.upTo(100*ms), &p.process, p.end)
		return
	case w.inject(writeUnanswered, 0.2):
		outcome = p.end
	case w.inject(writeLate, 0.2):
		w.after(delay, &p.process, p.end)
		delay += w.upTo(4 * w.takeover)
	case w.inject(writeSlow, 1):
		delay += w.upTo(500 * ms)
	}
	w.after(delay, nil, func() {
		if !w.land(write, since) {
			outcome = p.end
		} else if p.dead {
			w.saw(lateWriteLanded)
		}
		p.later(outcome)
	})
}

func (p *primary) written() {
	p.do(func() {
		answers := p.inFlight
		p.inFlight, p.writing, p.queued = nil, false, false
		p.state.Durable()
		for _, answer := range answers {
			answer()
		}
	})
}

func (p *primary) readIndex(segment uint64) {
	data := p.w.store.chunks[partition.IndexKey(segment)]
	p.later(func() {
		p.do(func() {
			p.reading = false
			if err := p.provideIndex(p.state, segment, data); err != nil {
				p.fail(err)
			}
		})
	})
}

// fetch sometimes stops early, as at its limit on bytes.
func (p *primary) fetch(f *partition.Fetch) {
	offsets := f.Offsets
	if len(offsets) > 1 && p.w.chance(0.2) {
		offsets = offsets[:1+p.w.IntN(len(offsets))]
	}
	messages := p.w.store.read(offsets)
	if len(messages) < len(offsets) && p.state.Retains(offsets[len(messages)]) {
		p.fail(journal.Corruptf("message %d is missing", offsets[len(messages)]))
		return
	}
	p.later(func() { p.do(func() { p.state.Fetched(f, messages) }) })
}
