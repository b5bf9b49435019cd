package mqtt_test

import (
	"strconv"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
)

func (g guarded) newUserAt(rate lanemq.Rate) login {
	token, err := g.client.Admin().CreateUser(g.t.Context(), lanemq.User{Name: "limited", Grants: []lanemq.Grant{may("mqtt", "")}, Rate: rate})
	require.NoError(g.t, err)
	return login{token: token}
}

func TestALongPauseIsARefusalAndSparesTheNeighbour(t *testing.T) {
	onBothVersions(t, func(t *testing.T, g guarded) {
		server, who := g.serve(mqtt.Config{}), g.newUserAt(lanemq.Rate{Bytes: 1})
		// This leaves the user in debt for longer than any test.
		g.connect(server, g.hello(who, "d", 0)).publish(v5.Publish{Topic: "t", QoS: 1, Payload: make([]byte, 1000)})
		for _, qos := range []byte{1, 2} {
			d := g.connect(server, g.hello(who, "d", 0))
			if d.send(&v5.Publish{Topic: "t", QoS: qos, PacketID: 1}); d.old {
				d.closed()
			} else {
				require.EqualValues(t, v5.PubackQuotaExceeded, reasonOf(d.next()))
			}
		}
		g.connect(server, g.hello(g.newUser("neighbour", may("mqtt", "")), "d", 0)).publish(v5.Publish{Topic: "t", QoS: 1})
		require.EqualValues(t, 2, g.status("mqtt").Stored)
	})
}

func TestAfterARefusalAUserIsHeldToItsRateAndLosesNothing(t *testing.T) {
	onBothVersions(t, func(t *testing.T, g guarded) {
		// Each message takes half a second's worth.
		const size, n = 10_000, 4
		server, who := g.serve(mqtt.Config{}), g.newUserAt(lanemq.Rate{Bytes: 2 * size})
		stored := g.consume("mqtt")
		// At QoS 0 a refusal ends no connection, in either version.
		flood := g.connect(server, g.hello(who, "flood", 0))
		for tries := 0; server.Stats().Refused == 0; tries++ {
			require.Less(t, tries, 50)
			flood.send(&v5.Publish{Topic: "flood", Payload: make([]byte, size)})
			flood.ping()
		}

		d := g.connect(server, g.hello(who, "d", 0))
		for i := range n {
			d.send(&v5.Publish{Topic: "t", QoS: 1, PacketID: uint16(i + 1), Payload: strconv.AppendInt(make([]byte, size), int64(i), 10)})
		}
		for i := range n {
			puback := expect[*v5.Puback](d)
			require.Zero(t, puback.ReasonCode)
			require.EqualValues(t, i+1, puback.PacketID)
		}
		for i := 0; i < n; {
			if m := receive(t, stored); m.Key == "t" {
				require.Equal(t, strconv.Itoa(i), string(m.Payload[size:]))
				i++
			}
		}
		require.EqualValues(t, 1, server.Stats().Refused)
	})
}
