package mqtt

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	// drowse is how long a source is idle before it may sleep.
	drowse = time.Second
	// maxSleep keeps a sleeper's group from its limit on idle time.
	maxSleep = idleSlack / 3
)

// alarms wakes the sources that sleep.
//
// A consumer costs a stream, heartbeats and some 80 KiB, and most devices get
// nothing most of the time. So an idle source leaves its group, and one watch for
// each topic hears which groups have a backlog and no consumer. That is a state
// and not an event: a watch that reconnects hears it again, so none is missed.
type alarms struct {
	// awake counts the sources that have a puller, and broadcasts those that cannot sleep.
	awake, broadcasts atomic.Int64

	opening sync.Mutex // guards watches, and is taken before mu
	watches map[string]*lanemq.Subscription

	mu       sync.Mutex
	sleepers map[sleeper]chan struct{}
}

type sleeper struct{ topic, group string }

// watch returns a topic's watch, which it starts if need be.
func (a *alarms) watch(ctx context.Context, client *lanemq.Client, topic string) (*lanemq.Subscription, error) {
	a.opening.Lock()
	defer a.opening.Unlock()
	if w := a.watches[topic]; w != nil && !isDone(w.Done()) {
		return w, nil
	}
	cfg := lanemq.SubscriptionConfig{Topic: topic, Unattended: true, Filter: lanemq.Filter{KeyPattern: ownPrefix + "*"}}
	w, err := client.Subscribe(ctx, cfg, func(_ context.Context, d *lanemq.Delivery) {
		a.mu.Lock()
		defer a.mu.Unlock()
		select {
		case a.sleepers[sleeper{topic, d.Key}] <- struct{}{}:
		default: // it has been rung, or is not this server's
		}
	})
	if a.watches == nil {
		a.watches = map[string]*lanemq.Subscription{}
	}
	a.watches[topic] = w
	return w, err
}

// set returns a channel that rings when a group needs its consumer. A group calls
// once, and may while its consumer is reconnecting, so it is set while awake too.
func (a *alarms) set(who sleeper) (bell chan struct{}, unset func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sleepers == nil {
		a.sleepers = map[sleeper]chan struct{}{}
	}
	bell = make(chan struct{}, 1)
	a.sleepers[who] = bell
	return bell, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.sleepers[who] == bell {
			delete(a.sleepers, who)
		}
	}
}

// close is for when no source is left.
func (a *alarms) close() {
	for _, w := range a.watches {
		if w != nil {
			_ = w.Close() // its sleepers have dealt with it
		}
	}
}

// pull sends a group's messages until the feed stops.
func (s *source) pull() {
	f, server := s.feed, s.feed.conn.server
	server.alarms.awake.Add(1)
	defer server.alarms.awake.Add(-1)
	bell, unset := server.alarms.set(sleeper{s.cfg.Topic, s.cfg.Group})
	defer unset()
	for wait := drowse; f.ctx.Err() == nil; {
		ctx, cancel := context.WithTimeout(f.ctx, wait)
		runs, err := s.puller.Pull(ctx, ownRuns)
		switch cancel(); {
		case len(runs) > 0:
			f.sendRuns(s, runs)
			wait = drowse
		case err == nil && s.maySleep():
			err = s.sleep(bell)
		case errors.Is(err, lanemq.ErrClosed):
			err = cmp.Or(s.puller.Close(), err) // the wait ended before it could say why
		default:
			wait = min(2*wait, ownLease)
		}
		if err != nil {
			f.fail(err)
			return
		}
	}
}

func (s *Server) tooMany(awake int64) bool { return s.cfg.Awake >= 0 && awake > int64(s.cfg.Awake) }

func (s *source) maySleep() bool {
	c := s.feed.conn
	c.flights.mu.Lock()
	defer c.flights.mu.Unlock()
	return c.server.tooMany(c.server.alarms.awake.Load()) && len(s.runs) == 0 && !s.flushing && !s.feed.subscription().shared()
}

// sleep returns with a new puller, or with an error.
func (s *source) sleep(bell <-chan struct{}) (err error) {
	f, server := s.feed, s.feed.conn.server
	server.alarms.awake.Add(-1)
	defer server.alarms.awake.Add(1)
	watch, err := server.alarms.watch(f.ctx, server.own, s.cfg.Topic)
	if err != nil {
		return nil // it stays awake
	}
	// After an error it joins again at once, which tells whether the group is still there.
	left := s.puller.Close() == nil
	if s.puller = nil; left {
		timer := time.NewTimer(maxSleep)
		defer timer.Stop()
		select {
		case <-bell:
		case <-watch.Done():
		case <-timer.C:
		case <-f.ctx.Done():
			return f.ctx.Err()
		}
	}
	cfg := s.cfg
	cfg.MustExist = true
	for failures := 1; ; failures++ {
		// A consumer that had stayed would ride out an outage too.
		if s.puller, err = f.conn.user.client.NewPuller(f.ctx, cfg); !errors.Is(err, lanemq.ErrUnavailable) || !retries.Wait(f.ctx, failures) {
			return err
		}
	}
}
