package mqtt

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

const (
	willPrefix = "will/"
	// maxWillDelay, in seconds, is the broker's limit on a delay.
	maxWillDelay = 366 * 24 * 60 * 60
	// settledSlack is how late a timer may be, as when no server was running.
	settledSlack = 7 * 24 * time.Hour
)

// will is published once, whichever servers try, because its dedup ID is its
// connection's. One that must wait travels in a timer: a delayed message to all
// servers. That cannot be taken back, so a record tells that it is settled.
type will struct {
	Conn     uuid.UUID
	ClientID string
	// UserName is whose rights publish it, as they are by then.
	UserName string `json:",omitempty"`
	// Delay and Expiry are in seconds. Expiry is the session's, once it has a timer.
	Delay, Expiry uint32

	Topic         string
	QoS           byte
	Retain        bool
	Payload       []byte
	Format        *byte     `json:",omitempty"`
	MessageExpiry *uint32   `json:",omitempty"`
	ContentType   string    `json:",omitempty"`
	ResponseTopic string    `json:",omitempty"`
	Correlation   []byte    `json:",omitempty"`
	User          []v5.User `json:",omitempty"`
}

// willOf is nil if the CONNECT has none.
func (c *conn) willOf(p *v5.Connect) (*will, error) {
	if !p.WillFlag {
		return nil, nil
	}
	props := p.WillProperties
	w := &will{
		Conn: c.id, ClientID: c.clientID, UserName: c.identity.Name, Delay: min(valueOr(props.WillDelayInterval, 0), maxWillDelay),
		Topic: p.WillTopic, QoS: p.WillQOS, Retain: p.WillRetain, Payload: p.WillMessage,
		Format: props.PayloadFormat, MessageExpiry: props.MessageExpiry, ContentType: props.ContentType,
		ResponseTopic: props.ResponseTopic, Correlation: props.CorrelationData, User: props.User,
	}
	m := w.message(c.server.routes)
	if err := m.Validate(); err != nil {
		return nil, because(v5.ConnackImplementationSpecificError, "the will: %v", err)
	}
	// The broker would refuse it only once the device cannot be told.
	if !gives(c.identity.Grants, publishing, m.Topic, m.Key) {
		return nil, because(v5.ConnackNotAuthorized, "the user may not publish to the will's topic")
	}
	return w, nil
}

func (w *will) message(routes routes) lanemq.Message {
	m := routes.toMessage(&v5.Publish{Topic: w.Topic, QoS: w.QoS, Retain: w.Retain, Payload: w.Payload, Properties: &v5.Properties{
		PayloadFormat: w.Format, MessageExpiry: w.MessageExpiry, ContentType: w.ContentType,
		ResponseTopic: w.ResponseTopic, CorrelationData: w.Correlation, User: w.User,
	}}, w.UserName, w.ClientID)
	m.DedupID = w.key()
	return m
}

func (w *will) key() string        { return willPrefix + w.Conn.String() }
func (w *will) settledKey() string { return settledPrefix + w.Conn.String() }

// sendWill publishes a will or starts its timer. It returns the will if a
// device that comes back may still cancel it.
func (s *Server) sendWill(ctx context.Context, w *will, expiry uint32) (waiting *will, _ error) {
	if w == nil {
		return nil, nil
	}
	timed := *w
	if timed.Delay, timed.Expiry = min(w.Delay, expiry), expiry; timed.Delay > 0 {
		waiting = &timed
	} else if s.publishWill(ctx, w) == nil {
		return nil, nil
	}
	payload, err := json.Marshal(timed)
	if err == nil {
		_, err = s.producer.Publish(ctx, lanemq.Message{Topic: StateTopic, Key: w.key(), DedupID: w.key(), Delay: seconds(timed.Delay), Payload: payload})
	}
	return waiting, err
}

// publishWill fails only if another try may succeed.
func (s *Server) publishWill(ctx context.Context, w *will) error {
	u, err := s.users.hold(credentials{name: w.UserName})
	if err != nil {
		return err
	}
	defer s.users.letGo(u)
	m := w.message(s.routes)
	acks, err := u.producer.Publish(ctx, m)
	switch code, refused := refusalCode(err); {
	case err == nil && !acks[0].Duplicate:
		s.count.published.Add(1)
		s.count.wills.Add(1)
	case refused && code != v5.PubackQuotaExceeded:
		s.count.refused.Add(1)
		s.log.Warn("an MQTT will was refused", "user", w.UserName, "client", w.ClientID, "topic", m.Topic, "error", err)
		return nil
	}
	return err
}

func (s *Server) hearOfWill(ctx context.Context, d *lanemq.Delivery) error {
	var w will
	if err := json.Unmarshal(d.Payload, &w); err != nil || !validTopic(w.Topic) || w.QoS > 2 {
		return lanemq.Permanent(errors.New("the message is no will"))
	}
	return s.fireWill(ctx, &w)
}

// fireWill publishes a will that has a timer, unless it is settled.
func (s *Server) fireWill(ctx context.Context, w *will) error {
	settled, err := s.records.Get(ctx, w.settledKey())
	if err != nil || settled.Version != 0 {
		return err
	}
	if err := s.publishWill(ctx, w); err != nil {
		return err
	}
	// The session's record has the will too, for as long as that lasts.
	return s.settleWill(ctx, w, ttl(w.Expiry, settledSlack))
}

// cancelWill is for a device that has come back to its session.
func (s *Server) cancelWill(ctx context.Context, w *will) error {
	if w == nil {
		return nil
	}
	return s.settleWill(ctx, w, seconds(w.Delay)+settledSlack)
}

func (s *Server) settleWill(ctx context.Context, w *will, ttl time.Duration) error {
	return untilSwapped(ctx, func() error {
		record, err := s.records.Get(ctx, w.settledKey())
		if record.Value = []byte("settled"); err == nil {
			_, err = s.records.Swap(ctx, record, ttl)
		}
		return err
	})
}

func valueOr[T any](value *T, otherwise T) T {
	if value == nil {
		return otherwise
	}
	return *value
}
