package mqtt

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	// A session's own group has one consumer, whose seat the next connection takes
	// at once. So its lease can be long, and an idle one costs few heartbeats.
	ownLease             = time.Minute
	ownRuns, ownRunLimit = 32, 64
	// A share's members take less, which leaves some for the others.
	sharedLease                = 5 * time.Second
	sharedRuns, sharedRunLimit = 4, 16
)

// feed sends a subscription's messages to a connection.
type feed struct {
	conn    *conn
	current atomic.Pointer[subscription]
	sources []*source

	ctx  context.Context
	stop context.CancelFunc
	// turn is held while it sends, so that new messages do not pass retained ones
	// that are sent again. It is first given up once the device has its CONNACK or SUBACK.
	turn  chan struct{}
	tasks sync.WaitGroup
}

// source reads one of a feed's parts. It has a broadcast, or else a puller unless it sleeps.
type source struct {
	feed      *feed
	cfg       lanemq.ConsumerConfig
	puller    *lanemq.Puller
	broadcast *lanemq.Subscription
	// others are the keys of earlier parts of its topic, which send what both select.
	others []string

	// The flights' lock guards these. unsure has the flights whose confirms may not
	// be durable, and flushing means that a goroutine is finding out.
	runs     map[*run]struct{}
	unsure   []*flight
	flushing bool
}

func (f *feed) subscription() *subscription { return f.current.Load() }

// change sets the options that a later SUBSCRIBE has.
func (f *feed) change(sub subscription) {
	old := f.subscription()
	sub.Topics, sub.Parts, sub.Group = old.Topics, old.Parts, old.Group
	f.current.Store(&sub)
	f.conn.session.put(sub.Filter, &sub)
}

// openFeed makes the groups of the parts that are new. Nothing is sent before start.
func (c *conn) openFeed(sub subscription, retained bool) (*feed, error) {
	f := &feed{conn: c, turn: make(chan struct{}, 1)}
	f.turn <- struct{}{}
	f.ctx, f.stop = context.WithCancel(c.ctx)
	f.current.Store(&sub)
	if err := f.join(c.ctx, c.expiry, retained); err != nil {
		f.close()
		return nil, err
	}
	if c.feeds == nil {
		c.feeds = map[string]*feed{}
	}
	c.feeds[sub.Filter] = f
	return f, nil
}

func (f *feed) join(ctx context.Context, expiry uint32, retained bool) error {
	sub := *f.subscription()
	sub.Parts = slices.Clone(sub.Parts)
	for i, p := range sub.Parts {
		s, err := f.openSource(ctx, p, expiry, retained)
		if err != nil {
			return err
		}
		// A share's other members may not have those parts, or have them in another order.
		for _, earlier := range sub.Parts[:i] {
			if earlier.Topic == p.Topic && !sub.shared() {
				s.others = append(s.others, sub.keysOf(earlier))
			}
		}
		f.sources = append(f.sources, s)
		sub.Parts[i] = part{Topic: p.Topic, Keys: p.Keys, Group: s.cfg.Group}
	}
	f.current.Store(&sub)
	return nil
}

func (f *feed) openSource(ctx context.Context, p part, expiry uint32, retained bool) (_ *source, err error) {
	c, sub := f.conn, f.subscription()
	cfg := lanemq.ConsumerConfig{
		Topic: p.Topic, Group: p.Group, Filter: lanemq.Filter{MQTT: sub.keysOf(p)}, Start: lanemq.Latest(), SkipRetained: !retained,
		Lease: ownLease, Concurrency: ownRuns, BatchSize: ownRunLimit, Grace: closeGrace, MustExist: !p.isNew,
		Name: c.clientID, Seat: lanemq.Seat{ID: c.session.ID, Term: c.session.Term},
	}
	if sub.shared() {
		sh, err := c.server.changeShare(ctx, sub.Filter, p, c.session.ID, &member{c.session.key, expiry})
		if err != nil {
			return nil, err
		}
		cfg.Group, expiry = sh.Part.Group, sh.expiry()
		cfg.Lease, cfg.Concurrency, cfg.BatchSize = sharedLease, sharedRuns, sharedRunLimit
	}
	cfg.Limits = &lanemq.GroupLimits{Idle: ttl(expiry, idleSlack), Messages: c.server.cfg.BacklogMessages, Bytes: c.server.cfg.BacklogBytes}
	s := &source{feed: f, cfg: cfg}
	if cfg.Group != "" {
		s.puller, err = c.user.client.NewPuller(ctx, cfg)
		return s, err
	}
	s.broadcast, err = c.user.client.Subscribe(ctx, lanemq.SubscriptionConfig{Topic: cfg.Topic, Filter: cfg.Filter, SkipRetained: !retained}, s.hear)
	if err == nil {
		c.server.alarms.broadcasts.Add(1)
	}
	return s, err
}

func (f *feed) start() {
	if f.endTurn(); f.ctx.Err() != nil {
		return
	}
	for _, s := range f.sources {
		if s.puller != nil {
			f.tasks.Go(s.pull)
		} else {
			f.tasks.Go(s.watch)
		}
	}
}

func (s *source) watch() {
	select {
	case <-s.broadcast.Done():
		s.feed.fail(s.broadcast.Close())
	case <-s.feed.ctx.Done():
	}
}

// fail ends the connection because the broker has ended a source.
func (f *feed) fail(err error) {
	switch c := f.conn; {
	case f.ctx.Err() != nil:
	case errors.Is(err, lanemq.ErrNotFound):
		c.overrun.Store(true)
		c.end(errBacklog)
	case errors.Is(err, lanemq.ErrUnauthenticated):
		c.end(errRevoked)
	case errors.Is(err, lanemq.ErrDenied):
		c.end(errRightsChanged)
	case errors.Is(err, lanemq.ErrTooSlow):
		c.end(errTooSlow)
	default:
		c.end(unavailable(err))
	}
}

// remembers reports whether a flight at QoS 2 must outlast its message's confirm.
func (s *source) remembers() bool { return s.feed.conn.persistent }

// confirmed has flights forgotten once their confirms are durable. The flights' lock is held.
func (s *source) confirmed(flights []*flight) {
	if s.unsure = append(s.unsure, flights...); len(s.unsure) > 0 && !s.flushing {
		s.flushing = true
		s.feed.conn.tasks.Go(s.forgetConfirmed)
	}
}

func (s *source) forgetConfirmed() {
	t := &s.feed.conn.flights
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(s.unsure) > 0 {
		n := len(s.unsure)
		t.mu.Unlock()
		err := s.puller.Flush(s.feed.ctx)
		if t.mu.Lock(); err != nil {
			return // closeSources has another try
		}
		t.forgetAll(s.unsure[:n])
		s.unsure = s.unsure[n:]
	}
	s.flushing = false
}

// close waits until nothing more is sent, and leaves the groups as they are.
func (f *feed) close() {
	f.stop()
	f.tasks.Wait()
	f.closeSources()
}

func (f *feed) closeSources() {
	t := &f.conn.flights
	for _, s := range f.sources {
		if s.broadcast != nil {
			_ = s.broadcast.Close() // watch has dealt with it
			f.conn.server.alarms.broadcasts.Add(-1)
		}
		if s.puller == nil {
			continue
		}
		t.giveBack(s)
		if s.puller.Close() == nil {
			t.mu.Lock()
			t.forgetAll(s.unsure)
			t.mu.Unlock()
		}
	}
}

func (c *conn) closeFeeds() {
	var closing sync.WaitGroup
	for _, f := range c.feeds {
		closing.Go(f.close)
	}
	closing.Wait()
	c.feeds = nil
}
