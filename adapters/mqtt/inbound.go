package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/lanemq/lanemq"
)

// receiveMaximum is how many of a device's messages at QoS 1 and 2 may be unfinished.
const receiveMaximum = 1024

// inbound is the state of what a device publishes.
type inbound struct {
	// open has the packet IDs at QoS 2 that wait for their PUBREL. The session's lock guards it.
	open map[uint16]struct{}
	// unanswered counts the messages at QoS 1 that wait for their PUBACK.
	unanswered atomic.Int32
	// failed means that a message was not stored and the device cannot be told. It
	// is to send that again, so no later one is acknowledged.
	failed bool
	// paused has the keys to resume once nothing more is published, by topic.
	paused map[string][]string
}

// generations counts how often each packet ID has been through QoS 2, as runs of
// {first ID, count}: a device that counts its IDs up has two or three.
//
// A message's dedup ID is its session, packet ID and generation, so storing it
// needs no write of the session. The next generation is durable before the
// PUBCOMP, which is what lets the device use the ID for another message.
type generations [][2]uint32

func (g generations) find(id uint32) (int, bool) {
	return slices.BinarySearchFunc(g, id, func(run [2]uint32, id uint32) int { return cmp.Compare(run[0], id) })
}

func (g generations) of(id uint32) uint32 {
	switch i, found := g.find(id); {
	case found:
		return g[i][1]
	case i > 0:
		return g[i-1][1]
	}
	return 0
}

func (g *generations) advance(id uint16) {
	at := uint32(id)
	count, next := g.of(at)+1, g.of(at+1)
	var runs generations
	if count != g.of(at-1) {
		runs = append(runs, [2]uint32{at, count})
	}
	if count != next && id < math.MaxUint16 {
		runs = append(runs, [2]uint32{at + 1, next})
	}
	from, _ := g.find(at)
	to, _ := g.find(at + 2)
	*g = slices.Replace(*g, from, to, runs...)
}

// publish hands a message to the broker, and leaves the wait to the replies.
func (c *conn) publish(p *v5.Publish) error {
	m := c.server.routes.toMessage(p, c.identity.Name, c.clientID)
	unfinished := c.inbound.unanswered.Load()
	if s := &c.session; p.QoS > 0 {
		s.mu.Lock()
		if p.QoS == 1 {
			unfinished = c.inbound.unanswered.Add(1)
		} else {
			if c.inbound.open == nil {
				c.inbound.open = map[uint16]struct{}{}
			}
			c.inbound.open[p.PacketID] = struct{}{}
			m.DedupID = fmt.Sprintf("mqtt/%s/%d/%d", s.ID, p.PacketID, s.Generations.of(uint32(p.PacketID)))
		}
		unfinished += int32(len(c.inbound.open))
		s.mu.Unlock()
	}
	if c.out.level == mqtt5 && unfinished > receiveMaximum {
		return because(v5.DisconnectReceiveMaximumExceeded, "more than %d messages are unfinished", receiveMaximum)
	}
	r := reply{topic: m.Topic, key: m.Key, id: p.PacketID, qos: p.QoS}
	r.result, r.err = c.submit(m)
	c.reply(r)
	return nil
}

// submit returns a result to wait for, or else the outcome itself.
func (c *conn) submit(m lanemq.Message) (*lanemq.Result, error) {
	if err := checkSize(&m); err != nil {
		return nil, err
	}
	if c.user.throttle.holds(m.Topic) {
		return nil, c.publishSlowly(m)
	}
	// The connection's end must not fail it: that would pause the key for others.
	return c.user.producer.PublishAsync(c.server.ctx, m), nil
}

// closeExchange makes a packet ID's next message another one. It reports whether the ID was in use.
func (c *conn) closeExchange(id uint16) bool {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	_, known := c.inbound.open[id]
	delete(c.inbound.open, id)
	// An earlier connection's are not remembered.
	if known = known || c.resumed; known {
		c.session.Generations.advance(id)
	}
	return known
}

func (c *conn) pubrel(id uint16) {
	if c.closeExchange(id) {
		c.reply(reply{packet: &v5.Pubcomp{PacketID: id}, afterSave: true})
	} else {
		c.reply(reply{packet: &v5.Pubcomp{PacketID: id, ReasonCode: codePacketIDNotFound}})
	}
}

// answer waits for the outcome of a publish, and returns the packet that tells it, if any.
func (c *conn) answer(r reply) v5.Packet {
	err := r.err
	if r.result != nil {
		_, err = r.result.Wait()
	}
	if r.qos == 1 {
		c.inbound.unanswered.Add(-1)
	}
	var code byte
	if err == nil {
		c.server.count.published.Add(1)
	} else {
		code = c.refuse(r, err)
	}
	switch {
	case r.qos == 0 || c.inbound.failed:
		return nil
	case r.qos == 1:
		packet := &v5.Puback{PacketID: r.id, ReasonCode: code}
		if err != nil && c.explains {
			c.explain(packet, &packet.Properties, err)
		}
		return packet
	}
	packet := &v5.Pubrec{PacketID: r.id, ReasonCode: code}
	if err != nil {
		if c.explains {
			c.explain(packet, &packet.Properties, err)
		}
		// A refusal frees the ID too, and an earlier try may have been stored.
		if c.closeExchange(r.id); !c.save() {
			return nil
		}
	}
	return packet
}

// refuse deals with a message that was not stored, or may not have been.
func (c *conn) refuse(r reply, err error) (code byte) {
	c.server.count.refused.Add(1)
	c.user.throttle.notice(r.topic, err)
	if failedAs(err, lanemq.ErrUnauthenticated) {
		c.inbound.failed = true
		c.end(errRevoked)
	}
	code, refused := refusalCode(err)
	if len(r.key) > lanemq.MaxKeyBytes {
		code = v5.PubackTopicNameInvalid
	}
	// MQTT 3.1.1 can refuse only by closing. QoS 0 may be lost, but should not be for good, unseen.
	if tellable := r.qos > 0 && c.out.level == mqtt5 && refused; !tellable && !c.inbound.failed && (r.qos > 0 || refused && code != v5.PubackQuotaExceeded) {
		c.inbound.failed = true
		c.server.log.Warn("closing an MQTT connection whose message was not stored", "client", c.clientID, "topic", r.topic, "error", err)
		if refused {
			c.end(because(code, "%v", err))
		} else {
			c.end(unavailable(err))
		}
	}
	switch {
	case r.result == nil || errors.Is(err, lanemq.ErrClosed):
	case c.inbound.failed:
		if c.inbound.paused == nil {
			c.inbound.paused = map[string][]string{}
		}
		c.inbound.paused[r.topic] = append(c.inbound.paused[r.topic], r.key)
	default:
		c.user.producer.Resume(r.topic, r.key)
	}
	return code
}

func (c *conn) resumeKeys() {
	for topic, keys := range c.inbound.paused {
		c.user.producer.Resume(topic, keys...)
	}
}
