package lanemq

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	defaultBufferBytes = 64 << 20
	// itemOverheadBytes makes tiny messages count against the buffer too.
	itemOverheadBytes = 256
	// maxExpiryLag is how late a call may learn that its time is up.
	maxExpiryLag = 250 * time.Millisecond
)

// ProducerConfig configures a [Producer]. Its zero value works for publishing;
// halves need a Group.
type ProducerConfig struct {
	// Group is the producer group: the instances of one service, any of which
	// can tell how another's transaction ended.
	Group string
	// Checker answers the group's check-backs for as long as the producer is
	// open, whether or not it publishes. Default: other members answer.
	Checker Checker
	// OnCheckerRefused, if set, hears each time that the broker refuses the checker,
	// with [ErrDenied] or [ErrUnauthenticated]. The checker keeps trying, with
	// backoff, since its user may yet get the right. It must not call Close.
	OnCheckerRefused func(error)
	// BufferBytes bounds the messages that wait for an ack. At the limit a
	// publish waits for room. Default: 64 MiB.
	BufferBytes int
	// NeedsStrong has messages refused with [ErrInvalid] by a topic that is
	// [Eventual] or in [Broadcast] mode, for a caller that forgets them once they
	// are acked. Such topics always refuse halves.
	NeedsStrong bool
	// BreakAfter has publishes fail at once, with [ErrUnavailable], while their
	// partition has been out of reach for so long. Default: each waits for it until
	// its deadline. They always fail at once during a pause that the broker has
	// asked for; see [RetryDelay].
	BreakAfter time.Duration
	// KeepStream is how long a partition's stream stays open unused, at least. A server
	// that has a producer for each of many users saves memory with less. Default: 1 min.
	KeepStream time.Duration
}

// Producer publishes messages. It is safe for concurrent use, and faster when
// shared: what is published while one frame is in flight goes into the next.
//
// It resends across reconnects and broker restarts without repeating or
// reordering a message.
type Producer struct {
	client      *Client
	id          uuid.UUID
	group       string
	needsStrong bool
	breakAfter  time.Duration
	keepStream  time.Duration
	bufferBytes int64
	buffer      *semaphore.Weighted
	buffers     wire.Buffers
	itemLists   sync.Pool // of *[]item, all zero
	layouts     layouts
	opened      chan struct{} // tells of a new outlet

	ctx        context.Context // ends the goroutines
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu      sync.Mutex // guards the fields below, and every outlet, item and open Result
	closed  bool
	outlets map[target]*outlet
	paused  pausedKeys
	// sequence is shared by the outlets, so that one that is made again
	// continues above its last number.
	sequence uint64
	calls    uint64
	open     resultList
}

// NewProducer checks cfg and returns a producer.
func (c *Client) NewProducer(cfg ProducerConfig) (*Producer, error) {
	if cfg.BufferBytes < 0 || cfg.BreakAfter < 0 || cfg.KeepStream < 0 {
		return nil, invalidf("ProducerConfig.BufferBytes, BreakAfter or KeepStream is negative")
	}
	if cfg.Group != "" || cfg.Checker != nil {
		if refusal := wire.CheckName("producer group", cfg.Group); refusal != nil {
			return nil, fromWire(refusal)
		}
	}
	p := &Producer{
		client:      c,
		id:          uuid.New(),
		group:       cfg.Group,
		needsStrong: cfg.NeedsStrong,
		breakAfter:  cfg.BreakAfter,
		keepStream:  cmp.Or(cfg.KeepStream, outletIdleTime),
		opened:      make(chan struct{}, 1),
		bufferBytes: int64(cmp.Or(cfg.BufferBytes, defaultBufferBytes)),
		outlets:     map[target]*outlet{},
	}
	p.buffer = semaphore.NewWeighted(p.bufferBytes)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	started := c.whileOpen(func() {
		c.producers[p] = struct{}{}
		p.goroutines.Go(p.expireResults)
		if cfg.Checker != nil {
			p.goroutines.Go(func() { p.answerCheckBacks(cfg.Checker, cfg.OnCheckerRefused) })
		}
	})
	if !started {
		p.cancel()
		return nil, ErrClosed
	}
	return p, nil
}

// Publish stores messages and returns an [Ack] for each, and one of
// their errors. A nil error means that all are on disk, or are duplicates.
//
// If one message is invalid, none is sent. Otherwise each is stored or refused
// on its own, except that a message is never stored after an earlier one of
// its key in the same call has been refused.
func (p *Producer) Publish(ctx context.Context, messages ...Message) ([]Ack, error) {
	if p.client.tracer != nil {
		return p.publishInSpans(ctx, messages)
	}
	return p.await(ctx, p.publish(ctx, messages, false))
}

// PublishAsync is [Producer.Publish] without the wait for the broker. It waits
// only for room in the buffer and, on the first use of a topic, to learn its
// partitions; ctx bounds only those waits. The messages may be reused as soon
// as it returns.
//
// A message that is refused, or whose outcome is unknown, pauses its key: later
// messages of that key fail with [ErrKeyPaused] until [Producer.Resume], so
// that they cannot overtake it.
func (p *Producer) PublishAsync(ctx context.Context, messages ...Message) *Result {
	if p.client.tracer != nil {
		return p.publishAsyncInSpans(ctx, messages)
	}
	return p.publish(ctx, messages, true)
}

func (p *Producer) publish(ctx context.Context, messages []Message, async bool) *Result {
	r := &Result{async: async, awaited: !async, acks: make([]Ack, len(messages)), deadline: time.Now().Add(p.client.timeout)}
	p.lendMemory(r, messages)
	err := encodeAll(messages, *r.buffer, func(i int, e encoded) {
		r.items[i] = item{message: e, ack: &r.acks[i]}
		r.acks[i].ID = e.id
	})
	routes := router{producer: p, deadline: r.deadline}
	for i := 0; i < len(r.items) && err == nil; i++ {
		r.items[i].target, err = routes.route(ctx, r.items[i].message)
	}
	if err == nil {
		err = p.submit(ctx, r)
	}
	if err != nil {
		p.refuse(r, messages, err)
	}
	return r
}

// refuse completes a publish of which nothing was queued.
func (p *Producer) refuse(r *Result, messages []Message, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range messages {
		m := &messages[i]
		r.acks[i].ID, r.acks[i].Err = cmp.Or(r.acks[i].ID, m.ID), err
		if topic, invalid := topicName(m.Topic); r.async && invalid == nil {
			p.paused.add(topic, m.Key, p.calls+1, err)
		}
	}
	r.items, r.itemList, r.buffer, r.err, r.done = nil, nil, nil, err, make(chan struct{})
	close(r.done)
}

// submit queues all of r's items, or none.
func (p *Producer) submit(ctx context.Context, r *Result) error {
	if err := p.reserve(ctx, r); err != nil {
		return err
	}
	r.done, r.unsettled = make(chan struct{}), len(r.items)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		p.buffer.Release(r.reserved)
		return ErrClosed
	}
	if len(r.items) == 0 {
		close(r.done)
		return nil
	}
	p.calls++
	r.number = p.calls
	p.open.push(r)
	var o *outlet
	for i := range r.items {
		it := &r.items[i]
		it.result = r
		if err := p.blocked(it); err != nil {
			p.settle(it, err)
			continue
		}
		if o == nil || o.target != it.target {
			o = p.outlet(it.target)
		}
		if err := o.refusal(); err != nil && it.decision == nil {
			p.settle(it, err)
			continue
		}
		o.push(it)
	}
	return nil
}

// reserve waits for room in the buffer. A call larger than the buffer takes all of it.
func (p *Producer) reserve(ctx context.Context, r *Result) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: not sent: %w", ErrUnavailable, err)
	}
	for i := range r.items {
		// Decisions are exempt: a full buffer may be waiting for them.
		if it := &r.items[i]; it.decision == nil {
			r.reserved += int64(it.size() + itemOverheadBytes)
		}
	}
	r.reserved = min(r.reserved, p.bufferBytes)
	if r.reserved == 0 || p.buffer.TryAcquire(r.reserved) {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, r.deadline)
	defer cancel()
	if err := p.buffer.Acquire(ctx, r.reserved); err != nil {
		return fmt.Errorf("%w: no room in the producer's buffer of %d bytes: %w", ErrUnavailable, p.bufferBytes, err)
	}
	return nil
}

// await waits for r, and abandons it if ctx ends first.
func (p *Producer) await(ctx context.Context, r *Result) ([]Ack, error) {
	select {
	case <-r.done:
	case <-ctx.Done():
		p.mu.Lock()
		p.abandon(r, ctx.Err())
		p.mu.Unlock()
	}
	if r.woken != nil && r.woken.waking.Add(-1) == 0 {
		signal(r.woken.wake)
	}
	return r.Wait()
}

// expireResults holds every call to the client's timeout, with one timer for all.
func (p *Producer) expireResults() {
	ticker := time.NewTicker(min(maxExpiryLag, max(p.client.timeout/10, time.Millisecond)))
	defer ticker.Stop()
	// Without an outlet no call is open, and an idle producer costs no wake-ups.
	for ticks := ticker.C; ; {
		select {
		case <-p.ctx.Done():
			return
		case <-p.opened:
			ticks = ticker.C
		case <-ticks:
			now := time.Now()
			p.mu.Lock()
			for r := p.open.first; r != nil && now.After(r.deadline); r = p.open.first {
				p.abandon(r, context.DeadlineExceeded)
			}
			for _, o := range p.outlets {
				o.checkDelay(now)
			}
			if len(p.outlets) == 0 {
				ticks = nil
			}
			p.mu.Unlock()
		}
	}
}

// Flush waits until every call made before it has its answer. Each [Result]
// tells whether that answer was an error.
func (p *Producer) Flush(ctx context.Context) error {
	p.mu.Lock()
	var open []*Result
	for r := p.open.first; r != nil; r = r.next {
		open = append(open, r)
	}
	p.mu.Unlock()
	for _, r := range open {
		select {
		case <-r.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Close refuses new calls, waits for the answers to earlier ones, each within
// the client's timeout, and stops answering check-backs.
func (p *Producer) Close() error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	err := p.Flush(context.Background())
	p.cancel()
	p.goroutines.Wait()
	p.client.whileOpen(func() { delete(p.client.producers, p) })
	return err
}
