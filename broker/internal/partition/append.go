package partition

import (
	"math"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxRefusals bounds a request's answer, which is journaled and kept for its producer,
// and which no rate or quota counts. The messages after so many are to be sent again.
const maxRefusals = 128

// append journals a new request, and fills in its answer.
func (p *Partition) append(from Sender, answer *journal.Producer, request *wire.ProduceRequest, lookup *Lookup) {
	a := admission{p: p, from: from, record: &journal.Append{Producer: answer}, screen: p.newScreen(lookup)}
	a.room, a.fullest = p.room(len(request.GetMessages()))
	if p.cfg.HasQuota {
		a.quotas = p.cfg.Quotas(p.Usage())
	}
	if request.GetNeedsStrong() {
		a.weak = p.checkStrong("relayed messages, and others that need strong consistency")
	}
	if p.cfg.NodeIsFull() {
		a.room, a.full = 0, fullf("the node is at its limit on memory for unconfirmed messages")
	}
	p.traffic.advance(p.now)
	messages, prepares := request.GetMessages(), request.GetPrepares()
	for i := 0; i < len(messages); {
		if len(answer.GetRefused()) == maxRefusals {
			answer.Refused = addRefusal(answer.Refused, i, len(messages)-i, wire.Errorf(wire.Code_CODE_BEHIND_REFUSED, "too many earlier messages were refused"))
			break
		}
		var prepare *wire.Prepare
		n := 1
		if len(prepares) > 0 && int(prepares[0].GetFirst()) == i {
			prepare, prepares = prepares[0], prepares[1:]
			n = int(prepare.GetCount())
		}
		if err := a.take(i, messages[i:i+n], prepare); err != nil {
			answer.Refused = addRefusal(answer.Refused, i, n, err)
			a.refuseKeys()
		}
		clear(p.views)
		i += n
	}

	if p.cfg.Mode == wire.Mode_MODE_BROADCAST {
		// Not journaled, so only a resend to this primary is known for one.
		p.putProducer(answer)
		p.broadcast(nil, 0, a.unstored)
		return
	}
	p.recordAppend(a.record)
	p.retain(a.retained)
	a.screen.finish()
	for _, h := range a.record.GetHalves() {
		p.watchHalf(p.halves[storedID(h.GetTransaction())])
	}
	p.sealIfFull()
}

// room returns how many more messages the partition takes, and the group that
// sets that, if there is one. Where that is at least wanted, it may say less.
func (p *Partition) room(wanted int) (room int, fullest *group) {
	groups, unclaimed := &p.groups, p.tally.GetUnclaimed()
	if len(groups.all) == 0 && !p.cfg.Transient {
		// Its first group will owe them all.
		room = p.cfg.MaxBacklog - int(p.nextOffset-unclaimed)
		for i := len(p.segments) - 1; i >= 0 && room < wanted && p.segments[i].first >= unclaimed; i-- {
			room += p.segments[i].gone.union(p.segments[i].hidden).count()
		}
		return room, nil
	}
	if room = p.cfg.MaxBacklog - groups.mostOwed; room >= wanted {
		return room, nil
	}
	room, groups.mostOwed = math.MaxInt, 0
	for _, g := range groups.all {
		groups.mostOwed = max(groups.mostOwed, g.owed)
		// A new group that reads far back must not stop the topic's producers.
		if left := p.cfg.MaxBacklog - g.backlog(); g.waitsFor == 0 && !g.isSifting() && g.moving == 0 && left < room {
			room, fullest = left, g
		}
	}
	return room, fullest
}
