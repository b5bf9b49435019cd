package history

import (
	"cmp"
	"slices"
)

// checkOrder proves lane order in two steps: messages are stored in the order
// that their senders were promised, and are handled in the order of the store.
func (c *checker) checkOrder() {
	var keys []string
	byKey := map[string][]*message{}
	for _, m := range c.messages {
		if key := m.sent.Key; m.delivered && m.place != nil {
			if byKey[key] == nil {
				keys = append(keys, key)
			}
			byKey[key] = append(byKey[key], m)
		}
	}
	for _, key := range keys {
		messages := byKey[key]
		if slices.ContainsFunc(messages, func(m *message) bool { return m.place.Partition != messages[0].place.Partition }) {
			c.failf(LaneOrder, "the key %s is in more than one partition", key)
			continue
		}
		slices.SortStableFunc(messages, func(a, b *message) int { return cmp.Compare(a.place.Offset, b.place.Offset) })
		c.checkStoredOrder(messages)
		c.checkHandledOrder(messages)
	}
}

func (c *checker) checkStoredOrder(messages []*message) {
	series := map[string]*lanes{}
	for _, m := range messages {
		// Its sender has gone on without it, and it may be stored at any later time.
		if m.sent.Way == Async && m.answer.Outcome == Unknown {
			continue
		}
		if series[m.sent.Series] == nil {
			series[m.sent.Series] = &lanes{}
		}
		for _, before := range series[m.sent.Series].add(m) {
			if before.sent.Number > m.sent.Number {
				c.failf(LaneOrder, "%s is stored after %s, which came later", m.sent.ID, before.sent.ID)
			}
		}
	}
}

// checkHandledOrder looks at first times only, since a lane's last messages may be replayed.
func (c *checker) checkHandledOrder(messages []*message) {
	var all lanes
	for _, m := range messages {
		for _, before := range all.add(m) {
			for _, group := range c.plan.Groups {
				started, handled := m.started[group], before.handled[group]
				if started != 0 && (handled == 0 || handled > started) {
					c.failf(LaneOrder, "%s started in %s on line %d, before %s had succeeded", m.sent.ID, group, started, before.sent.ID)
				}
			}
		}
	}
}

// lanes are the ends of one key's lanes.
type lanes struct {
	barrier *message
	last    map[string]*message // of each sub-key, since the barrier
}

// add appends a message, and returns those that it directly follows.
func (l *lanes) add(m *message) (follows []*message) {
	if l.barrier != nil {
		follows = append(follows, l.barrier)
	}
	if m.sent.SubKey == "" {
		for _, last := range l.last {
			follows = append(follows, last)
		}
		l.barrier, l.last = m, nil
		return follows
	}
	if last := l.last[m.sent.SubKey]; last != nil {
		follows = append(follows, last)
	}
	if l.last == nil {
		l.last = map[string]*message{}
	}
	l.last[m.sent.SubKey] = m
	return follows
}
