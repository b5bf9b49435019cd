package partition

import (
	"container/heap"
	"math"
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// delays has the messages that are not due yet.
//
// Such a message is stored at once, hidden from the groups and owed by a group
// of its own, which keeps it from retention and brings it back after a restart.
// When it falls due it is appended again, and that group confirms it in the same
// write. So a lane's order is always that of its offsets, for every group.
type delays struct {
	group *group
	heap  delayHeap
	// undecided has the due times of those that are halves.
	undecided map[uint64]int64
}

type delayed struct {
	due    int64
	offset uint64
}

func (d *delays) add(m delayed, undecided bool) {
	if undecided {
		d.undecided[m.offset] = m.due
	} else {
		heap.Push(&d.heap, m)
	}
}

func (d *delays) decide(offset uint64, commit bool) {
	if due, ok := d.undecided[offset]; ok {
		if delete(d.undecided, offset); commit {
			d.add(delayed{due, offset}, false)
		}
	}
}

func (d *delays) next() int64 {
	if len(d.heap) == 0 {
		return math.MaxInt64
	}
	return d.heap[0].due
}

func (d *delays) isDue(now int64) bool { return d.next() <= now }

// dueTime returns 0 for a message that is due now.
func (p *Partition) dueTime(due *wire.Due) (int64, *wire.Error) {
	switch at := due.GetAtMs(); {
	case due.GetAfterMs() > 0:
		return p.now + int64(due.GetAfterMs())*int64(time.Millisecond), nil
	case at <= uint64(p.nowMillis()):
		return 0, nil
	case at > uint64(p.nowMillis()+wire.MaxDelay.Milliseconds()):
		return 0, invalidf("the due time is more than 366 days after the broker's time, %s", time.Unix(0, p.now).UTC().Format(time.RFC3339))
	default:
		return int64(at) * int64(time.Millisecond), nil
	}
}

func (p *Partition) fetchDue() *Fetch {
	d := &p.delays
	var due []delayed
	f := &Fetch{}
	for len(due) < maxFetched && d.isDue(p.now) {
		m := heap.Pop(&d.heap).(delayed)
		due, f.Offsets = append(due, m), append(f.Offsets, m.offset)
	}
	if len(d.heap) < cap(d.heap)/4 {
		d.heap = append(delayHeap(nil), d.heap...)
	}
	f.use = func(messages [][]byte) {
		p.rejoin(messages, f.Offsets, 0)
		p.confirmAs(journal.Confirm_CAUSE_REJOINED, d.group, f.Offsets[:len(messages)])
		for _, m := range due[len(messages):] {
			d.add(m, false)
		}
	}
	return f
}

// rejoin appends the messages at origins again, for one group or, with 0, for all.
// They were accepted before, so no limit refuses them now.
func (p *Partition) rejoin(messages [][]byte, origins []uint64, onlyGroup uint32) {
	record := &journal.Append{OnlyGroup: onlyGroup}
	var retained []*journal.Retained
	for i, message := range messages {
		view, _ := wire.ViewMessage(message) // its batch has passed its checksum
		p.openSegment().index.Add(view.ID, view.Key, view.SubKey, len(message))
		if view.Retain && onlyGroup == 0 {
			retained = append(retained, retainedAt(&view, p.nextOffset+uint64(record.GetCount())))
		}
		p.writes.open.AddMessages(messages[i : i+1])
		record.Origins, record.FirstOffset = append(record.Origins, origins[i]), p.nextOffset
		if record.Count++; i == len(messages)-1 || p.writes.open.MessageBytes() >= batchBytes {
			p.recordAppend(record)
			p.retain(retained)
			p.sealIfFull()
			record, retained = &journal.Append{OnlyGroup: onlyGroup}, nil
		}
	}
}

// delayHeap keeps messages with one due time in the order that they were stored.
type delayHeap []delayed

func (h delayHeap) Len() int      { return len(h) }
func (h delayHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *delayHeap) Push(x any)   { *h = append(*h, x.(delayed)) }

func (h delayHeap) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].offset < h[j].offset
}

func (h *delayHeap) Pop() any {
	last := len(*h) - 1
	m := (*h)[last]
	*h = (*h)[:last]
	return m
}
