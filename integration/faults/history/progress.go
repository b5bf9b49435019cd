package history

import (
	"fmt"
	"maps"
	"slices"
)

// Progress follows the events after a fault has healed. Only messages that were
// sent since then count. Each group must handle one from each sender and one
// from each partition, and each consumer must handle one.
type Progress struct {
	senders map[string]string // by message ID
	missing map[string]bool
}

// NewProgress has seen nothing yet.
func NewProgress(plan Plan) *Progress {
	p := &Progress{senders: map[string]string{}, missing: map[string]bool{}}
	for _, group := range plan.Groups {
		for _, sender := range plan.Senders {
			p.missing[fromSender(sender, group)] = true
		}
		for partition := range plan.Partitions {
			p.missing[fromPartition(partition, group)] = true
		}
	}
	for _, consumer := range plan.Consumers {
		p.missing[consumer] = true
	}
	return p
}

func fromSender(sender, group string) string { return sender + " to " + group }

func fromPartition(partition int, group string) string {
	return fmt.Sprintf("partition %d to %s", partition, group)
}

// Note takes the next event.
func (p *Progress) Note(e Event) {
	if len(p.missing) == 0 {
		return
	}
	if e.Kind == Sent {
		p.senders[e.ID] = e.Client
	}
	if sender, fresh := p.senders[e.ID]; fresh && e.Kind == Handled && e.Place != nil {
		delete(p.missing, fromSender(sender, e.Group))
		delete(p.missing, fromPartition(e.Place.Partition, e.Group))
		delete(p.missing, e.Client)
	}
}

// Missing names what has not moved yet.
func (p *Progress) Missing() []string { return slices.Sorted(maps.Keys(p.missing)) }

// checkProgress requires progress in every calm, and a calm at the end.
func (c *checker) checkProgress(events []Event) {
	var calm *Progress
	end := func(line int) {
		if missing := calm.Missing(); len(missing) > 0 {
			c.failf(Progressed, "in the calm that ends on line %d, nothing moved for %q", line, missing)
		}
		calm = nil
	}
	for i, e := range events {
		switch {
		case calm == nil && e.Kind == Healed:
			calm = NewProgress(c.plan)
		case calm != nil && e.Kind == Broken:
			end(i + 1)
		case calm != nil:
			calm.Note(e)
		}
	}
	if calm == nil {
		c.failf(Progressed, "the history does not end in a calm")
		return
	}
	end(len(events))
}
