package mqtt_test

import (
	"slices"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func TestAChangeToAUserEndsItsConnections(t *testing.T) {
	onBothVersions(t, func(t *testing.T, g guarded) {
		server := g.serve(mqtt.Config{Awake: 1})
		devices := map[string][]*device{}
		for _, name := range []string{"deleted", "rotated", "narrowed", "widened", "slowed"} {
			who := g.newUser(name, may("mqtt", "t"))
			// The first makes no call, and the second falls asleep.
			for _, filter := range []string{"", "t", "$share/" + name + "/t"} {
				d := g.connect(server, g.hello(who, "d"+filter, 0))
				if devices[name] = append(devices[name], d); filter != "" {
					d.subscribe(filter, 1)
				}
			}
		}
		eventually(t, func() (asleep bool) {
			for _, group := range g.status("mqtt").Groups {
				asleep = asleep || group.Consumers == 0
			}
			return asleep
		})
		admin, same := g.client.Admin(), []lanemq.Grant{may("mqtt", "t")}
		require.NoError(t, admin.UpdateUser(t.Context(), lanemq.User{Name: "slowed", Grants: same, Rate: lanemq.Rate{Messages: 100}}))
		g.deleteUser(login{name: "deleted"})
		_, err := admin.ReplaceToken(t.Context(), lanemq.User{Name: "rotated", Grants: same})
		require.NoError(t, err)
		g.regrant(login{name: "narrowed"}, may("mqtt", "other"))
		g.publish(message("t", "not for those", "1"))
		for name, code := range map[string]byte{
			"deleted": v5.DisconnectNotAuthorized, "rotated": v5.DisconnectNotAuthorized, "narrowed": v5.DisconnectAdministrativeAction,
		} {
			for _, d := range devices[name] {
				d.toldToGo(code)
			}
		}
		for _, d := range slices.Concat(devices["widened"][1:], devices["slowed"][1:]) {
			d.take("not for those")
			d.ping()
		}
		g.regrant(login{name: "widened"}, may("mqtt", ""))
		for _, d := range devices["widened"] {
			d.toldToGo(v5.DisconnectAdministrativeAction)
		}
		eventually(t, func() bool { return len(g.filters("mqtt")) == 2 })
		devices["slowed"][0].ping()
	})
}

func TestASessionThatIsAwayCollectsOnlyWhatItsUserMayRead(t *testing.T) {
	onBothVersions(t, func(t *testing.T, g guarded) {
		server := g.serve(mqtt.Config{})
		leave := func(who login, filters ...string) {
			d := g.connect(server, g.hello(who, "d", 100))
			for _, filter := range filters {
				d.subscribe(filter, 1)
			}
			d.disconnect()
			g.awaitRelease(who, "d")
		}
		who, deleted := g.newUser("u", may("mqtt", "a"), may("mqtt", "b")), g.newUser("deleted", may("mqtt", ""))
		leave(who, "#", "$share/g/b")
		leave(deleted, "gone", "$share/g/gone")
		leave(login{token: rootToken}, "root")
		g.awaitRelease(login{name: "root"}, "d")
		g.publish(message("a", "a", "1"), message("b", "before", "1"))

		g.regrant(who, may("mqtt", "a"))
		g.deleteUser(deleted)
		eventually(t, func() bool { return server.Stats().SessionsCurtailed == 2 })
		require.ElementsMatch(t, []string{"a", "root"}, g.filters("mqtt"))
		require.Empty(t, g.session(deleted, "d"))

		// It keeps what it may still read, and gains what it is given.
		g.regrant(who, may("mqtt", ""))
		d := g.connect(server, g.hello(who, "d", 100))
		require.True(t, d.connack.SessionPresent)
		d.take("a")
		for _, topic := range []string{"a", "c"} {
			g.publish(message(topic, "once", "1"))
			require.Equal(t, topic, d.take("once").Topic)
		}
		d.disconnect()
		g.awaitRelease(who, "d")
		g.publish(message("b", "shared too", "1"))
		d = g.connect(server, g.hello(who, "d", 100))
		d.take("shared too")
		d.take("shared too")
		d.ping()
	})
}

func TestASessionThatReturnsAtOnceHasLostItsRightsToo(t *testing.T) {
	g := newGuarded(t)
	server := g.serve(mqtt.Config{})
	who := g.newUser("u", may("mqtt", ""))
	d := g.connect(server, g.hello(who, "d", 100))
	d.subscribe("a/#", 2)
	d.subscribe("b", 1)
	g.publish(message("a/secret", "unacknowledged", "1"))
	d.get("unacknowledged")
	g.regrant(who, may("mqtt", "a/open"))

	d = g.connect(server, g.hello(who, "d", 100))
	require.True(t, d.connack.SessionPresent)
	require.Equal(t, []string{"a/open"}, g.filters("mqtt"))
	require.Equal(t, []byte{v5.SubackNotauthorized}, d.subscribeWith(v5.SubOptions{Topic: "b", QoS: 1}))
	g.publish(message("a/secret", "secret", "1"), message("b", "b", "1"), message("a/open", "open", "1"))
	d.take("open")
	require.Equal(t, []byte{0, 0}, d.unsubscribe("a/#", "b"))
	require.Empty(t, g.filters("mqtt"))
}

func TestASessionFromBeforeAuthenticationHasNoRights(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	start := func(token string) *site {
		b := brokertest.Start(t, broker.Config{Dir: dir, RootToken: token})
		return &site{t: t, broker: b, client: brokertest.NewClient(t, lanemq.Config{Addrs: []string{b.Addr()}, Token: token}), token: token}
	}
	s := start("")
	server := s.serve(mqtt.Config{})
	s.connect(server, withWill(hello("d", 7200), 3600)).subscribe("t", 1)
	require.NoError(t, server.Close())
	s.broker.Stop()

	s = start(rootToken)
	server = s.serve(mqtt.Config{})
	eventually(t, func() bool { return s.session("d") == "" })
	require.EqualValues(t, 1, server.Stats().Refused, "its will")
	require.Zero(t, s.status("mqtt").Stored)
	require.Empty(t, s.status("mqtt").Groups)
}
