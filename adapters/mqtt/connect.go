package mqtt

import (
	"errors"
	"math"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

const (
	// connectTimeout is how long a new connection may take to send its CONNECT.
	connectTimeout   = 10 * time.Second
	maxClientIDBytes = 512
)

// connect reads the CONNECT and answers it.
func (c *conn) connect() error {
	f, err := readFrame(c.in, maxConnectBytes)
	c.silence.Stop()
	if err != nil {
		return err
	}
	level, known := f.level()
	if !known {
		return violationf("the first packet is no CONNECT of MQTT")
	}
	c.out.level = level
	connack, err := c.accept(f)
	if err != nil {
		r, ok := errors.AsType[*reason](err)
		if !ok && errors.Is(err, lanemq.ErrFull) {
			r = &reason{v5.ConnackQuotaExceeded, "the broker has no room for the session"}
		} else if !ok {
			r = &reason{v5.ConnackServerUnavailable, "the broker did not answer, or refused the session"}
		}
		refusal := &v5.Connack{ReasonCode: r.code}
		c.explain(refusal, &refusal.Properties, r)
		c.out.last(refusal)
		return err
	}
	if _, err := c.out.queue(connack); err != nil {
		return err
	}
	c.accepted.Store(true)
	c.server.count.connects.Add(1)
	for _, id := range c.flights.resume(c.session.Subscriptions) {
		c.out.tell(&v5.Pubrel{PacketID: id})
	}
	c.out.flush()
	for _, f := range c.feeds {
		f.start()
	}
	return nil
}

func (c *conn) accept(f frame) (*v5.Connack, error) {
	if level := c.out.level; level != mqtt311 && level != mqtt5 || f.body[1] != byte(len("MQTT")) {
		c.out.level = max(min(level, mqtt5), mqtt311)
		return nil, because(v5.ConnackUnsupportedProtocolVersion, "the server has MQTT 3.1.1 and 5")
	}
	packet, err := f.decode(c.out.level)
	if err != nil {
		return nil, err
	}
	p := packet.(*v5.Connect)
	expiry := valueOr(p.Properties.SessionExpiryInterval, 0)
	if c.out.level == mqtt311 && !p.CleanStart {
		expiry = never
	}
	c.clientID, c.keepAlive, c.expiry, c.persistent = p.ClientID, seconds(uint32(p.KeepAlive)), expiry, expiry > 0
	c.explains = valueOr(p.Properties.RequestProblemInfo, 1) == 1
	c.out.limit = int(min(valueOr(p.Properties.MaximumPacketSize, 0), math.MaxInt32))
	c.flights.window = int(min(valueOr(p.Properties.ReceiveMaximum, maxWindow), maxWindow))

	if err := c.authenticate(p); err != nil {
		return nil, err
	}

	// What is not named here has its default: every QoS, retained messages,
	// wildcards, subscription identifiers and shares, and no topic aliases.
	connack := &v5.Connack{Properties: &v5.Properties{ReceiveMaximum: new(uint16(receiveMaximum)), MaximumPacketSize: new(uint32(maxPacketBytes))}}
	switch {
	case len(c.clientID) > maxClientIDBytes:
		return nil, because(v5.ConnackInvalidClientID, "the client ID has %d bytes; the limit is %d", len(c.clientID), maxClientIDBytes)
	case c.clientID == "" && c.out.level == mqtt311 && !p.CleanStart:
		return nil, because(v5.ConnackInvalidClientID, "a session needs a client ID")
	case c.clientID == "":
		c.clientID = uuid.NewString()
		connack.Properties.AssignedClientID = c.clientID
	}
	will, err := c.willOf(p)
	if err != nil {
		return nil, err
	}
	// Each user has client IDs of its own, so none can reach another's session. No name has a slash.
	c.session.key = sessionPrefix + c.identity.Name + "/" + c.clientID
	if c.resumed, err = c.claim(!p.CleanStart, expiry, will); err == nil && c.resumed {
		err = c.resume(expiry, will)
	}
	if err != nil {
		c.session.Will = nil // the device never had a connection to lose
	}
	connack.SessionPresent = c.resumed
	return connack, err
}

// resume opens a session's subscriptions again. If the broker has deleted a
// group, messages are missing, and the device is told so by a new session.
func (c *conn) resume(expiry uint32, will *will) error {
	err := c.reopenFeeds()
	if !errors.Is(err, lanemq.ErrNotFound) {
		return err
	}
	s := c.server
	s.count.sessionsEnded.Add(1)
	s.log.Warn("an MQTT session has passed its backlog limit, and is ended", "client", c.clientID)
	c.closeFeeds()
	ended := c.snapshot()
	ended.Expiry, ended.Will = 0, nil
	if err := s.release(c.ctx, c.session.key, c.id, &ended); err != nil {
		return err
	}
	c.resumed, err = c.claim(false, expiry, will)
	return err
}
