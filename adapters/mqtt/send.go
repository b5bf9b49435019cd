package mqtt

import (
	"context"
	"errors"
	"slices"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/lanemq/lanemq"
)

// toPublish is nil for a message that the device is not to get. One that it may
// have had, at the QoS of begun, it gets in any case.
func (s *source) toPublish(d *lanemq.Delivery, begun *flight) *v5.Publish {
	c, sub := s.feed.conn, s.feed.subscription()
	count := &c.server.count
	switch left := secondsLeft(&d.Message); {
	case begun != nil:
	case !validTopic(d.Key) || c.server.routes.topicOf(d.Key) != d.Topic:
		count.skipped.Add(1)
		return nil
	case slices.ContainsFunc(s.others, func(keys string) bool { return covers(keys, d.Key) }),
		sub.NoLocal && d.Metadata[MetadataClientID] == c.clientID && d.Metadata[MetadataUser] == c.identity.Name:
		return nil
	case left != nil && *left == 0:
		count.expired.Add(1)
		return nil
	}
	p := &v5.Publish{Topic: d.Key, Payload: d.Payload, QoS: min(qosOf(&d.Message), sub.QoS), Retain: d.Retained || d.Retain && sub.RetainAsPublished}
	if begun != nil {
		p.QoS, p.Duplicate = begun.QoS, true
	}
	if c.out.level == mqtt5 {
		if p.Properties = propertiesOf(&d.Message); sub.Identifier != 0 {
			p.Properties.SubscriptionIdentifier = &sub.Identifier
		}
	}
	if !c.out.fits(p) {
		count.oversized.Add(1)
		return nil
	}
	return p
}

// batch sends a feed's messages in their order, with one write of the session
// and one to the socket for as many as the window takes.
type batch struct {
	*feed
	source  *source
	packets []*v5.Publish
	// unsaved means that one has a new flight at QoS 2.
	unsaved bool
}

// add reports false once the feed has stopped. r is nil if no group has the message.
func (b *batch) add(d *lanemq.Delivery, r *run, index int) bool {
	t := &b.conn.flights
	var at place
	var begun *flight
	if r != nil {
		var again bool
		at = place{d.Group, d.Topic, d.Partition, d.Offset}
		if begun, again = t.known(at, r, index); begun != nil && !again {
			return true
		}
	}
	p := b.source.toPublish(d, begun)
	switch {
	case p == nil && begun != nil:
		_ = t.acknowledged(begun.ID, begun.QoS) // as if it had been sent
		return true
	case p == nil:
		t.pass(r, index)
		return true
	case p.QoS == 0:
		t.pass(r, index)
	default:
		for !t.launch(p, begun, at, r, index) {
			if !b.flush() || !t.awaitRoom(b.ctx) {
				return false
			}
		}
		if p.PacketID == 0 {
			return true
		}
		b.unsaved = b.unsaved || p.QoS == 2 && begun == nil
	}
	b.packets = append(b.packets, p)
	return true
}

func (b *batch) flush() bool {
	c := b.conn
	if b.unsaved && !c.save() {
		return false
	}
	for _, p := range b.packets {
		full, err := c.out.queue(p)
		if err != nil {
			c.end(err)
			return false
		}
		if c.server.count.sent.Add(1); full {
			c.out.flush()
		}
	}
	c.out.flush()
	b.packets, b.unsaved = nil, false
	return true
}

// takeTurn waits until the feed may send. It reports false if that has stopped.
func (f *feed) takeTurn() bool {
	select {
	case f.turn <- struct{}{}:
		return true
	case <-f.ctx.Done():
		return false
	}
}

func (f *feed) endTurn() { <-f.turn }

func (f *feed) sendRuns(s *source, pulled []*lanemq.Run) {
	t := &f.conn.flights
	runs := make([]*run, len(pulled))
	for i := range pulled {
		runs[i] = t.begin(pulled[i], s)
	}
	if !f.takeTurn() {
		return
	}
	defer f.endTurn()
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-f.ctx.Done():
		return
	}
	b := batch{feed: f, source: s}
	for _, r := range runs {
		for i, d := range r.Deliveries {
			// After a lost lease the rest comes again, perhaps to another device.
			if r.Context().Err() != nil {
				t.abandon(r)
				break
			}
			if !b.add(d, r, i) {
				return
			}
		}
	}
	b.flush()
}

// hear takes a broadcast's message. While it waits, the broker keeps the next ones.
func (s *source) hear(_ context.Context, d *lanemq.Delivery) {
	if s.feed.takeTurn() {
		defer s.feed.endTurn()
		s.sendOne(d)
	}
}

// sendOne is for a message that no group has. The feed's turn is held.
func (s *source) sendOne(d *lanemq.Delivery) {
	if b := (batch{feed: s.feed, source: s}); b.ctx.Err() == nil && b.add(d, nil, 0) {
		b.flush()
	}
}

// replayRetained is for a SUBSCRIBE that repeats a filter. It returns what
// starts it, which cannot be the reader's work: it may wait for acknowledgements.
func (f *feed) replayRetained() func() {
	c := f.conn
	c.replays.Add(1)
	return func() {
		f.tasks.Go(func() {
			defer c.replays.Add(-1)
			if !f.takeTurn() {
				return
			}
			defer f.endTurn()
			for _, s := range f.sources {
				err := c.user.client.Retained(f.ctx, s.cfg.Topic, s.cfg.Filter, s.sendOne)
				if err != nil && !errors.Is(err, lanemq.ErrNotFound) {
					f.fail(err)
				}
			}
		})
	}
}
