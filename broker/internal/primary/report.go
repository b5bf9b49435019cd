package primary

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/wire"
)

// State is how an owned partition is doing.
type State string

// The states, as the metrics name them.
const (
	Serving State = "serving"
	// NoPrimary is while it loads, or fails to.
	NoPrimary State = "no_primary"
	Corrupt   State = "corrupt"
	// Stuck means that its primary has not answered in time.
	Stuck State = "stuck"
)

// Report describes an owned partition. Only one that is Serving has more than a Topic and a State.
type Report struct {
	Topic  string
	State  State
	Status *wire.PartitionStatus
	// Before is the status at the previous report, or at the load. What has been
	// counted since then was counted on this node.
	Before *wire.PartitionStatus
	// Quotas are by "topic orders" or "domain shop".
	Quotas map[string]*wire.Quota
}

// Reports describes every owned partition as it is in memory, so it waits for no
// store. Those that have not answered when ctx ends are Stuck. Calls must not overlap.
func (s *Set) Reports(ctx context.Context) []Report {
	type answer struct {
		index int
		from  *Primary
		Report
	}
	s.mu.Lock()
	reports, answers, asked := make([]Report, 0, len(s.slots)), make(chan answer, len(s.slots)), 0
	for _, slot := range s.slots {
		index, r := len(reports), Report{Topic: slot.target.Topic, State: NoPrimary}
		// A primary that is stuck keeps one goroutine waiting, however often it is asked.
		if p := slot.running(); p != nil {
			if r.State = Stuck; p.reporting.CompareAndSwap(false, true) {
				asked++
				s.goroutines.Go(func() {
					report := p.report()
					p.reporting.Store(false)
					answers <- answer{index, p, report}
				})
			}
		} else if slot.err.GetCode() == wire.Code_CODE_CORRUPT {
			r.State = Corrupt
		}
		reports = append(reports, r)
	}
	s.mu.Unlock()

	for range asked {
		select {
		case a := <-answers:
			if a.State == Serving {
				a.Before, a.from.reported = a.from.reported, a.Status
			}
			reports[a.index] = a.Report
		case <-ctx.Done():
			return reports
		}
	}
	return reports
}

func (p *Primary) report() Report {
	r := Report{Topic: p.partition.Topic, State: NoPrimary}
	p.tell(func() {
		r.State, r.Status = Serving, p.state.Status()
		for _, q := range p.quotas {
			if r.Quotas == nil {
				r.Quotas = map[string]*wire.Quota{}
			}
			r.Quotas[q.of] = q.limit
		}
	})
	return r
}

// Load is how close a node is to its limits. With several stores, it has the worst of each.
type Load struct {
	Memory, MemoryLimit     int64
	InFlight, InFlightLimit int64
	// Pressed means that broadcasts are being shed.
	Pressed bool
	// Writing is for how long the oldest transaction in flight has run. One that hangs shows in no histogram.
	Writing time.Duration
	// FreeBytes is math.MaxUint64 unless a store is on a local disk.
	FreeBytes    uint64
	MinFreeBytes int64
}

// Load waits for no partition.
func (s *Set) Load() Load {
	l := Load{
		Memory: s.memory.Load(), MemoryLimit: s.cfg.LaneBytes, InFlightLimit: s.cfg.InFlightBytes, Pressed: s.nearlyFull(),
		FreeBytes: math.MaxUint64, MinFreeBytes: s.cfg.MinFreeBytes,
	}
	s.mu.Lock()
	writers := slices.Collect(maps.Values(s.writers))
	s.mu.Unlock()
	for _, w := range writers {
		l.InFlight, l.Pressed = max(l.InFlight, w.unwritten.used.Load()), l.Pressed || w.unwritten.pressed()
		if disk, local := w.store.(store.Disk); local {
			l.FreeBytes = min(l.FreeBytes, disk.FreeBytes())
		}
		w.mu.Lock()
		if !w.since.IsZero() {
			l.Writing = max(l.Writing, time.Since(w.since))
		}
		w.mu.Unlock()
	}
	return l
}
