package mqtt

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
)

// The protocol levels in a CONNECT.
const (
	mqtt311 = 4
	mqtt5   = 5
)

const (
	// maxConnectBytes has room for the largest will.
	maxConnectBytes = 256 << 10
	// trustedBytes is how much is allocated for a packet before it has arrived.
	trustedBytes = 16 << 10
	maxVarint    = 4
)

// frame is a packet that no codec has seen yet.
type frame struct {
	kind, flags byte
	body        []byte
}

// readFrame is here because the codecs allocate whatever length a packet claims.
func readFrame(r *bufio.Reader, limit int) (f frame, err error) {
	first, err := r.ReadByte()
	if err != nil {
		return f, err
	}
	f.kind, f.flags = first>>4, first&0x0F
	var length, size int
	for n := 1; size == 0; n++ {
		digits, err := r.Peek(n)
		if err != nil {
			return f, err
		}
		if length, size = varint(digits); size == 0 && (n == maxVarint || digits[n-1] < 0x80) {
			return f, malformedf("the packet's length is malformed")
		}
	}
	if total := 1 + size + length; total > limit {
		return f, because(v5.DisconnectPacketTooLarge, "the packet has %d bytes; the limit is %d", total, limit)
	}
	_, _ = r.Discard(size) // they are in the buffer
	for len(f.body) < length && err == nil {
		had := len(f.body)
		f.body = append(f.body, make([]byte, min(length-had, max(had, trustedBytes)))...)
		_, err = io.ReadFull(r, f.body[had:])
	}
	return f, err
}

// varint returns a size of 0 unless b starts with a variable byte integer in its shortest form.
func varint(b []byte) (value, size int) {
	n, size := binary.Uvarint(b[:min(len(b), maxVarint)])
	if size <= 0 || size > 1 && b[size-1] == 0 {
		return 0, 0
	}
	return int(n), size
}

// level returns a CONNECT's protocol level, which picks the codec.
func (f frame) level() (level byte, known bool) {
	for _, name := range []string{"\x00\x04MQTT", "\x00\x06MQIsdp"} {
		if rest, ok := bytes.CutPrefix(f.body, []byte(name)); ok && len(rest) > 0 && f.kind == v5.CONNECT {
			return rest[0], true
		}
	}
	return 0, false
}

// decode returns a packet that a device may send, in MQTT 5's types whatever its level.
func (f frame) decode(level byte) (packet v5.Packet, err error) {
	defer func() {
		if recover() != nil {
			packet, err = nil, malformedf("the packet of type %d cannot be decoded", f.kind)
		}
	}()
	if err := f.checkHeader(); err != nil {
		return nil, err
	}
	body := bytes.NewBuffer(f.body)
	if level == mqtt5 {
		packet, err = f.unpack5(body)
	} else {
		packet, err = f.unpack311(body)
	}
	switch {
	case err != nil:
		return nil, malformedf("the packet of type %d is malformed: %v", f.kind, err)
	case body.Len() > 0:
		return nil, malformedf("the packet of type %d has %d bytes too many", f.kind, body.Len())
	}
	return packet, f.check(packet, level)
}

func (f frame) qos() byte    { return f.flags >> 1 & 3 }
func (f frame) dup() bool    { return f.flags&8 != 0 }
func (f frame) retain() bool { return f.flags&1 != 0 }

func (f frame) unpack5(body *bytes.Buffer) (v5.Packet, error) {
	packet := v5.NewControlPacket(f.kind).Content
	if p, ok := packet.(*v5.Publish); ok {
		p.QoS, p.Duplicate, p.Retain = f.qos(), f.dup(), f.retain()
	}
	if f.kind == v5.DISCONNECT && body.Len() == 0 {
		return packet, nil // which the codec would refuse
	}
	return packet, packet.Unpack(body)
}

func (f frame) unpack311(body *bytes.Buffer) (v5.Packet, error) {
	packet, err := v3.NewControlPacketWithHeader(v3.FixedHeader{MessageType: f.kind, Qos: f.qos(), RemainingLength: body.Len()})
	if err == nil {
		err = packet.Unpack(body)
	}
	switch p := packet.(type) {
	case *v3.ConnectPacket:
		return &v5.Connect{
			ProtocolName: p.ProtocolName, ProtocolVersion: p.ProtocolVersion, ClientID: p.ClientIdentifier,
			CleanStart: p.CleanSession, KeepAlive: p.Keepalive, Properties: &v5.Properties{},
			WillFlag: p.WillFlag, WillQOS: p.WillQos, WillRetain: p.WillRetain, WillTopic: p.WillTopic,
			WillMessage: p.WillMessage, WillProperties: &v5.Properties{},
			UsernameFlag: p.UsernameFlag, Username: p.Username, PasswordFlag: p.PasswordFlag, Password: p.Password,
		}, err
	case *v3.PublishPacket:
		return &v5.Publish{Topic: p.TopicName, PacketID: p.MessageID, QoS: p.Qos, Duplicate: f.dup(), Retain: f.retain(), Payload: p.Payload}, err
	case *v3.PubackPacket:
		return &v5.Puback{PacketID: p.MessageID}, err
	case *v3.PubrecPacket:
		return &v5.Pubrec{PacketID: p.MessageID}, err
	case *v3.PubrelPacket:
		return &v5.Pubrel{PacketID: p.MessageID}, err
	case *v3.PubcompPacket:
		return &v5.Pubcomp{PacketID: p.MessageID}, err
	case *v3.SubscribePacket:
		subscribe := &v5.Subscribe{PacketID: p.MessageID, Properties: &v5.Properties{}}
		for i, qos := range p.Qoss {
			subscribe.Subscriptions = append(subscribe.Subscriptions, v5.SubOptions{Topic: p.Topics[i], QoS: qos})
		}
		return subscribe, err
	case *v3.UnsubscribePacket:
		return &v5.Unsubscribe{PacketID: p.MessageID, Topics: p.Topics}, err
	case *v3.PingreqPacket:
		return &v5.Pingreq{}, err
	default: // checkHeader lets no other through
		return &v5.Disconnect{Properties: &v5.Properties{}}, err
	}
}
