package mqtt

import (
	"context"
	"errors"
	"slices"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

const (
	maxSubscriptions = 128
	// maxSharedQoS is 1 because a group gives a lost consumer's messages to another,
	// which QoS 2 forbids.
	maxSharedQoS = 1
	// idleSlack keeps a group for longer than its session, and while it sleeps.
	idleSlack = 30 * time.Minute
	// ownPrefix starts the name of a group that one session has to itself.
	ownPrefix = "mqtt.own."
)

// subscription is one filter of a session.
type subscription struct {
	Filter            string
	QoS               byte
	NoLocal           bool `json:",omitempty"`
	RetainAsPublished bool `json:",omitempty"`
	Identifier        int  `json:",omitempty"`
	// Topics are those that may have its messages, and Parts what its user may read of them.
	Topics []string
	Parts  []part `json:",omitempty"`
	// Group starts the names of its own groups. A broadcast has none, nor has a share.
	Group string `json:",omitempty"`
	// Loose means that its groups are being made or deleted. Whoever finds it so deletes them.
	Loose bool `json:",omitempty"`
}

func (s subscription) shared() bool {
	_, shared, _ := splitShare(s.Filter)
	return shared
}

func (s subscription) grouped() bool { return s.Group != "" || s.shared() }

func (s subscription) hasGroup(name string) bool {
	return slices.ContainsFunc(s.Parts, func(p part) bool { return p.Group == name })
}

// put replaces the session's subscription to a filter, or with nil takes it away.
func (s *session) put(filter string, sub *subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Subscriptions = slices.DeleteFunc(s.Subscriptions, func(other subscription) bool { return other.Filter == filter })
	if sub != nil {
		s.Subscriptions = append(s.Subscriptions, *sub)
	}
}

func (c *conn) subscribe(p *v5.Subscribe) error {
	// What the device has published is then among the retained messages, and not among the new ones.
	if !c.replies.drain() {
		return nil
	}
	suback := &v5.Suback{PacketID: p.PacketID}
	var afterwards []func()
	defer func() {
		for _, do := range afterwards {
			do()
		}
	}()
	for _, options := range p.Subscriptions {
		sub := subscription{
			Filter: options.Topic, QoS: options.QoS, NoLocal: options.NoLocal, RetainAsPublished: options.RetainAsPublished,
			Identifier: valueOr(p.Properties.SubscriptionIdentifier, 0),
		}
		if sub.shared() {
			sub.QoS = min(sub.QoS, maxSharedQoS)
		}
		old := c.feeds[sub.Filter]
		retained := !sub.shared() && (options.RetainHandling == v5.RetainSendOnSubscribe || options.RetainHandling == v5.RetainSendOnSubscribeIfNew && old == nil)
		code, err := sub.QoS, error(nil)
		switch {
		case len(sub.Filter) > lanemq.MaxKeyBytes:
			code = v5.SubackTopicFilterinvalid
		case old == nil && len(c.feeds) >= maxSubscriptions, c.replays.Load() >= maxSubscriptions:
			code = v5.SubackQuotaexceeded
		case old != nil && len(old.subscription().Parts) == 0:
			code = v5.SubackNotauthorized
		case old != nil && (sub.QoS == 0 || old.subscription().grouped()):
			// Its flow is not interrupted, so one that has a group keeps it, even at QoS 0.
			if old.change(sub); retained {
				afterwards = append(afterwards, old.replayRetained())
			}
		default:
			if err = c.addSubscription(sub, retained); err == nil {
				afterwards = append(afterwards, c.feeds[sub.Filter].start)
			}
		}
		if err != nil {
			if errors.Is(err, lanemq.ErrUnauthenticated) {
				return errRevoked
			}
			var refused bool
			if code, refused = refusalCode(err); !refused {
				return unavailable(err)
			}
			c.server.log.Warn("an MQTT subscription was refused", "user", c.identity.Name, "client", c.clientID, "filter", sub.Filter, "error", err)
		}
		suback.Reasons = append(suback.Reasons, code)
	}
	// Any session's groups are noted, to be deleted if this server dies.
	grouped := slices.ContainsFunc(c.session.Subscriptions, subscription.grouped)
	if !c.persistent && !grouped || c.saveAny() {
		c.reply(reply{packet: suback})
		c.replies.drain()
	}
	return nil
}

// addSubscription takes the place of any at QoS 0 that has its filter.
func (c *conn) addSubscription(sub subscription, retained bool) error {
	// A group can sleep, which a broadcast cannot. But it would collect messages for a
	// device that is away, and some topics refuse it.
	if s := c.server; sub.QoS == 0 && !c.persistent && s.tooMany(s.alarms.broadcasts.Load()+1) {
		if err := c.addFeed(sub, true, retained); !errors.Is(err, lanemq.ErrInvalid) && !errors.Is(err, lanemq.ErrFull) {
			return err
		}
	}
	return c.addFeed(sub, sub.QoS > 0, retained)
}

func (c *conn) addFeed(sub subscription, grouped, retained bool) error {
	whole := sub.keysOf(part{})
	if sub.Topics = c.server.routes.topicsOf(whole); grouped && !sub.shared() {
		sub.Group = ownPrefix + uuid.NewString()
	}
	if sub = sub.widened(c.identity.Grants); len(sub.Parts) == 0 {
		// The broker has the last word, and says why.
		sub.Parts = []part{sub.newPart(sub.Topics[0], whole)}
	}
	if sub.Group != "" {
		loose := sub
		loose.Loose = true
		if c.session.put(sub.Filter, &loose); !c.save() {
			return context.Cause(c.ctx)
		}
	}
	old := c.feeds[sub.Filter]
	f, err := c.openFeed(sub, retained)
	if err != nil {
		if cleanup := c.server.dropParts(c.ctx, c.session.ID, sub, sub.Parts); cleanup != nil {
			return errors.New(cleanup.Error()) // no refusal: the connection ends, and the loose groups with it
		}
		if c.session.put(sub.Filter, nil); old != nil {
			c.session.put(sub.Filter, old.subscription())
		}
		return err
	}
	if old != nil {
		old.close()
	}
	c.session.put(sub.Filter, f.subscription())
	return nil
}

func (c *conn) unsubscribe(p *v5.Unsubscribe) error {
	if !c.replies.drain() {
		return nil
	}
	unsuback := &v5.Unsuback{PacketID: p.PacketID}
	for _, filter := range p.Topics {
		f := c.feeds[filter]
		if f == nil {
			unsuback.Reasons = append(unsuback.Reasons, codeNoSubscription)
			continue
		}
		sub := *f.subscription()
		sub.Loose = true
		if c.session.put(filter, &sub); sub.grouped() && !c.save() {
			return nil
		}
		f.close()
		delete(c.feeds, filter)
		if err := c.dropSubscription(sub); err != nil {
			return unavailable(err)
		}
		unsuback.Reasons = append(unsuback.Reasons, v5.UnsubackSuccess)
	}
	c.reply(reply{packet: unsuback, afterSave: true})
	return nil
}

func (c *conn) dropSubscription(sub subscription) error {
	err := c.server.dropParts(c.ctx, c.session.ID, sub, sub.Parts)
	if err == nil {
		c.flights.orphan(sub)
		c.session.put(sub.Filter, nil)
	}
	return err
}

// reopenFeeds fits the subscriptions to the user's rights as they are now. One that
// is left with nothing stays, for when they return. It fails with
// [lanemq.ErrNotFound] if a group is gone.
func (c *conn) reopenFeeds() error {
	var curtailed, widened bool
	for _, sub := range slices.Clone(c.session.Subscriptions) {
		if sub.Loose {
			if err := c.dropSubscription(sub); err != nil {
				return err
			}
			continue
		}
		kept, lost, err := c.server.trim(c.ctx, c.session.ID, sub, c.identity.Grants)
		if err != nil {
			return err
		}
		c.session.put(sub.Filter, &kept)
		f, err := c.openFeed(kept.widened(c.identity.Grants), false)
		if err != nil {
			return err
		}
		c.session.put(sub.Filter, f.subscription())
		curtailed, widened = curtailed || len(lost) > 0, widened || len(f.subscription().Parts) > len(kept.Parts)
	}
	if curtailed {
		c.server.noteCurtailed(c.session.key)
	}
	if (curtailed || widened) && !c.saveAny() {
		return context.Cause(c.ctx)
	}
	return nil
}

// extendGroups is for a DISCONNECT that has changed the session's expiry.
func (c *conn) extendGroups(state *sessionState) error {
	if state.Expiry == 0 || state.Expiry == c.expiry {
		return nil
	}
	for _, sub := range state.Subscriptions {
		if !sub.grouped() || sub.Loose {
			continue
		}
		f := &feed{conn: c}
		f.current.Store(&sub)
		err := f.join(c.server.ctx, state.Expiry, false)
		if f.closeSources(); err != nil {
			// The next connection finds out about a group that is gone.
			if _, refused := refusalCode(err); !refused {
				return err
			}
		}
	}
	return nil
}

// dropParts acts with the server's rights: the user may have lost its own, and one
// that has only some keys may delete no group.
func (s *Server) dropParts(ctx context.Context, session uuid.UUID, sub subscription, parts []part) (err error) {
	for _, p := range parts {
		if sub.shared() {
			_, err = s.changeShare(ctx, sub.Filter, p, session, nil)
		} else if p.Group != "" {
			err = s.deleteGroup(ctx, p.Topic, p.Group)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) deleteGroup(ctx context.Context, topic, group string) error {
	_, err := s.own.Admin().Group(topic, group).Delete(ctx)
	return ignoring(lanemq.ErrNotFound, err)
}
