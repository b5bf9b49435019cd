package primary

import (
	"context"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

// Check is a question about one half. It must be answered, once.
type Check struct {
	Question *wire.CheckBackResponse
	primary  *Primary
}

// Answer passes a verdict on. VERDICT_UNSPECIFIED has the half asked about again later.
func (c Check) Answer(verdict wire.Verdict) {
	c.primary.tell(func() { c.primary.state.Answer(uuid.UUID(c.Question.GetTransaction()), verdict) })
}

// checks brings the partitions that have halves due together with the members
// of their producer groups. The halves wait in their partitions, so one that
// is decided meanwhile leaves nothing behind here.
type checks struct {
	mu     sync.Mutex
	groups map[string]*producerGroup
}

type producerGroup struct {
	due     []*Primary // each at most once
	members []*checker // those that wait, longest first, so that they take turns
}

// checker is a member that waits for a question.
type checker struct {
	answersFor func(topic string) bool
	asked      chan *Primary
}

func (c *checker) accepts(p *Primary) bool { return c.answersFor(p.partition.Topic) }

func newChecks() *checks { return &checks{groups: map[string]*producerGroup{}} }

// with runs change on a producer group, which exists only while it has anything.
func (c *checks) with(name string, change func(*producerGroup)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[name]
	if g == nil {
		g = &producerGroup{}
		c.groups[name] = g
	}
	change(g)
	if len(g.due)+len(g.members) == 0 {
		delete(c.groups, name)
	}
}

// notify says that p may have a half due for the producer group.
func (c *checks) notify(name string, p *Primary) {
	c.with(name, func(g *producerGroup) {
		if i := slices.IndexFunc(g.members, func(m *checker) bool { return m.accepts(p) }); i >= 0 {
			g.members[i].asked <- p
			g.members = slices.Delete(g.members, i, i+1)
		} else if !slices.Contains(g.due, p) {
			// With no member to take them, each reload of a partition would leave one here.
			g.due = append(slices.DeleteFunc(g.due, (*Primary).hasEnded), p)
		}
	})
}

// offerChecks tells the set whether p has a half due for a producer group. p.mu is held.
func (p *Primary) offerChecks(name string) {
	if p.state.HasDue(name) {
		p.set.checks.notify(name, p)
		return
	}
	p.set.checks.with(name, func(g *producerGroup) {
		g.due = slices.DeleteFunc(g.due, func(other *Primary) bool { return other == p })
	})
}

// wait returns a primary that was passed to notify, or nil if ctx ends.
func (c *checks) wait(ctx context.Context, name string, answersFor func(topic string) bool) *Primary {
	member := &checker{answersFor: answersFor, asked: make(chan *Primary, 1)}
	c.with(name, func(g *producerGroup) {
		if i := slices.IndexFunc(g.due, member.accepts); i >= 0 {
			member.asked <- g.due[i]
			g.due = slices.Delete(g.due, i, i+1)
		} else {
			g.members = append(g.members, member)
		}
	})
	select {
	case p := <-member.asked:
		return p
	case <-ctx.Done():
	}
	c.with(name, func(g *producerGroup) {
		g.members = slices.DeleteFunc(g.members, func(other *checker) bool { return other == member })
	})
	if len(member.asked) > 0 {
		c.notify(name, <-member.asked)
	}
	return nil
}

// NextCheck waits for a question that a member of the producer group can answer,
// in one of the topics that it answers for.
func (s *Set) NextCheck(ctx context.Context, producerGroup string, answersFor func(topic string) bool) (Check, error) {
	for ctx.Err() == nil {
		p := s.checks.wait(ctx, producerGroup, answersFor)
		if p == nil {
			break
		}
		var question *wire.CheckBackResponse
		p.tell(func() {
			question = p.state.NextCheck(producerGroup)
			p.offerChecks(producerGroup) // it may have more
		})
		if question != nil {
			question.Topic, question.Partition = p.partition.Topic, uint32(p.partition.Index)
			return Check{Question: question, primary: p}, nil
		}
	}
	return Check{}, context.Cause(ctx)
}
