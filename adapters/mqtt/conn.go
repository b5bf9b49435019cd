package mqtt

import (
	"bufio"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

const (
	readBufferBytes = 2 << 10
	// closeGrace is how long a connection that has ended may take over its last packets.
	closeGrace     = time.Second
	maxReasonBytes = 256
)

// conn is a device's connection. One goroutine reads it and does what each
// packet asks, another answers while there is something to answer (see replies),
// and each subscription has its own to send messages (see feed).
type conn struct {
	server *Server
	life   *life
	id     uuid.UUID

	socket, raw net.Conn
	in          *bufio.Reader
	out         writer
	// ctx ends with the connection, for the reason given to end. done is closed
	// once its session has been released.
	ctx  context.Context
	end  context.CancelCauseFunc
	done chan struct{}
	// silence runs while a packet is waited for.
	silence *time.Timer
	tasks   sync.WaitGroup

	// These are set before accepted is.
	// user makes every call on the device's behalf, and identity is what it was at the CONNECT.
	user       *user
	identity   lanemq.User
	clientID   string
	keepAlive  time.Duration
	expiry     uint32
	persistent bool
	// explains means that refusals may have reason strings.
	explains bool
	accepted atomic.Bool

	// claimed means that the session's record may name this connection, resumed
	// that an earlier one had it, and overrun that it is to end for its backlog.
	claimed, resumed bool
	overrun          atomic.Bool
	session          session
	feeds            map[string]*feed // the reader's, by filter
	replays          atomic.Int32
	inbound          inbound
	replies          replies
	flights          flights
}

func newConn(s *Server, l *life, socket, raw net.Conn) *conn {
	c := &conn{server: s, life: l, id: uuid.New(), socket: socket, raw: raw, done: make(chan struct{})}
	c.ctx, c.end = context.WithCancelCause(l.ctx)
	c.in = bufio.NewReaderSize(socket, readBufferBytes)
	c.out.socket, c.flights.turn = socket, make(chan struct{}, 1)
	// A device may close right after its DISCONNECT, which is then still to be read.
	c.out.broke = func(err error) { time.AfterFunc(closeGrace, func() { c.end(err) }) }
	c.replies.changed.L, c.flights.changed.L = &c.replies.mu, &c.flights.mu
	return c
}

func (c *conn) serve() {
	defer close(c.done)
	hungUp := make(chan struct{})
	context.AfterFunc(c.ctx, func() {
		defer close(hungUp)
		c.hangUp()
	})
	c.silence = time.AfterFunc(connectTimeout, func() { c.end(errSilent) })
	err := c.connect()
	for err == nil && c.ctx.Err() == nil {
		var packet v5.Packet
		if packet, err = c.read(); err == nil {
			err = c.handle(packet)
		}
	}
	c.silence.Stop()
	c.end(err)
	<-hungUp
	c.finish()
}

func (c *conn) read() (v5.Packet, error) {
	if c.keepAlive > 0 {
		c.silence.Reset(c.keepAlive * 3 / 2)
		defer c.silence.Stop()
	}
	f, err := readFrame(c.in, maxPacketBytes)
	if err != nil {
		return nil, err
	}
	return f.decode(c.out.level)
}

func (c *conn) handle(packet v5.Packet) error {
	switch p := packet.(type) {
	case *v5.Publish:
		return c.publish(p)
	case *v5.Pubrel:
		c.pubrel(p.PacketID)
	case *v5.Puback:
		return c.flights.acknowledged(p.PacketID, 1)
	case *v5.Pubrec:
		return c.pubrec(p)
	case *v5.Pubcomp:
		return c.flights.completed(p.PacketID)
	case *v5.Subscribe:
		return c.subscribe(p)
	case *v5.Unsubscribe:
		return c.unsubscribe(p)
	case *v5.Pingreq:
		c.reply(reply{packet: &v5.Pingresp{}})
	case *v5.Disconnect:
		return c.disconnect(p)
	default:
		return violationf("the connection has had its CONNECT")
	}
	return nil
}

func (c *conn) disconnect(p *v5.Disconnect) error {
	s := &c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	expiry := valueOr(p.Properties.SessionExpiryInterval, s.Expiry)
	if s.Expiry == 0 && expiry != 0 {
		return violationf("a session that ends with its connection cannot be given an expiry")
	}
	if s.Expiry = expiry; p.ReasonCode == v5.DisconnectNormalDisconnection {
		s.Will = nil
	}
	return errDisconnected
}

// hangUp sends the answers that come in time, and the reason, and closes the
// socket. That is what stops the reader.
func (c *conn) hangUp() {
	defer time.AfterFunc(2*closeGrace, func() { _ = c.raw.Close() }).Stop()
	c.replies.close(closeGrace)
	cause := context.Cause(c.ctx)
	var last v5.Packet
	if r, ok := errors.AsType[*reason](cause); ok {
		if c.accepted.Load() {
			packet := &v5.Disconnect{ReasonCode: r.code}
			c.explain(packet, &packet.Properties, r)
			last = packet
		}
		if r.code == v5.DisconnectMalformedPacket || r.code == v5.DisconnectProtocolError {
			c.server.count.protocolErrors.Add(1)
		}
	}
	c.out.last(last)
	_ = c.socket.Close() // nothing is left to send
}

// explain gives a packet a reason string, if the device has room for it.
func (c *conn) explain(packet v5.Packet, properties **v5.Properties, cause error) {
	text := cause.Error()
	text = strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), maxReasonBytes)], "\x00", ""), "")
	if *properties = (&v5.Properties{ReasonString: text}); !c.out.fits(packet) {
		*properties = nil
	}
}

// finish runs once the socket is closed and the reader has stopped.
func (c *conn) finish() {
	s := c.server
	s.log.Debug("MQTT connection ended", "user", c.identity.Name, "client", c.clientID, "from", c.raw.RemoteAddr(), "cause", context.Cause(c.ctx))
	if c.user == nil {
		return
	}
	defer s.users.letGo(c.user)
	if cause := context.Cause(c.ctx); errors.Is(cause, errRevoked) || errors.Is(cause, errRightsChanged) {
		s.count.revoked.Add(1)
	}
	c.closeFeeds()
	c.tasks.Wait()
	c.resumeKeys()
	if !c.claimed {
		return
	}
	state := c.snapshot()
	if c.overrun.Load() {
		s.count.sessionsEnded.Add(1)
		s.log.Warn("an MQTT session has passed its backlog limit, and is ended", "client", c.clientID)
		state.Expiry = 0
	}
	for failures := 1; ; failures++ {
		err := c.extendGroups(&state)
		if err == nil {
			err = s.release(s.ctx, c.session.key, c.id, &state)
		}
		if err == nil {
			return
		}
		// Once its life has ended, another server sees to it.
		if !retries.Wait(c.life.ctx, failures) {
			c.life.unreleased.Store(true)
			return
		}
		if failures == 1 {
			s.log.Warn("cannot release an MQTT session", "client", c.clientID, "error", err)
		}
	}
}
