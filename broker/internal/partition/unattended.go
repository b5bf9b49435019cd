package partition

import "github.com/lanemq/lanemq/internal/wire"

// maxUnsentNames lets a new watcher be told of every group that a partition may have.
const maxUnsentNames = 4 * maxUnsent

func (g *group) isUnattended() bool { return g.streams == 0 && g.backlog() > 0 }

// watchUnattended makes s a subscriber to the names of groups, and to no message.
func (p *Partition) watchUnattended(s *Subscriber) {
	p.broadcasts.watchers = append(p.broadcasts.watchers, s)
	for _, g := range p.groups.all {
		if g.isUnattended() {
			p.broadcasts.name(g, s)
		}
	}
}

// callIfUnattended tells the watchers once, until g has had a consumer again.
func (g *group) callIfUnattended() {
	// The group of the delayed messages has no name, and no broadcasts.
	if g.isUnattended() && !g.called && g.broadcasts != nil {
		g.call()
	}
}

func (g *group) call() {
	g.called = true
	for _, s := range g.broadcasts.watchers {
		g.broadcasts.name(g, s)
	}
}

// name queues a group's name. It promises nothing, so it need not wait for a write.
func (b *broadcasts) name(g *group, s *Subscriber) {
	m := &broadcast{data: wire.AppendMessage(nil, g.GetName(), g.GetName(), "", nil, nil), queues: 1}
	switch {
	case s.ended != nil || !s.Selects(m.data):
	case s.count >= maxUnsentNames:
		// Its stream ends after what is queued, and the next starts afresh.
		s.ended = wire.Unavailablef("the subscriber is %d groups behind", s.count)
	default:
		s.count, s.bytes, b.bytes = s.count+1, s.bytes+len(m.data)+unsentBytes, b.bytes+len(m.data)+unsentBytes
		s.push(m)
	}
}
