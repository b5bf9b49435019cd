package mqtt_test

import (
	"strings"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/adapters/mqtt"
)

const (
	connect311 = "\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00"
	connack311 = "\x20\x02\x00\x00"

	malformed = v5.DisconnectMalformedPacket
	violation = v5.DisconnectProtocolError
)

// packet is for a body of less than 128 bytes.
func packet(first byte, body string) string { return string([]byte{first, byte(len(body))}) + body }

type offence struct {
	raw  string
	code byte
}

// atBothLevels have no properties.
var atBothLevels = map[string]offence{
	"type 0":                  {"\x00\x00", malformed},
	"length of five bytes":    {"\x30\x80\x80\x80\x80\x01", malformed},
	"length that is padded":   {"\xc0\x80\x00", malformed},
	"length of 256 MiB":       {"\x30\xff\xff\xff\x7f", v5.DisconnectPacketTooLarge},
	"a server's packet":       {packet(0xd0, ""), violation},
	"AUTH":                    {packet(0xf0, ""), violation},
	"flags on PINGREQ":        {packet(0xc1, ""), malformed},
	"body in PINGREQ":         {packet(0xc0, "x"), malformed},
	"no flags on PUBREL":      {packet(0x60, "\x00\x01"), malformed},
	"short PUBACK":            {packet(0x40, "\x00"), malformed},
	"PUBACK of packet 0":      {packet(0x40, "\x00\x00"), violation},
	"QoS 3":                   {packet(0x36, "\x00\x01t\x00\x01\x00"), malformed},
	"DUP at QoS 0":            {packet(0x38, "\x00\x01t\x00"), malformed},
	"PUBLISH of packet 0":     {packet(0x32, "\x00\x01t\x00\x00\x00"), violation},
	"topic past the end":      {packet(0x30, "\x00\x09t\x00"), malformed},
	"empty topic":             {packet(0x30, "\x00\x00\x00"), violation},
	"wildcard in a topic":     {packet(0x30, "\x00\x01#\x00"), v5.DisconnectTopicNameInvalid},
	"NUL in a topic":          {packet(0x30, "\x00\x01\x00\x00"), malformed},
	"surrogate in a topic":    {packet(0x30, "\x00\x03\xed\xa0\x80\x00"), malformed},
	"flags on DISCONNECT":     {packet(0xe1, ""), malformed},
	"SUBSCRIBE with no flags": {packet(0x80, "\x00\x01\x00\x00\x01t\x00"), malformed},
}

func TestOffencesAtLevel5(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{})
	publish := func(properties string) string { return packet(0x30, "\x00\x01t"+properties) }
	subscribe := func(rest string) string { return packet(0x82, "\x00\x01"+rest) }
	for _, offences := range []map[string]offence{atBothLevels, {
		"second CONNECT":            {packet(0x10, "\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x00"), violation},
		"no length of properties":   {publish(""), malformed},
		"properties past the end":   {publish("\x09\x01\x01"), malformed},
		"unknown property":          {publish("\x02\x7f\x01"), malformed},
		"repeated property":         {publish("\x04\x01\x01\x01\x01"), violation},
		"payload format 2":          {publish("\x02\x01\x02"), violation},
		"topic alias":               {publish("\x03\x23\x00\x01"), v5.DisconnectTopicAliasInvalid},
		"identifier in a PUBLISH":   {publish("\x02\x0b\x01"), violation},
		"wildcard response topic":   {publish("\x04\x08\x00\x01+"), violation},
		"user property not UTF-8":   {publish("\x06\x26\x00\x01\xff\x00\x00"), malformed},
		"no filter":                 {subscribe("\x00"), violation},
		"no options":                {subscribe("\x00\x00\x01t"), malformed},
		"# in the middle":           {subscribe("\x00\x00\x03#/t\x00"), malformed},
		"+ within a level":          {subscribe("\x00\x00\x02t+\x00"), malformed},
		"share without a filter":    {subscribe("\x00\x00\x08$share/g\x00"), malformed},
		"share with No Local":       {subscribe("\x00\x00\x0a$share/g/t\x04"), violation},
		"reserved options":          {subscribe("\x00\x00\x01t\x40"), malformed},
		"subscription at QoS 3":     {subscribe("\x00\x00\x01t\x03"), violation},
		"Retain Handling 3":         {subscribe("\x00\x00\x01t\x30"), violation},
		"identifier 0":              {subscribe("\x02\x0b\x00\x00\x01t\x00"), violation},
		"empty UNSUBSCRIBE":         {packet(0xa2, "\x00\x01\x00"), violation},
		"UNSUBSCRIBE that is cut":   {packet(0xa2, "\x00\x01\x00\x00\x01t\x00"), malformed},
		"expiry only at DISCONNECT": {packet(0xe0, "\x00\x05\x11\x00\x00\x00\x01"), violation},
	}} {
		for name, o := range offences {
			d := s.connect(server, hello("", 0))
			t.Run(name, func(t *testing.T) {
				d.t = t
				d.write(o.raw)
				d.toldToGo(o.code)
			})
		}
	}
	require.Zero(t, s.status("mqtt").Stored)
}

func TestOffencesAtLevel311(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{})
	for _, offences := range []map[string]offence{atBothLevels, {
		"second CONNECT":     {raw: connect311},
		"no filter":          {raw: packet(0x82, "\x00\x01")},
		"options of level 5": {raw: packet(0x82, "\x00\x01\x00\x01t\x04")},
		"empty filter":       {raw: packet(0x82, "\x00\x01\x00\x00\x00")},
		"reason in a PUBACK": {raw: packet(0x40, "\x00\x01\x00")},
		"body in DISCONNECT": {raw: packet(0xe0, "\x00")},
	}} {
		for name, o := range offences {
			d := s.dial(server)
			t.Run(name, func(t *testing.T) {
				d.t = t
				d.write(connect311 + o.raw + packet(0xc0, ""))
				d.read(connack311)
				d.closed()
			})
		}
	}
	require.Zero(t, s.status("mqtt").Stored)
}

func TestRefusedConnects(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{})
	connect := func(rest string) string { return packet(0x10, "\x00\x04MQTT"+rest) }
	for name, c := range map[string]struct{ raw, answer string }{
		"no CONNECT":               {packet(0xc0, ""), ""},
		"HTTP":                     {"GET / HTTP/1.1\r\nHost: " + strings.Repeat("x", 99), ""},
		"another protocol":         {packet(0x10, "\x00\x04AMQP\x04\x02\x00\x00\x00\x00"), ""},
		"too large":                {"\x10\xff\xff\x7f", ""},
		"MQTT 3.1":                 {packet(0x10, "\x00\x06MQIsdp\x03\x02\x00\x00\x00\x01d"), "\x20\x02\x00\x01"},
		"reserved flag":            {connect("\x04\x03\x00\x00\x00\x00"), ""},
		"will's QoS and no will":   {connect("\x04\x0a\x00\x00\x00\x00"), ""},
		"password and no user":     {connect("\x04\x42\x00\x00\x00\x00\x00\x00"), ""},
		"session and no client ID": {connect("\x04\x00\x00\x00\x00\x00"), "\x20\x02\x00\x02"},
	} {
		d := s.dial(server)
		t.Run(name, func(t *testing.T) {
			d.t = t
			d.write(c.raw)
			d.read(c.answer)
			d.closed()
		})
	}
	for name, o := range map[string]offence{
		"level 6":             {connect("\x06\x02\x00\x00\x00\x00\x00"), v5.ConnackUnsupportedProtocolVersion},
		"bytes left over":     {connect("\x05\x02\x00\x00\x00\x00\x00x"), malformed},
		"Receive Maximum 0":   {connect("\x05\x02\x00\x00\x03\x21\x00\x00\x00\x00"), violation},
		"a will's property":   {connect("\x05\x02\x00\x00\x02\x01\x01\x00\x00"), violation},
		"authentication":      {connect("\x05\x02\x00\x00\x04\x15\x00\x01m\x00\x00"), v5.ConnackBadAuthenticationMethod},
		"wildcard in a will":  {connect("\x05\x06\x00\x00\x00\x00\x00\x00\x00\x01#\x00\x00"), v5.ConnackTopicNameInvalid},
		"client ID not UTF-8": {connect("\x05\x02\x00\x00\x00\x00\x01\xff"), malformed},
	} {
		d := s.dial(server)
		t.Run(name, func(t *testing.T) {
			d.t = t
			d.write(o.raw)
			require.Equal(t, o.code, expect[*v5.Connack](d).ReasonCode)
			d.closed()
		})
	}
	require.Zero(t, server.Stats().Connects)
}

func TestTheServersLimitsAreKept(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{MaxConnections: 1})
	d := s.connect(server, hello("d", 0))
	s.dial(server).closed()
	require.EqualValues(t, 1, server.Stats().TurnedAway)

	d.send(&v5.Pubrel{PacketID: 1})
	require.EqualValues(t, 0x92, expect[*v5.Pubcomp](d).ReasonCode)
	limit := *d.connack.Properties.ReceiveMaximum
	for id := range limit {
		d.send(&v5.Publish{Topic: "t", QoS: 2, PacketID: id + 1})
	}
	for range limit {
		expect[*v5.Pubrec](d)
	}
	d.send(&v5.Publish{Topic: "t", QoS: 1, PacketID: limit + 1})
	d.toldToGo(v5.DisconnectReceiveMaximumExceeded)
}
