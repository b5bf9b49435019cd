package mqtt_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
)

func TestAMessageHasTheLowerOfTwoQoS(t *testing.T) {
	onOneAndTwo(t, func(s *site, a, b *mqtt.Server) {
		publisher := s.connect(a, hello("publisher", 0))
		for granted := range byte(3) {
			d := s.connect(b, hello("", 0))
			require.NotEmpty(s.t, d.connack.Properties.AssignedClientID)
			d.subscribe("a/+/#", granted)
			for qos := range byte(3) {
				publisher.publish(v5.Publish{Topic: "b/1", QoS: qos, Payload: []byte("other")})
				publisher.publish(v5.Publish{Topic: "a/1", QoS: qos, Payload: []byte("x")})
				p := d.take("x")
				require.Equal(s.t, min(qos, granted), p.QoS)
				require.Equal(s.t, "a/1", p.Topic)
			}
			d.disconnect()
		}
		eventually(s.t, func() bool { return len(s.status("mqtt").Groups) == 0 })
	})
}

func TestRoutesAndGoClients(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{Routes: []mqtt.Route{{Filter: "orders/#", Topic: "lane://default/orders"}}})
	orders := s.consume("orders")
	d := s.connect(server, hello("scanner", 0))
	d.publish(v5.Publish{Topic: "orders/7", QoS: 2, Retain: true, Payload: []byte("x"), Properties: &v5.Properties{User: []v5.User{{Key: "site", Value: "north"}}}})
	got := receive(t, orders)
	require.Equal(t, "orders/7", got.Key)
	require.True(t, got.Retain)
	require.Equal(t, map[string]string{"mqtt_topic": "orders/7", "mqtt_qos": "2", "mqtt_client_id": "scanner", "site": "north"}, got.Metadata)

	d.subscribe("#", 2)
	require.True(t, d.take("x").Retain)
	s.publish(lanemq.Message{Topic: "orders", Key: "orders/8", Payload: []byte("plain"), Metadata: map[string]string{"raw": "\xff"}})
	p := d.take("plain")
	require.EqualValues(t, 1, p.QoS)
	require.Equal(t, []v5.User{{Key: "raw:base64", Value: "/w=="}}, p.Properties.User)
	for qos := range 3 {
		s.publish(message("news", "set", strconv.Itoa(qos)))
		require.EqualValues(t, qos, d.take("set").QoS)
	}

	s.publish(message("a/+", "no topic", "1"), message("orders/9", "in the wrong topic", "1"))
	eventually(t, func() bool { return server.Stats().Skipped == 2 })
	d.ping()
	eventually(t, func() bool { return s.status("mqtt").Unconfirmed == 0 })
}

func TestPropertiesArriveAsTheyWereSent(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{})
	from, to := s.connect(server, hello("from", 0)), s.connect(server, hello("to", 0))
	to.send(&v5.Subscribe{PacketID: 1, Subscriptions: []v5.SubOptions{{Topic: "t", QoS: 1}}, Properties: &v5.Properties{SubscriptionIdentifier: new(300)}})
	expect[*v5.Suback](to)
	sent := v5.Properties{
		PayloadFormat: new(byte(1)), MessageExpiry: new(uint32(1000)), ContentType: "text/plain", ResponseTopic: "re", CorrelationData: []byte{0, 255},
		User: []v5.User{{Key: "b", Value: "1"}, {Key: "a"}, {Key: "b", Value: "2"}, {Key: "mqtt_qos", Value: "0"}},
	}
	from.publish(v5.Publish{Topic: "t", QoS: 1, Payload: []byte("x"), Properties: &sent})
	p := to.take("x")
	require.EqualValues(t, 1, p.QoS)
	require.InDelta(t, 950, *p.Properties.MessageExpiry, 50)
	sent.MessageExpiry, sent.SubscriptionIdentifier = p.Properties.MessageExpiry, new(300)
	require.Equal(t, &sent, p.Properties)

	expired := message("t", "expired", "1")
	expired.Metadata[mqtt.MetadataExpiresAt] = time.Now().Add(-time.Second).Format(time.RFC3339)
	s.publish(expired, message("t", "next", "1"))
	to.take("next")
	require.EqualValues(t, 1, server.Stats().Expired)
}

func TestRetainedMessages(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{})
	publisher := s.connect(server, hello("publisher", 0))
	for qos := range byte(3) {
		topic := "r/" + strconv.Itoa(int(qos))
		retain := func(payload string) {
			publisher.publish(v5.Publish{Topic: topic, QoS: 2, Retain: true, Payload: []byte(payload)})
		}
		subscribe := func(d *device, options v5.SubOptions) *device {
			options.Topic, options.QoS = topic, qos
			require.Equal(t, []byte{qos}, d.subscribeWith(options))
			return d
		}
		retain("old")
		retain("kept")
		d := subscribe(s.connect(server, hello("", 0)), v5.SubOptions{RetainHandling: v5.RetainSendOnSubscribeIfNew})
		require.True(t, d.take("kept").Retain)
		require.True(t, subscribe(d, v5.SubOptions{}).take("kept").Retain, "a repeated SUBSCRIBE gets it again")
		subscribe(d, v5.SubOptions{RetainHandling: v5.RetainSendOnSubscribeIfNew})
		without := subscribe(s.connect(server, hello("", 0)), v5.SubOptions{RetainHandling: v5.RetainDoNotSend, RetainAsPublished: true})

		retain("")
		require.False(t, d.take("").Retain)
		require.True(t, without.take("").Retain)
		late := subscribe(s.connect(server, hello("", 0)), v5.SubOptions{})
		publisher.publish(v5.Publish{Topic: topic, Payload: []byte("live")})
		late.take("live")
	}
}

func TestSubscriptionsChange(t *testing.T) {
	s := newSite(t)
	d := s.connect(s.serve(mqtt.Config{}), hello("d", 100))
	for _, qos := range []byte{0, 2, 1, 0} {
		require.Equal(t, []byte{qos}, d.subscribeWith(v5.SubOptions{Topic: "t", QoS: qos, NoLocal: true}))
		d.publish(v5.Publish{Topic: "t", QoS: 1, Payload: []byte("own")})
		s.publish(message("t", "x", "2"))
		require.Equal(t, qos, d.take("x").QoS)
	}
	require.Equal(t, []byte{0, 0x11}, d.unsubscribe("t", "never"))
	require.Empty(t, s.status("mqtt").Groups)
	s.publish(message("t", "missed", "1"))
	d.subscribe("t", 1)
	s.publish(message("t", "next", "1"))
	d.take("next")

	many := []v5.SubOptions{{Topic: strings.Repeat("f", 1025)}}
	for i := range 128 {
		many = append(many, v5.SubOptions{Topic: strconv.Itoa(i)})
	}
	codes := d.subscribeWith(many...)
	require.Equal(t, []byte{v5.SubackTopicFilterinvalid, 0, v5.SubackQuotaexceeded}, []byte{codes[0], codes[127], codes[128]})
}

func TestTheDevicesLimitsAreKept(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{})
	p := hello("small", 0)
	p.Properties.ReceiveMaximum, p.Properties.MaximumPacketSize = new(uint16(2)), new(uint32(50))
	d := s.connect(server, p)
	d.subscribe("t", 1)
	s.publish(message("t", strings.Repeat("x", 50), "1"), message("t", "1", "1"), message("t", "2", "1"), message("t", "3", "1"))
	first := d.get("1")
	d.get("2")
	d.ping()
	require.Equal(t, mqtt.Stats{Connections: 1, Connects: 1, Sent: 2, Oversized: 1}, server.Stats())
	d.send(&v5.Puback{PacketID: first.PacketID})
	d.get("3")
}

func TestAcknowledgementsComeInOrderAndOnlyFromTheBroker(t *testing.T) {
	s := newSite(t)
	server, link := s.serveThrough(mqtt.Config{Routes: []mqtt.Route{{Filter: "0", Topic: "other"}}})
	d := s.connect(server, hello("d", 0))
	const n = 600
	var packets []v5.Packet
	for i := range uint16(n) {
		packets = append(packets, &v5.Publish{Topic: strconv.Itoa(int(i % 3)), QoS: byte(1 + i%2), PacketID: i + 1})
	}
	link.Refuse()
	d.send(packets...)
	require.NoError(t, d.SetReadDeadline(time.Now().Add(200*time.Millisecond)))
	_, err := d.Read(make([]byte, 1))
	require.ErrorContains(t, err, "timeout")
	require.NoError(t, d.SetReadDeadline(time.Now().Add(patience)))
	link.Restore()
	for i := uint16(1); i < n; i += 2 {
		require.Equal(t, i, expect[*v5.Puback](d).PacketID)
		require.Equal(t, i+1, expect[*v5.Pubrec](d).PacketID)
	}
	require.EqualValues(t, n, s.status("mqtt").Stored+s.status("other").Stored)
}

func TestRefusals(t *testing.T) {
	s := newSite(t)
	quota := lanemq.Settings{TopicQuota: lanemq.Quota{Messages: 1}}
	require.NoError(t, s.client.Admin().CreateTopic(t.Context(), "small", lanemq.TopicConfig{Settings: quota}))
	server := s.serve(mqtt.Config{Routes: []mqtt.Route{{Filter: "s", Topic: "small"}}})
	d := s.connect(server, hello("d", 100))
	d.publish(v5.Publish{Topic: "s", QoS: 1})

	d.send(&v5.Publish{Topic: "s", QoS: 1, PacketID: 1}, &v5.Publish{Topic: "s", QoS: 2, PacketID: 2},
		&v5.Publish{Topic: strings.Repeat("k", 1025), QoS: 1, PacketID: 3}, &v5.Publish{Topic: "t", QoS: 1, PacketID: 4, Payload: make([]byte, lanemq.MaxPayloadBytes+1)})
	require.EqualValues(t, v5.PubackQuotaExceeded, expect[*v5.Puback](d).ReasonCode)
	require.EqualValues(t, v5.PubrecQuotaExceeded, expect[*v5.Pubrec](d).ReasonCode)
	require.EqualValues(t, v5.PubackTopicNameInvalid, expect[*v5.Puback](d).ReasonCode)
	require.Contains(t, expect[*v5.Puback](d).Properties.ReasonString, "the limit is")
	d.publish(v5.Publish{Topic: "t", QoS: 1, Payload: make([]byte, lanemq.MaxPayloadBytes)})

	old := s.dial(server)
	old.write(connect311 + "\x32\x05\x00\x01s\x00\x01")
	old.read(connack311)
	old.closed()
	require.EqualValues(t, 5, server.Stats().Refused)

	receive(t, s.consume("small"))
	eventually(t, func() bool { return s.status("small").Unconfirmed == 0 && server.Stats().Connections == 1 })
	d.publish(v5.Publish{Topic: "s", QoS: 1})
}

func TestSharedSubscriptions(t *testing.T) {
	onOneAndTwo(t, func(s *site, a, b *mqtt.Server) {
		t := s.t
		retained := message("jobs/0", "retained", "1")
		retained.Retain = true
		s.publish(retained)
		first, second, other := s.connect(a, hello("first", 0)), s.connect(b, hello("second", 100)), s.connect(b, hello("other", 0))
		require.Equal(t, []byte{1}, first.subscribeWith(v5.SubOptions{Topic: "$share/w/jobs/+", QoS: 2}))
		other.subscribe("$share/w/jobs/#", 0)
		s.publish(message("jobs/1", "1", "2"))
		first.get("1")
		other.take("1")

		// What one member leaves unacknowledged goes to the next.
		second.subscribe("$share/w/jobs/+", 1)
		require.Len(t, s.status("mqtt").Groups, 2)
		first.disconnect()
		second.take("1")
		second.disconnect()
		s.awaitRelease("first")
		s.awaitRelease("second")

		s.publish(message("jobs/2", "while away", "1"))
		other.take("while away")
		second = s.connect(a, hello("second", 100))
		second.take("while away")
		second.unsubscribe("$share/w/jobs/+")
		other.unsubscribe("$share/w/jobs/#")
		require.Empty(t, s.status("mqtt").Groups)
	})
}

func TestACrowdAtQoS0GetsGroupsWhereItCan(t *testing.T) {
	s := newSite(t)
	require.NoError(t, s.client.Admin().CreateTopic(t.Context(), "live", lanemq.TopicConfig{Settings: lanemq.Settings{Mode: lanemq.Broadcast}}))
	d := s.connect(s.serve(mqtt.Config{Awake: 1, Routes: []mqtt.Route{{Filter: "live", Topic: "live"}}}), hello("d", 0))
	for _, topic := range []string{"first", "second", "live"} {
		d.subscribe(topic, 0)
		d.publish(v5.Publish{Topic: topic, Payload: []byte(topic)})
		d.take(topic)
	}
	require.Len(t, s.status("mqtt").Groups, 1)
}
