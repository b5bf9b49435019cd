package mqtt

import (
	"sync"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/lanemq/lanemq"
)

// maxReplies is how many may be queued. The reader then waits.
const maxReplies = receiveMaximum

// replies answers a device's packets in their order, each once what it promises
// is durable. Its goroutine runs only while there are some.
type replies struct {
	mu      sync.Mutex
	changed sync.Cond
	queue   []reply
	running bool
	closed  bool
}

// reply has a packet, or else is for a publish.
type reply struct {
	packet v5.Packet
	// afterSave holds the packet back until the session's changes are durable.
	afterSave bool

	topic, key string
	id         uint16
	qos        byte
	// result is nil if err is the outcome already.
	result *lanemq.Result
	err    error
}

// reply is for the reader.
func (c *conn) reply(r reply) {
	q := &c.replies
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queue) >= maxReplies && !q.closed {
		q.changed.Wait()
	}
	if q.queue = append(q.queue, r); !q.running {
		q.running = true
		c.tasks.Go(c.sendReplies)
	}
}

func (c *conn) sendReplies() {
	for batch := c.replies.take(nil); len(batch) > 0; batch = c.replies.take(batch) {
		// One write covers the batch, whose changes came before it was taken.
		saved := false
		for _, r := range batch {
			if r.result != nil && !isDone(r.result.Done()) {
				c.out.flush()
			}
			switch {
			case r.packet == nil:
				r.packet = c.answer(r)
			case r.afterSave && !saved:
				if saved = c.save(); !saved {
					continue
				}
			}
			if r.packet != nil {
				c.out.tell(r.packet)
			}
		}
		c.out.flush()
	}
}

// take swaps the queue for a batch that has been sent. Without a next one, the goroutine ends.
func (q *replies) take(sent []reply) (batch []reply) {
	clear(sent)
	q.mu.Lock()
	defer q.mu.Unlock()
	if batch, q.queue = q.queue, sent[:0]; len(batch) == 0 {
		q.queue, q.running = nil, false
	}
	q.changed.Broadcast()
	return batch
}

// drain waits until all have been sent, and reports false if the connection ended first.
func (q *replies) drain() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.running && !q.closed {
		q.changed.Wait()
	}
	return !q.closed
}

// close is drain with a limit, after which nobody waits for them.
func (q *replies) close(limit time.Duration) {
	giveUp := func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.closed = true
		q.changed.Broadcast()
	}
	defer time.AfterFunc(limit, giveUp).Stop()
	q.drain()
	giveUp()
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
