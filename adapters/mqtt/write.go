package mqtt

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
)

const (
	// writeTimeout is how long a device may take to read flushBytes.
	writeTimeout = 30 * time.Second
	flushBytes   = 64 << 10
)

var errTooLargeToSend = errors.New("the packet is past the device's Maximum Packet Size")

// writer encodes packets and sends them, many at a time. An idle one holds no buffer.
type writer struct {
	socket net.Conn
	// broke hears of the first write that fails.
	broke func(error)
	// These are set from the CONNECT, before any write. A limit of 0 is none.
	level byte
	limit int

	writing sync.Mutex // guards closed, and is taken before mu
	closed  bool

	mu     sync.Mutex
	queued *bytes.Buffer
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// queue does not block. Its callers flush before they wait for anything, and
// once it says that the queue is full.
func (w *writer) queue(packet v5.Packet) (full bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queued == nil {
		w.queued = buffers.Get().(*bytes.Buffer)
	}
	before := w.queued.Len()
	if err = w.encode(packet, w.queued); err != nil {
		w.queued.Truncate(before)
	}
	return w.queued.Len() >= flushBytes, err
}

func (w *writer) encode(packet v5.Packet, to *bytes.Buffer) (err error) {
	before := to.Len()
	if w.level == mqtt5 {
		_, err = packet.WriteTo(to)
	} else if old := as311(packet); old != nil {
		err = old.Write(to)
	}
	if w.limit > 0 && to.Len()-before > w.limit {
		return errTooLargeToSend
	}
	return err
}

// fits reports whether the device takes a packet.
func (w *writer) fits(packet v5.Packet) bool {
	return w.limit == 0 || w.encode(packet, new(bytes.Buffer)) == nil
}

// tell queues a packet that is small, or else is one that the device has asked not to get.
func (w *writer) tell(packet v5.Packet) { _, _ = w.queue(packet) }

func (w *writer) flush() {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.write()
}

// last sends a packet, unless it is nil, after which no other goes out.
func (w *writer) last(packet v5.Packet) {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.write()
	var encoded bytes.Buffer
	if packet != nil && w.encode(packet, &encoded) == nil {
		w.send(encoded.Bytes())
	}
	w.closed = true
}

func (w *writer) write() {
	w.mu.Lock()
	queued := w.queued
	w.queued = nil
	w.mu.Unlock()
	if queued == nil {
		return
	}
	if w.send(queued.Bytes()); queued.Cap() <= 4*flushBytes {
		queued.Reset()
		buffers.Put(queued)
	}
}

func (w *writer) send(data []byte) {
	for len(data) > 0 && !w.closed {
		n := min(len(data), 2*flushBytes)
		err := w.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
		if err == nil {
			_, err = w.socket.Write(data[:n])
		}
		if data = data[n:]; err != nil {
			w.closed = true
			w.broke(fmt.Errorf("writing: %w", err))
		}
	}
}

var connackCodes = map[byte]byte{
	v5.ConnackSuccess:                    v3.Accepted,
	v5.ConnackUnsupportedProtocolVersion: v3.ErrRefusedBadProtocolVersion,
	v5.ConnackInvalidClientID:            v3.ErrRefusedIDRejected,
	v5.ConnackServerUnavailable:          v3.ErrRefusedServerUnavailable,
	v5.ConnackQuotaExceeded:              v3.ErrRefusedServerUnavailable,
	v5.ConnackBadUsernameOrPassword:      v3.ErrRefusedBadUsernameOrPassword,
	v5.ConnackNotAuthorized:              v3.ErrRefusedNotAuthorised,
}

// as311 is nil for what MQTT 3.1.1 says by closing the connection.
func as311(packet v5.Packet) v3.ControlPacket {
	header := func(kind byte) v3.FixedHeader { return v3.FixedHeader{MessageType: kind} }
	switch p := packet.(type) {
	case *v5.Connack:
		if code, ok := connackCodes[p.ReasonCode]; ok {
			return &v3.ConnackPacket{FixedHeader: header(v3.Connack), SessionPresent: p.SessionPresent, ReturnCode: code}
		}
	case *v5.Publish:
		return &v3.PublishPacket{
			FixedHeader: v3.FixedHeader{MessageType: v3.Publish, Dup: p.Duplicate, Qos: p.QoS, Retain: p.Retain},
			TopicName:   p.Topic, MessageID: p.PacketID, Payload: p.Payload,
		}
	case *v5.Puback:
		return &v3.PubackPacket{FixedHeader: header(v3.Puback), MessageID: p.PacketID}
	case *v5.Pubrec:
		return &v3.PubrecPacket{FixedHeader: header(v3.Pubrec), MessageID: p.PacketID}
	case *v5.Pubrel:
		return &v3.PubrelPacket{FixedHeader: v3.FixedHeader{MessageType: v3.Pubrel, Qos: 1}, MessageID: p.PacketID}
	case *v5.Pubcomp:
		return &v3.PubcompPacket{FixedHeader: header(v3.Pubcomp), MessageID: p.PacketID}
	case *v5.Suback:
		suback := &v3.SubackPacket{FixedHeader: header(v3.Suback), MessageID: p.PacketID}
		for _, code := range p.Reasons {
			suback.ReturnCodes = append(suback.ReturnCodes, min(code, v5.SubackUnspecifiederror))
		}
		return suback
	case *v5.Unsuback:
		return &v3.UnsubackPacket{FixedHeader: header(v3.Unsuback), MessageID: p.PacketID}
	case *v5.Pingresp:
		return &v3.PingrespPacket{FixedHeader: header(v3.Pingresp)}
	}
	return nil
}
