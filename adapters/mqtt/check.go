package mqtt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	v5 "github.com/eclipse/paho.golang/packets"
)

// This file refuses what the specifications forbid and the codecs let through.

func (f frame) checkHeader() error {
	var flags byte
	switch f.kind {
	case v5.PUBLISH:
		if f.qos() == 3 || f.qos() == 0 && f.dup() {
			return malformedf("the PUBLISH has QoS 3, or DUP at QoS 0")
		}
		return nil
	case v5.PUBREL, v5.SUBSCRIBE, v5.UNSUBSCRIBE:
		flags = 2
	case v5.CONNECT, v5.PUBACK, v5.PUBREC, v5.PUBCOMP, v5.PINGREQ, v5.DISCONNECT:
	case 0:
		return malformedf("the packet type 0 is reserved")
	default:
		return violationf("the server takes no packet of type %d", f.kind)
	}
	if f.flags != flags {
		return malformedf("the packet of type %d has the flags %d", f.kind, f.flags)
	}
	return nil
}

func (f frame) check(packet v5.Packet, level byte) error {
	// properties checks those at an offset, which the codec has passed. Some packets may end before it.
	properties := func(at int, allowed ...byte) (rest []byte, err error) {
		if level != mqtt5 || at >= len(f.body) {
			return f.body[min(at, len(f.body)):], nil
		}
		return checkProperties(f.body[at:], allowed)
	}
	switch p := packet.(type) {
	case *v5.Connect:
		return f.checkConnect(p, properties)
	case *v5.Publish:
		_, err := properties(2+len(p.Topic)+2*int(min(p.QoS, 1)), publishProperties...)
		return cmp.Or(err, checkPublish(p))
	case *v5.Subscribe:
		rest, err := properties(2, v5.PropSubscriptionIdentifier)
		return cmp.Or(err, checkID(p.PacketID), checkSubscribe(p, rest))
	case *v5.Unsubscribe:
		rest, err := properties(2)
		return cmp.Or(err, checkID(p.PacketID), checkUnsubscribe(p, rest))
	case *v5.Disconnect:
		_, err := properties(1, v5.PropSessionExpiryInterval, v5.PropReasonString)
		return err
	case *v5.Pingreq:
		return nil
	default:
		_, err := properties(3, v5.PropReasonString)
		return cmp.Or(err, checkID(binary.BigEndian.Uint16(f.body)))
	}
}

func checkID(id uint16) error {
	if id == 0 {
		return violationf("the packet identifier is 0")
	}
	return nil
}

// User properties are allowed everywhere.
var (
	messageProperties = []byte{v5.PropPayloadFormat, v5.PropMessageExpiry, v5.PropContentType, v5.PropResponseTopic, v5.PropCorrelationData}
	publishProperties = slices.Concat(messageProperties, []byte{v5.PropTopicAlias})
	willProperties    = slices.Concat(messageProperties, []byte{v5.PropWillDelayInterval})
	connectProperties = []byte{
		v5.PropSessionExpiryInterval, v5.PropReceiveMaximum, v5.PropMaximumPacketSize, v5.PropTopicAliasMaximum,
		v5.PropRequestResponseInfo, v5.PropRequestProblemInfo, v5.PropAuthMethod, v5.PropAuthData,
	}
)

// checkProperties looks for what the codec's result no longer shows: a length
// past the packet's end, and a property that is repeated or out of place. The
// codec has read each value, so all lie within b.
func checkProperties(b, allowed []byte) (rest []byte, _ error) {
	length, size := varint(b)
	if size == 0 || size+length > len(b) {
		return nil, malformedf("the length of the properties is malformed")
	}
	b, rest = b[size:size+length], b[size+length:]
	var seen uint64
	for len(b) > 0 {
		id := b[0]
		if id != v5.PropUser && (!slices.Contains(allowed, id) || seen&(1<<id) != 0) {
			return nil, violationf("the property %d is repeated or out of place", id)
		}
		seen |= 1 << id
		ok := true
		switch b = b[1:]; id {
		case v5.PropPayloadFormat, v5.PropRequestResponseInfo, v5.PropRequestProblemInfo:
			b, ok = b[1:], b[0] <= 1
		case v5.PropReceiveMaximum:
			b, ok = b[2:], binary.BigEndian.Uint16(b) != 0
		case v5.PropMaximumPacketSize:
			b, ok = b[4:], binary.BigEndian.Uint32(b) != 0
		case v5.PropTopicAlias, v5.PropTopicAliasMaximum:
			b = b[2:]
		case v5.PropMessageExpiry, v5.PropSessionExpiryInterval, v5.PropWillDelayInterval:
			b = b[4:]
		case v5.PropSubscriptionIdentifier:
			value, size := varint(b)
			b, ok = b[size:], value != 0
		case v5.PropCorrelationData, v5.PropAuthData:
			_, b = field(b)
		default:
			var text, value string
			if text, b = field(b); id == v5.PropUser {
				value, b = field(b)
			}
			if !validText(text) || !validText(value) {
				return nil, malformedf("the property %d is not UTF-8, or has a NUL", id)
			}
			ok = id != v5.PropResponseTopic || validTopic(text)
		}
		if !ok {
			return nil, violationf("the property %d has a forbidden value", id)
		}
	}
	return rest, nil
}

// field takes a string off b.
func field(b []byte) (text string, rest []byte) {
	end := 2 + int(binary.BigEndian.Uint16(b))
	return string(b[2:end]), b[end:]
}

func (f frame) checkConnect(p *v5.Connect, properties func(int, ...byte) ([]byte, error)) error {
	const flagsAt, propertiesAt = 7, 10
	rest, err := properties(propertiesAt, connectProperties...)
	if err == nil && p.WillFlag {
		_, err = properties(len(f.body)-len(rest)+2+len(p.ClientID), willProperties...)
	}
	switch {
	case err != nil:
		return err
	case f.body[flagsAt]&1 != 0:
		return malformedf("the CONNECT's reserved flag is set")
	case p.WillQOS == 3 || !p.WillFlag && (p.WillQOS != 0 || p.WillRetain):
		return malformedf("the will's flags are malformed")
	case p.ProtocolVersion == mqtt311 && p.PasswordFlag && !p.UsernameFlag:
		return malformedf("there is a password and no user name")
	case !validText(p.ClientID) || !validText(p.Username) || !validText(p.WillTopic):
		return malformedf("a string in the CONNECT is not UTF-8, or has a NUL")
	case p.WillFlag && !validTopic(p.WillTopic):
		return because(v5.ConnackTopicNameInvalid, "the will's topic is empty or has a wildcard")
	case p.Properties.AuthMethod != "":
		return because(v5.ConnackBadAuthenticationMethod, "the server has no enhanced authentication")
	case p.Properties.AuthData != nil:
		return violationf("there is authentication data and no method")
	}
	return nil
}

func checkPublish(p *v5.Publish) error {
	switch {
	case p.Properties != nil && p.Properties.TopicAlias != nil:
		return because(v5.DisconnectTopicAliasInvalid, "the server takes no topic aliases")
	case !validText(p.Topic):
		return malformedf("the topic is not UTF-8, or has a NUL")
	case p.Topic == "":
		return violationf("the topic is empty")
	case !validTopic(p.Topic):
		return because(v5.DisconnectTopicNameInvalid, "the topic has a wildcard")
	case p.QoS > 0:
		return checkID(p.PacketID)
	}
	return nil
}

func checkSubscribe(p *v5.Subscribe, payload []byte) error {
	if len(p.Subscriptions) == 0 || payload == nil {
		return violationf("the SUBSCRIBE has no filter")
	}
	for _, s := range p.Subscriptions {
		options := payload[2+len(s.Topic)]
		payload = payload[3+len(s.Topic):]
		switch _, shared, valid := splitShare(s.Topic); {
		case !valid:
			return malformedf("%.100q is no topic filter", s.Topic)
		case options&0xC0 != 0:
			return malformedf("a subscription's reserved bits are set")
		case s.QoS > 2 || s.RetainHandling > v5.RetainDoNotSend:
			return violationf("a subscription's QoS or Retain Handling is past 2")
		case shared && s.NoLocal:
			return violationf("a shared subscription cannot have No Local")
		}
	}
	return nil
}

func checkUnsubscribe(p *v5.Unsubscribe, payload []byte) error {
	left := bytes.NewBuffer(payload)
	for _, filter := range p.Topics {
		if left.Next(2 + len(filter)); !validFilter(filter) {
			return malformedf("%.100q is no topic filter", filter)
		}
	}
	switch {
	case left.Len() > 0:
		return malformedf("the UNSUBSCRIBE ends within a filter")
	case len(p.Topics) == 0:
		return violationf("the UNSUBSCRIBE has no filter")
	}
	return nil
}
