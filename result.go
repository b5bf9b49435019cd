package lanemq

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// Ack is the broker's answer for one message.
type Ack struct {
	// ID is the message's ID, also when the producer chose it.
	ID string
	// Partition and Offset say where the message is stored, if Err is nil.
	Partition int
	Offset    uint64
	// Duplicate means that the message was not stored, because one with its
	// DedupID is. Partition and Offset are then that original's.
	Duplicate bool
	// Err is nil if the message is on disk.
	Err error
}

// Result is the outcome, now or later, of one call to a [Producer].
type Result struct {
	done chan struct{}
	// The producer's lock guards the rest until done is closed.
	acks []Ack
	err  error

	number uint64 // among the producer's calls
	async  bool
	// awaited means that a caller waits, and woken is the outlet that it must tell once it runs.
	awaited   bool
	woken     *outlet
	items     []item
	itemList  *[]item // items, if the producer has lent them
	buffer    *[]byte // has the items' messages
	unsettled int
	reserved  int64 // bytes of the producer's buffer
	deadline  time.Time
	// failed has the keys of which a message in this call was not stored.
	failed         pausedKeys
	previous, next *Result
}

// Done is closed once every message has its answer.
func (r *Result) Done() <-chan struct{} { return r.done }

// Wait returns what [Producer.Publish] would have. It takes no longer than
// the client's timeout.
func (r *Result) Wait() ([]Ack, error) {
	<-r.done
	return r.acks, r.err
}

// item is what the broker accepts or refuses as a whole: a message, one
// partition's half, or a decision.
type item struct {
	result *Result
	target target

	message  encoded
	ack      *Ack
	half     *half
	decision *wire.Decision

	sent, settled bool
	err           error
}

func (it *item) size() int {
	if it.half != nil {
		return it.half.bytes
	}
	return len(it.message.data)
}

func (it *item) messageCount() int {
	if it.half != nil {
		return len(it.half.messages)
	}
	return 1
}

// settle gives an item its one answer. p.mu is held. Without an error, the item
// may be another call's by the time that it returns.
func (p *Producer) settle(it *item, err error) {
	if it.settled {
		return
	}
	it.settled, it.err = true, err
	r := it.result
	if it.ack != nil && err != nil {
		it.ack.Err = err
		r.failed.add(it.target.topic, it.message.key, r.number, err)
		if r.async {
			p.paused.add(it.target.topic, it.message.key, r.number, err)
		}
	}
	if r.unsettled--; r.unsettled > 0 {
		return
	}
	r.err = summarize(r.items)
	if o := p.outlets[it.target]; r.awaited && o != nil {
		r.woken = o
		o.waking.Add(1)
	}
	// After an error, a queue or a frame that is being resent may still need it.
	if r.err == nil && r.buffer != nil {
		p.takeMemoryBack(r)
	}
	r.items, r.itemList, r.buffer, r.failed = nil, nil, nil, pausedKeys{}
	p.open.remove(r)
	p.buffer.Release(r.reserved)
	close(r.done)
}

// lendMemory gives r an item for each message, and a buffer to serialize them in.
func (p *Producer) lendMemory(r *Result, messages []Message) {
	if r.itemList, _ = p.itemLists.Get().(*[]item); r.itemList == nil {
		r.itemList = new([]item)
	}
	*r.itemList = slices.Grow((*r.itemList)[:0], len(messages))[:len(messages)]
	r.items, r.buffer = *r.itemList, p.buffers.Get(sizeOf(messages))
}

func (p *Producer) takeMemoryBack(r *Result) {
	clear(r.items)
	p.itemLists.Put(r.itemList)
	p.buffers.Put(r.buffer)
}

// summarize picks a call's error so that it hides nothing worse: an unknown
// outcome before any refusal, and any refusal before "not found" and
// "duplicate", which tell a caller that nothing is left to do.
func summarize(items []item) (err error) {
	rank := func(err error) int {
		switch {
		case errors.Is(err, ErrUnknownOutcome):
			return 2
		case errors.Is(err, ErrNotFound), errors.Is(err, ErrDuplicate):
			return 0
		default:
			return 1
		}
	}
	stored := 0
	for i := range items {
		if it := &items[i]; it.err == nil {
			stored++
		} else if err == nil || rank(it.err) > rank(err) {
			err = it.err
		}
	}
	// Decisions are safe to repeat.
	if err != nil && stored > 0 && items[0].decision == nil {
		return fmt.Errorf("%w (%w)", err, errPartlyStored)
	}
	return err
}

// abandon settles what is left of r because its time is up. p.mu is held.
func (p *Producer) abandon(r *Result, cause error) {
	items := r.items
	for i := range items {
		it := &items[i]
		if it.settled {
			continue
		}
		o := p.outlets[it.target]
		err := fmt.Errorf("%w: not sent: %w", ErrUnavailable, cause)
		if it.sent {
			err = fmt.Errorf("%w: sent, but not answered: %w", ErrUnknownOutcome, cause)
		} else {
			o.abandoned++
		}
		if o.failure != "" {
			err = fmt.Errorf("%w (%s)", err, o.failure)
		}
		p.settle(it, err)
		o.compact()
	}
}

// resultList holds the open calls, by deadline.
type resultList struct {
	first, last *Result
}

// push puts r in its place, which is last unless it has waited for room.
func (l *resultList) push(r *Result) {
	for r.previous = l.last; r.previous != nil && r.previous.deadline.After(r.deadline); {
		r.previous, r.next = r.previous.previous, r.previous
	}
	if r.previous != nil {
		r.previous.next = r
	} else {
		l.first = r
	}
	if r.next != nil {
		r.next.previous = r
	} else {
		l.last = r
	}
}

func (l *resultList) remove(r *Result) {
	if r.previous != nil {
		r.previous.next = r.next
	} else {
		l.first = r.next
	}
	if r.next != nil {
		r.next.previous = r.previous
	} else {
		l.last = r.previous
	}
	r.previous, r.next = nil, nil
}
