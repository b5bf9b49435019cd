package history

import "fmt"

// Rule is something that a history must show.
type Rule string

// The rules that [Check] applies.
const (
	Atomic       Rule = "delivered exactly when committed"
	StoredOnce   Rule = "stored once"
	LaneOrder    Rule = "lane order"
	OneEffect    Rule = "one effect"
	NothingLost  Rule = "nothing acked lost"
	OnlyWhatSent Rule = "only what was sent"
	Progressed   Rule = "progress between faults"
)

// Violation is one breach of a rule.
type Violation struct {
	Rule   Rule
	Detail string
}

func (v Violation) String() string { return string(v.Rule) + ": " + v.Detail }

// message is all that a history says about one ID.
type message struct {
	sent, answer Event
	place        *Place // the first that anyone was told
	delivered    bool
	committed    bool
	stored       bool
	effects      int
	// These have, for each group, the line on which it first happened.
	started, handled map[string]int
}

type checker struct {
	plan       Plan
	messages   []*message // in the order of sending
	byID       map[string]*message
	byPlace    map[Place]*message
	violations []Violation
}

// Check returns the violations in a history that ends with everything drained.
func Check(plan Plan, events []Event) []Violation {
	c := &checker{plan: plan, byID: map[string]*message{}, byPlace: map[Place]*message{}}
	for i, e := range events {
		c.note(i+1, e)
	}
	for _, m := range c.messages {
		c.checkAnswer(m)
		c.checkFate(m)
	}
	c.checkDedup()
	c.checkOrder()
	c.checkProgress(events)
	return c.violations
}

func (c *checker) failf(rule Rule, format string, args ...any) {
	c.violations = append(c.violations, Violation{rule, fmt.Sprintf(format, args...)})
}

func (c *checker) note(line int, e Event) {
	m := c.byID[e.ID]
	switch {
	case e.Kind == Broken || e.Kind == Healed:
		return
	case e.Kind == Sent:
		m = &message{sent: e, started: map[string]int{}, handled: map[string]int{}}
		c.byID[e.ID], c.messages = m, append(c.messages, m)
		return
	case m == nil:
		c.failf(OnlyWhatSent, "%q is %s on line %d, and was never sent", e.ID, e.Kind, line)
		return
	}
	if e.Place != nil && e.Outcome != Duplicate {
		c.notePlace(m, *e.Place)
	}
	if e.Kind == Started || e.Kind == Stored {
		m.delivered = true
		if e.Content != m.sent.Content {
			c.failf(OnlyWhatSent, "%s was sent as %v, and arrived as %v", e.ID, m.sent.Content, e.Content)
		}
	}
	switch e.Kind {
	case Answered:
		m.answer = e
	case Started:
		noteFirst(m.started, e.Group, line)
	case Handled:
		noteFirst(m.handled, e.Group, line)
	case Committed:
		m.committed = true
	case Effect:
		m.effects++
	case Stored:
		m.stored = true
	}
}

func noteFirst(lines map[string]int, group string, line int) {
	if lines[group] == 0 {
		lines[group] = line
	}
}

func (c *checker) notePlace(m *message, place Place) {
	if m.place == nil {
		m.place = &place
	} else if *m.place != place {
		c.failf(StoredOnce, "%s is at %v and at %v", m.sent.ID, *m.place, place)
	}
	if other := c.byPlace[place]; other != nil && other != m {
		c.failf(NothingLost, "%s has taken the place %v of %s", m.sent.ID, place, other.sent.ID)
	}
	c.byPlace[place] = m
}

// checkAnswer compares what the sender was told with what happened.
func (c *checker) checkAnswer(m *message) {
	id, outcome := m.sent.ID, m.answer.Outcome
	denied := outcome == Refused || outcome == Duplicate
	switch {
	case outcome == "":
		c.failf(Progressed, "%s was never answered", id)
	case !m.sent.Way.transactional() && outcome == Acked && !m.delivered:
		c.failf(NothingLost, "%s was acked, and never delivered", id)
	case !m.sent.Way.transactional() && denied && m.delivered:
		c.failf(OnlyWhatSent, "%s was answered as %s, and delivered", id, outcome)
	case !m.sent.Way.transactional():
	case outcome == Acked && !m.committed:
		c.failf(NothingLost, "the commit of %s was acked, and its row is gone", id)
	case denied && m.committed:
		c.failf(Atomic, "%s was reported as rolled back, and committed", id)
	case m.committed != m.delivered:
		c.failf(Atomic, "%s: committed is %t, and delivered is %t", id, m.committed, m.delivered)
	}
}

// checkFate requires that what anyone has received, everyone has.
func (c *checker) checkFate(m *message) {
	effects := 0
	if m.delivered {
		effects = 1
		if !m.stored {
			c.failf(NothingLost, "%s was delivered, and is not in the store", m.sent.ID)
		}
		for _, group := range c.plan.Groups {
			if m.handled[group] == 0 {
				c.failf(NothingLost, "%s was never handled in %s", m.sent.ID, group)
			}
		}
	}
	if m.effects != effects {
		c.failf(OneEffect, "%s has %d effects, not %d", m.sent.ID, m.effects, effects)
	}
}

func (c *checker) checkDedup() {
	originals := map[[2]string]*message{}
	scope := func(m *message) [2]string { return [2]string{m.sent.Key, m.sent.DedupID} }
	for _, m := range c.messages {
		if !m.delivered || m.sent.DedupID == "" {
			continue
		}
		if other := originals[scope(m)]; other != nil {
			c.failf(StoredOnce, "%s and %s both have the dedup ID %s", other.sent.ID, m.sent.ID, m.sent.DedupID)
			continue
		}
		originals[scope(m)] = m
	}
	for _, m := range c.messages {
		if m.answer.Outcome != Duplicate {
			continue
		}
		switch original, told := originals[scope(m)], m.answer.Place; {
		case original == nil:
			c.failf(NothingLost, "%s was dropped as a duplicate of nothing", m.sent.ID)
		case told != nil && c.byPlace[*told] != original:
			c.failf(StoredOnce, "%s was told of an original at %v, where %s is not", m.sent.ID, *told, original.sent.ID)
		}
	}
}
