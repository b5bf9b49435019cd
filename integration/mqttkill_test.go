//go:build unix

package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/internal/testenv/output"
)

// exchange is a device whose QoS 2 exchange is held: its gate swallows one packet.
type exchange struct {
	device
	client mqttClient
	send   func(payload string) (finish func()) // nil for a receiver
	got    *output.Buffer
}

// testKill has one kill catch every client at every step of the exchange, in
// both directions. The node has their connections, their sessions' records and
// a third of the partitions that their messages are in.
func (s mqttSite) testKill(t *testing.T) {
	victim := s.await("the sessions have a primary", func(l layout) bool {
		return len(l.primaries[mqtt.StateTopic]) > 0 && l.primaries[mqtt.StateTopic][0] != nil
	}).primaries[mqtt.StateTopic][0]
	survivors := slices.DeleteFunc(slices.Clone(s.nodes), func(n *server) bool { return n == victim })
	doomed, _ := victim.mqttAddrs()

	var exchanges []exchange
	for _, client := range tcpClients {
		for _, step := range []byte{v5.PUBLISH, v5.PUBREC, v5.PUBREL, v5.PUBCOMP} {
			held := func(role string) exchange {
				id := fmt.Sprintf("%s-%s-%s", client.name, role, packetNames[step])
				d := device{id: id, topic: "scans/held/" + id, qos: 2, gate: startGate(t, doomed, step), persistent: true, will: "scans/will/" + id}
				return exchange{device: d, client: client}
			}
			from, to := held("sends"), held("receives")
			from.send, to.got = client.sender(t, from.device), client.receiver(t, to.device)
			from.send("first")
			s.publish(to.topic, 2, false, "first")
			exchanges = append(exchanges, from, to)
		}
	}
	// These never come back, so only the survivors' watch can publish their wills.
	var gone []device
	for _, client := range tcpClients[:2] {
		d := device{id: client.name + "-gone", topic: "nothing", gate: startGate(t, doomed, 0)}
		d.will = "scans/will/" + d.id
		client.receiver(t, d)
		gone = append(gone, d)
	}
	for _, e := range exchanges {
		e.gate.await(e.id, e.gate.holdAt, false)
	}
	servers := s.mqttServers()

	victim.kill()
	s.awaitTakeover(victim)
	for i, e := range exchanges {
		tcp, _ := survivors[i/2%2].mqttAddrs()
		e.gate.moveTo(tcp)
	}
	for _, e := range exchanges {
		e.gate.await(e.id, v5.PUBCOMP, true)
		e.checkResend(t)
	}
	for _, e := range exchanges {
		if e.send != nil {
			e.send("last")()
		} else {
			s.publish(e.topic, 2, false, "last")
		}
	}
	stored := s.readAll(survivors[0])
	for _, e := range exchanges {
		first, last := line(e.topic, 2, false, "first"), line(e.topic, 2, false, "last")
		once, want := first+last, first+last
		if e.repeats() {
			want = first + once
		}
		if e.send != nil {
			assert.Equal(t, want, awaitLines(t, stored, e.topic, "last"), "stored")
		} else {
			assert.Equal(t, once, awaitLines(t, stored, e.topic, "last"), "stored")
			assert.Equal(t, want, awaitLines(t, e.got, e.topic, "last"), "delivered")
		}
	}

	eventually(t, "the survivors have cleared the dead node's sessions away", func() bool { return s.mqttServers() < servers })
	for _, e := range exchanges {
		gone = append(gone, e.device)
	}
	for _, d := range gone {
		awaitLines(t, stored, d.will, "gone")
		s.publish(d.will, 2, false, "last")
		assert.Equal(t, line(d.will, 2, false, "gone")+line(d.will, 2, false, "last"), awaitLines(t, stored, d.will, "last"))
	}
}

// forgetful is true of Paho's 3.1.1 client, which keeps no note of a PUBREC that it has had or sent.
func (e exchange) forgetful() bool { return strings.HasPrefix(e.client.name, "paho311") }

// repeats is true where that makes two messages of one, on any broker. As a
// sender it publishes again under a packet ID that its PUBREL has freed. As a
// receiver it hands on a repeated PUBLISH, which it should know by its ID.
func (e exchange) repeats() bool {
	if e.send != nil {
		return e.forgetful() && e.gate.holdAt == v5.PUBCOMP
	}
	return e.forgetful() && e.gate.holdAt == v5.PUBREC
}

// checkResend holds the packets to MQTT's rule: a PUBLISH comes again with its
// packet ID and DUP until its sender has had the PUBREC, and never afterwards.
func (e exchange) checkResend(t *testing.T) {
	before, after := e.gate.seen(v5.PUBLISH, false), e.gate.seen(v5.PUBLISH, true)
	require.Len(t, before, 1, e.id)
	released := e.gate.holdAt == v5.PUBREL || e.gate.holdAt == v5.PUBCOMP
	if released && (e.send == nil || !e.forgetful()) {
		assert.Empty(t, after, e.id)
		return
	}
	assert.NotEmpty(t, after, e.id)
	for _, again := range after {
		assert.Equal(t, passage{kind: v5.PUBLISH, duplicate: true, id: before[0].id, returned: true}, again, e.id)
	}
}

// mqttServers counts the servers' records. A dead one's goes after its last will.
func (s mqttSite) mqttServers() (n int) {
	for _, err := range s.client.Records(mqtt.StateTopic).All(s.t.Context(), "server/") {
		require.NoError(s.t, err)
		n++
	}
	return n
}

// readAll prints a line for each message that the virtual topic has, or gets.
func (s mqttSite) readAll(from *server) *output.Buffer {
	var stored output.Buffer
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{from.addr}, Timeout: patience})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { client.Close() })
	_, err = client.Consume(s.t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "check", Lease: time.Minute}, func(_ context.Context, d *lanemq.Delivery) error {
		fmt.Fprintf(&stored, "%s qos=%s retain=0 %s\n", d.Key, d.Metadata[mqtt.MetadataQoS], d.Payload)
		return nil
	})
	require.NoError(s.t, err)
	return &stored
}
