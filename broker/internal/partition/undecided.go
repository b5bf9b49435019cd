package partition

import (
	"slices"

	"github.com/google/btree"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// listedLanes is for each half, and is looked for among its first inspectedLanes.
	listedLanes, inspectedLanes = 8, 256
	// halvesPageBytes ends a page. The half that passes it still goes in.
	halvesPageBytes = 1 << 20
)

func (p *Partition) listByAge(h *half) {
	if p.byAge == nil {
		p.byAge = btree.NewG(treeDegree, func(a, b *half) bool {
			return a.GetTime() < b.GetTime() || a.GetTime() == b.GetTime() && a.GetFirstOffset() < b.GetFirstOffset()
		})
	}
	p.byAge.ReplaceOrInsert(h)
}

func (p *Partition) oldestUndecided() uint64 {
	if len(p.halves) == 0 {
		return 0
	}
	oldest, _ := p.byAge.Min()
	return p.ageMillis(oldest.GetTime())
}

// ListHalves returns a page of those that are undecided.
func (p *Partition) ListHalves(request *wire.ListHalvesRequest) (*wire.ListHalvesResponse, *wire.Error) {
	page, limit, from := &wire.ListHalvesResponse{}, int(request.GetLimit()), request.GetFrom()
	if limit < 1 || limit > wire.MaxListed {
		return nil, invalidf("the limit is %d; it must be from 1 to %d", limit, wire.MaxListed)
	}
	if len(request.GetTransaction()) > 0 {
		id, err := toID("transaction", request.GetTransaction())
		if err != nil {
			return nil, err
		}
		if committed, known := p.decisions.committed[id]; known {
			page.Committed = &committed
		} else if h := p.halves[id]; h != nil && h.place().Compare(from) >= 0 {
			page.Halves = append(page.Halves, p.describeHalf(h))
		}
		return page, nil
	}
	if len(p.halves) == 0 {
		return page, nil
	}
	size := 0
	p.byAge.AscendGreaterOrEqual(&half{Half: &journal.Half{Time: from.GetTime(), FirstOffset: from.GetOffset()}}, func(h *half) bool {
		if page.More = len(page.GetHalves()) == limit || size >= halvesPageBytes; page.GetMore() {
			return false
		}
		described := p.describeHalf(h)
		page.Halves, size = append(page.Halves, described), size+proto.Size(described)
		return true
	})
	return page, nil
}

func (h *half) place() *wire.Place { return &wire.Place{Time: h.GetTime(), Offset: h.GetFirstOffset()} }

func (p *Partition) describeHalf(h *half) *wire.UndecidedHalf {
	described := &wire.UndecidedHalf{
		Place: h.place(), AgeMs: p.ageMillis(h.GetTime()), Transaction: h.GetTransaction(), ProducerGroup: h.GetProducerGroup(),
		Database: h.GetDatabase(), Messages: uint32(len(h.GetLanes())), Checks: uint32(h.asked), InDoubt: h.checks > 0, Restored: p.isRestored(h),
	}
	for _, lane := range h.GetLanes()[:min(len(h.GetLanes()), inspectedLanes)] {
		same := func(l *wire.UndecidedHalf_Lane) bool {
			return l.GetKey() == lane.GetKey() && l.GetSubKey() == lane.GetSubKey()
		}
		if len(described.GetLanes()) < listedLanes && !slices.ContainsFunc(described.GetLanes(), same) {
			described.Lanes = append(described.Lanes, &wire.UndecidedHalf_Lane{Key: lane.GetKey(), SubKey: lane.GetSubKey()})
		}
	}
	return described
}

// DecideHalf takes an operator's decision. It returns the half, or nil for a repeat.
func (p *Partition) DecideHalf(request *wire.DecideHalfRequest) (*journal.Half, *wire.Error) {
	if request.Commit == nil {
		return nil, invalidf("a decision must commit or roll back")
	}
	decision := &wire.Decision{Transaction: request.GetTransaction(), Verdict: wire.Verdict_VERDICT_ROLLBACK}
	if request.GetCommit() {
		decision.Verdict = wire.Verdict_VERDICT_COMMIT
	}
	h := p.halves[storedID(request.GetTransaction())]
	if err := p.decide(decision, wire.Decider_DECIDER_OPERATOR); err != nil || h == nil {
		return nil, err
	}
	return h.Half, nil
}
