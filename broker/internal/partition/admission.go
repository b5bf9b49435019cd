package partition

import (
	"cmp"
	"slices"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// admission sorts one request's messages into stored, duplicate and refused. A plain
// message is judged alone and a half as a whole, so a bad one fails no other.
type admission struct {
	p      *Partition
	from   Sender
	record *journal.Append
	screen screen
	// room is how many more messages the fullest group takes.
	room    int
	fullest *group
	// refusedKeys keeps later messages from overtaking a refused one.
	refusedKeys  map[string]bool
	transactions map[uuid.UUID]bool
	prepared     int // their messages
	full, behind *wire.Error
	// quotas are as they were before the request, which has taken so much since.
	quotas    []Quota
	taken     Usage
	recounted bool
	overQuota *wire.Error
	// overload is what the sender's Admit has said.
	overload *wire.Error
	// weak refuses every message, if the producer needs more than the topic gives.
	weak     *wire.Error
	retained []*journal.Retained
	// unstored has the messages that are only broadcast.
	unstored [][]byte
}

// take judges a plain message or a half, which starts at first in its request.
func (a *admission) take(first int, messages [][]byte, prepare *wire.Prepare) *wire.Error {
	if err := a.check(messages, prepare); err != nil {
		return err
	}
	original, duplicate, err := a.screen.check(first, a.p.views)
	if err == nil && duplicate != nil {
		a.p.duplicates++
	}
	switch answer := a.record.GetProducer(); {
	case err != nil:
		return err
	case duplicate != nil && prepare != nil:
		err = wire.Errorf(wire.Code_CODE_DUPLICATE, "a message with the dedup ID %.64q is stored at offset %d", duplicate.DedupID, original)
		err.Original = original
		return err
	case duplicate != nil:
		answer.Duplicates, answer.Originals = append(answer.Duplicates, uint32(first)), append(answer.Originals, original)
		return nil
	}
	size := Usage{Messages: int64(len(messages))}
	for _, message := range messages {
		size.Bytes += int64(len(message))
	}
	stored := a.p.cfg.Mode != wire.Mode_MODE_BROADCAST
	if stored {
		err = cmp.Or(a.checkRoom(len(messages)), a.checkQuotas(size))
	}
	if err = cmp.Or(err, a.overload, a.checkOrder()); err == nil && a.from.Admit != nil {
		a.overload = a.from.Admit(size)
	}
	if err = cmp.Or(err, a.overload); err != nil {
		return err
	}
	if !stored {
		a.unstored = append(a.unstored, messages...)
		return nil
	}
	a.taken = a.taken.Plus(size)
	a.admit(first, messages, prepare)
	return nil
}

// check leaves the messages' views in p.views.
func (a *admission) check(messages [][]byte, prepare *wire.Prepare) *wire.Error {
	p := a.p
	p.views = p.views[:0]
	refusal, size := a.weak, 0
	for _, message := range messages {
		view, err := wire.CheckMessage(message)
		if err == nil {
			err = cmp.Or(a.checkKey(view.Key), p.checkRoute(&view), p.checkMode(&view))
		}
		if err == nil && view.Due != nil {
			_, err = p.dueTime(view.Due)
		}
		p.views = append(p.views, view)
		refusal, size = cmp.Or(refusal, err), size+len(message)
	}
	if refusal == nil && prepare != nil {
		refusal = a.checkPrepare(prepare, size)
	}
	return refusal
}

func (a *admission) checkKey(key []byte) *wire.Error {
	if a.from.MayPublish != nil && !a.from.MayPublish(key) {
		return wire.Errorf(wire.Code_CODE_DENIED, "user %s may not publish the key %.64q", a.from.User, key)
	}
	return nil
}

func (p *Partition) checkRoute(view *wire.View) *wire.Error {
	at, err := p.cfg.Routing.Route(view)
	if err == nil && at != wire.Anywhere && at != p.cfg.Index {
		return invalidf("the message with key %.64q belongs in partition %d", view.Key, at)
	}
	return err
}

// checkRoom is for the n messages in p.views.
func (a *admission) checkRoom(n int) *wire.Error {
	p := a.p
	if n > a.room {
		if a.full == nil && a.fullest == nil {
			a.full = fullf("the topic has no group, and would pass its limit of %d unconfirmed messages", p.cfg.MaxBacklog)
		} else if a.full == nil {
			a.full = fullf("group %s would pass its limit of %d unconfirmed messages", a.fullest.GetName(), p.cfg.MaxBacklog)
		}
		return a.full
	}
	if p.delays.group.owed+len(a.record.GetDelayed())+n > p.cfg.MaxBacklog &&
		slices.ContainsFunc(p.views, func(v wire.View) bool { return v.Due != nil }) {
		return fullf("the partition would pass its limit of %d delayed messages", p.cfg.MaxBacklog)
	}
	for i := range p.views {
		if err := p.checkRetained(&p.views[i], len(a.retained)); err != nil {
			return err
		}
	}
	return nil
}

func (a *admission) checkQuotas(size Usage) *wire.Error {
	for i := range a.quotas {
		err := a.quotas[i].check(a.taken, size)
		if err != nil && !a.recounted {
			a.p.recount()
			a.quotas, a.recounted = a.p.cfg.Quotas(a.p.Usage()), true
			return a.checkQuotas(size)
		}
		if err == nil {
			continue
		}
		// Equal refusals share one error, which keeps the answer small.
		if a.overQuota.GetReason() != err.GetReason() {
			a.overQuota = err
		}
		return a.overQuota
	}
	return nil
}

// checkOrder is for the messages in p.views.
func (a *admission) checkOrder() *wire.Error {
	p := a.p
	for i := 0; i < len(p.views) && len(a.refusedKeys) > 0; i++ {
		if a.refusedKeys[string(p.views[i].Key)] {
			return a.behind
		}
	}
	return nil
}

func (a *admission) checkPrepare(prepare *wire.Prepare, size int) *wire.Error {
	p := a.p
	id, err := toID("transaction", prepare.GetTransaction())
	if err == nil && len(prepare.GetDatabase()) > 0 {
		_, err = toID("database", prepare.GetDatabase())
	}
	if err = cmp.Or(err, wire.CheckName("producer group", prepare.GetProducerGroup()), p.checkStrong("halves")); err != nil {
		return err
	}
	_, decided := p.decisions.committed[id]
	switch {
	case size > wire.MaxHalfBytes:
		return wire.Errorf(wire.Code_CODE_TOO_LARGE, "the half has %d bytes; the limit is %d", size, wire.MaxHalfBytes)
	case int(prepare.GetCount()) > p.cfg.MaxBacklog:
		return wire.Errorf(wire.Code_CODE_TOO_LARGE, "the half has %d messages; the limit on a backlog is %d", prepare.GetCount(), p.cfg.MaxBacklog)
	case decided || p.halves[id] != nil || a.transactions[id]:
		return wire.Errorf(wire.Code_CODE_DECIDED, "transaction %s has been prepared before", id)
	case len(p.undecided)+a.prepared+int(prepare.GetCount()) > p.cfg.MaxUndecided:
		return fullf("the partition would pass its limit of %d undecided messages", p.cfg.MaxUndecided)
	}
	return nil
}

func (a *admission) refuseKeys() {
	if a.refusedKeys == nil {
		a.refusedKeys = map[string]bool{}
		a.behind = wire.Errorf(wire.Code_CODE_BEHIND_REFUSED, "an earlier message of the same key was refused")
	}
	for i := range a.p.views {
		if key := a.p.views[i].Key; len(key) > 0 {
			a.refusedKeys[string(key)] = true
		}
	}
}

func (a *admission) admit(first int, messages [][]byte, prepare *wire.Prepare) {
	p := a.p
	p.writes.open.AddMessages(messages)
	index := p.openSegment().index
	offset := p.nextOffset + uint64(a.record.GetCount())
	var retained []*journal.Retained
	for i := range p.views {
		view := &p.views[i]
		index.Add(view.ID, view.Key, view.SubKey, len(messages[i]))
		p.traffic.note(offset+uint64(i), view.Key)
		var due int64
		if view.Due != nil {
			due, _ = p.dueTime(view.Due)
		}
		if due != 0 {
			a.record.Delayed, a.record.Due = append(a.record.Delayed, a.record.GetCount()+uint32(i)), append(a.record.Due, due)
		} else if view.Retain {
			retained = append(retained, retainedAt(view, offset+uint64(i)))
		}
	}
	var h *journal.Half
	if prepare == nil {
		a.retained = append(a.retained, retained...)
	} else {
		h = &journal.Half{
			Transaction: prepare.GetTransaction(), ProducerGroup: prepare.GetProducerGroup(), Database: prepare.GetDatabase(),
			FirstOffset: offset, Retained: retained, History: p.cfg.History, Owner: a.from.User, Time: p.now,
		}
		for i := range p.views {
			h.Lanes = append(h.Lanes, &journal.Lane{Key: string(p.views[i].Key), SubKey: string(p.views[i].SubKey)})
		}
		a.record.Halves = append(a.record.Halves, h)
		if a.transactions == nil {
			a.transactions = map[uuid.UUID]bool{}
		}
		a.transactions[storedID(h.GetTransaction())] = true
		a.prepared += len(messages)
	}
	a.screen.admit(first, len(messages), offset, h)
	a.record.Count += uint32(len(messages))
	a.room -= len(messages)
}
