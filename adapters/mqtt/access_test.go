package mqtt_test

import (
	"strings"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
)

// operations are all on the MQTT topic "will", which has a retained message. One
// without a packet is a will, which the connection's end is to publish.
var operations = map[string]v5.Packet{
	"publish at QoS 0":         &v5.Publish{Topic: "will", Payload: []byte("x")},
	"publish at QoS 1":         &v5.Publish{Topic: "will", Payload: []byte("x"), QoS: 1, PacketID: 1},
	"publish at QoS 2":         &v5.Publish{Topic: "will", Payload: []byte("x"), QoS: 2, PacketID: 1},
	"retain":                   &v5.Publish{Topic: "will", Payload: []byte("x"), QoS: 1, PacketID: 1, Retain: true},
	"clear a retained message": &v5.Publish{Topic: "will", QoS: 1, PacketID: 1, Retain: true},
	"subscribe at QoS 0":       &v5.Subscribe{PacketID: 1, Subscriptions: []v5.SubOptions{{Topic: "will"}}},
	"subscribe at QoS 1":       &v5.Subscribe{PacketID: 1, Subscriptions: []v5.SubOptions{{Topic: "will", QoS: 1}}},
	"subscribe at QoS 2":       &v5.Subscribe{PacketID: 1, Subscriptions: []v5.SubOptions{{Topic: "will/#", QoS: 2}}},
	"share":                    &v5.Subscribe{PacketID: 1, Subscriptions: []v5.SubOptions{{Topic: "$share/g/will", QoS: 1}}},
	"leave a will":             nil,
}

// reasonOf is the code in the answer to an operation.
func reasonOf(answer v5.Packet) byte {
	switch p := answer.(type) {
	case *v5.Puback:
		return p.ReasonCode
	case *v5.Pubrec:
		return p.ReasonCode
	default:
		return p.(*v5.Suback).Reasons[0]
	}
}

func TestEveryOperationTakesItsRight(t *testing.T) {
	onBothVersions(t, func(t *testing.T, g guarded) {
		server := g.serve(mqtt.Config{})
		allowed := g.newUser("allowed", may("mqtt", "will/#"))
		deleted, rotated := g.newUser("deleted", may("mqtt", "")), g.newUser("rotated", may("mqtt", ""))
		g.deleteUser(deleted)
		_, err := g.client.Admin().ReplaceToken(t.Context(), lanemq.User{Name: rotated.name, Grants: []lanemq.Grant{may("mqtt", "")}})
		require.NoError(t, err)
		strangers := map[string]login{
			"no password":           {},
			"only a name":           {name: allowed.name},
			"the token as the name": {name: allowed.token},
			"a wrong token":         {allowed.name, "lanemq_" + strings.Repeat("A", 26)},
			"no token at all":       {allowed.name, "\x00 \xff\n" + allowed.token},
			"another's name":        {"root", allowed.token},
			"a deleted user":        deleted,
			"a replaced token":      rotated,
		}
		otherKeys, otherTopic := g.newUser("other-keys", may("mqtt", "wills/#")), g.newUser("other-topic", may("orders", ""))
		reader := g.newUser("reader", lanemq.Grant{Domain: "*", Topics: "*", Consume: true})
		writer := g.newUser("writer", lanemq.Grant{Domain: "*", Topics: "*", Publish: true})
		// Nobody who is refused may disturb it.
		bystander := g.connect(server, g.hello(allowed, "d", 100))

		for name, packet := range operations {
			t.Run(name, func(t *testing.T) {
				g := g.in(t)
				g.publish(lanemq.Message{Topic: "mqtt", Key: "will", Payload: []byte("kept"), Retain: true})
				stored := g.status("mqtt").Stored
				connect := func(who login, clientID string) *v5.Connect {
					if packet == nil {
						return withWill(g.hello(who, clientID, 0), 0)
					}
					return g.hello(who, clientID, 0)
				}
				publish, publishes := packet.(*v5.Publish)
				subscribe, subscribes := packet.(*v5.Subscribe)

				for how, who := range strangers {
					d, packets := g.dial(server), []v5.Packet{connect(who, "d")}
					if packet != nil {
						packets = append(packets, packet)
					}
					d.send(packets...)
					want := g.code(v3.ErrRefusedBadUsernameOrPassword, v5.ConnackBadUsernameOrPassword)
					if who.token == "" {
						want = g.code(v3.ErrRefusedNotAuthorised, v5.ConnackNotAuthorized)
					}
					connack := expect[*v5.Connack](d)
					require.Equal(t, want, connack.ReasonCode, how)
					require.NotRegexp(t, secrets, connack.Properties.ReasonString)
					d.closed()
				}

				otherRight := reader
				if subscribes {
					otherRight = writer
				}
				for _, who := range []login{otherKeys, otherTopic, otherRight} {
					if packet == nil {
						d := g.dial(server)
						d.send(connect(who, "d"))
						require.Equal(t, g.code(v3.ErrRefusedNotAuthorised, v5.ConnackNotAuthorized), expect[*v5.Connack](d).ReasonCode)
						continue
					}
					d := g.connect(server, connect(who, "d"))
					if d.send(packet); publishes && (d.old || publish.QoS == 0) {
						d.toldToGo(v5.DisconnectNotAuthorized)
						continue
					}
					require.Equal(t, g.code(0x80, v5.PubackNotAuthorized), reasonOf(d.next()), who.name)
					d.ping()
				}

				revoked := g.newUser("revoked", may("mqtt", ""))
				d := g.connect(server, connect(revoked, "d"))
				if g.deleteUser(revoked); packet != nil {
					d.send(packet)
				}
				d.toldToGo(v5.DisconnectNotAuthorized)
				g.awaitRelease(revoked, "d")

				require.Equal(t, stored, g.status("mqtt").Stored)
				require.Empty(t, g.filters("mqtt"))
				bystander.ping()

				d = g.connect(server, connect(login{token: allowed.token}, "own"))
				if packet != nil {
					d.send(packet)
				}
				switch {
				case subscribes:
					require.Equal(t, subscribe.Subscriptions[0].QoS, reasonOf(d.next()))
					if !strings.HasPrefix(subscribe.Subscriptions[0].Topic, "$share") {
						d.take("kept")
					}
					g.publish(message("will", "live", "1"))
					d.take("live")
				case publishes && publish.QoS > 0:
					require.Zero(t, reasonOf(d.next()))
				}
				d.ping()
				require.NoError(t, d.Close())
				g.awaitRelease(allowed, "own")
				require.Equal(t, stored+1, g.status("mqtt").Stored)
			})
		}
		require.EqualValues(t, len(strangers)*len(operations), server.Stats().Unauthenticated)
		require.EqualValues(t, len(operations), server.Stats().Revoked)
	})
}

func TestAWildcardGivesOnlyWhatTheUserMayRead(t *testing.T) {
	onBothVersions(t, func(t *testing.T, g guarded) {
		const shop = "lane://shop/orders"
		server := g.serve(mqtt.Config{Routes: []mqtt.Route{{Filter: "orders/#", Topic: shop}, {Filter: "pay/#", Topic: "pay"}, {Filter: "later/#", Topic: "later"}}})
		to := func(topic, key string, retain bool) lanemq.Message {
			return lanemq.Message{Topic: topic, Key: key, Payload: []byte(key), Retain: retain}
		}
		// The last two both have devices/17/alarm, which must still come once.
		who := g.newUser("u", lanemq.Grant{Domain: "sh*", Topics: "*ers", Consume: true}, may("mqtt", "devices/17/#"), may("mqtt", "devices/+/alarm"))
		mine := []string{"orders/1", "devices/17/config", "devices/17/alarm", "devices/18/alarm"}
		publishAll := func(retain bool, others ...lanemq.Message) {
			g.publish(append(others, to("pay", "pay/1", retain), to("mqtt", "devices/18/config", retain), to("mqtt", "news", retain))...)
			g.publish(to(shop, mine[0], retain), to("mqtt", mine[1], retain), to("mqtt", mine[2], retain), to("mqtt", mine[3], retain))
		}
		getsMine := func(d *device) {
			var got []string
			for range mine {
				p := expect[*v5.Publish](d)
				if got = append(got, p.Topic); p.QoS == 1 {
					d.send(&v5.Puback{PacketID: p.PacketID})
				}
			}
			require.ElementsMatch(t, mine, got)
		}
		publishAll(true)
		var devices []*device
		for qos := range byte(2) {
			d := g.connect(server, g.hello(who, "", 0))
			for range 2 {
				d.subscribe("#", qos)
				getsMine(d)
			}
			devices = append(devices, d)
		}
		publishAll(false, to("later", "later/1", true))
		for _, d := range devices {
			getsMine(d)
		}
		eventually(t, func() bool { return g.status("mqtt").Unconfirmed == 0 })
		for _, d := range devices {
			d.ping()
		}
		require.ElementsMatch(t, []string{"devices/17/#", "devices/+/alarm"}, g.filters("mqtt"))
		require.Empty(t, append(g.filters("pay"), g.filters("later")...))
	})
}

func TestAShareIsOneGroupForThoseWhoMayReadTheSame(t *testing.T) {
	g := newGuarded(t)
	server := g.serve(mqtt.Config{})
	join := func(name, keys string) *device {
		d := g.connect(server, g.hello(g.newUser(name, may("mqtt", keys)), "d", 0))
		d.subscribe("$share/g/jobs/#", 1)
		return d
	}
	first, second, north := join("first", ""), join("second", "jobs/#"), join("north", "jobs/north")
	require.ElementsMatch(t, []string{"jobs/#", "jobs/north"}, g.filters("mqtt"))
	first.disconnect()
	g.awaitRelease(login{name: "first"}, "d")
	g.publish(message("jobs/south", "south", "1"))
	second.take("south")
	g.publish(message("jobs/north", "north", "1"))
	north.take("north")
	north.disconnect()
	g.awaitRelease(login{name: "north"}, "d")
	require.Equal(t, []string{"jobs/#"}, g.filters("mqtt"))
}

func TestAClientIDDoesNotReachAnotherUsersSession(t *testing.T) {
	onBothVersions(t, func(t *testing.T, g guarded) {
		a, b := g.serve(mqtt.Config{}), g.serve(mqtt.Config{})
		owner, other := g.newUser("owner", may("mqtt", "")), g.newUser("other", may("mqtt", ""))
		tryBothWays := func() {
			for _, expiry := range []uint32{100, 0} {
				d := g.connect(b, g.hello(other, "d", expiry))
				require.False(t, d.connack.SessionPresent)
				d.publish(v5.Publish{Topic: "t", QoS: 1, Payload: []byte("not its own")})
				d.disconnect()
			}
		}
		d := g.connect(a, withWill(g.hello(owner, "d", 100), 0))
		require.Equal(t, []byte{1}, d.subscribeWith(v5.SubOptions{Topic: "t", QoS: 1, NoLocal: true}))
		tryBothWays()
		d.take("not its own")
		d.take("not its own")
		d.disconnect()
		g.awaitRelease(owner, "d")
		tryBothWays()
		d = g.connect(b, g.hello(owner, "d", 100))
		require.True(t, d.connack.SessionPresent)
		d.take("not its own")
		require.EqualValues(t, 4, g.status("mqtt").Stored, "the will was published")
	})
}

func TestAWillHasItsUsersRightsWhenItFallsDue(t *testing.T) {
	g := newGuarded(t)
	doomed, link := g.serveThrough(mqtt.Config{Logger: g.log})
	wills := g.consume("mqtt")
	timers := g.client.Admin().Group(mqtt.StateTopic, "mqtt.wills")
	require.NoError(t, timers.Pause(t.Context()))
	users := map[string]login{}
	for _, name := range []string{"kept", "narrowed", "deleted"} {
		users[name] = g.newUser(name, may("mqtt", "will"))
		g.connect(doomed, withWill(g.hello(users[name], "at once", 0), 0))
		g.connect(doomed, withWill(g.hello(users[name], "delayed", 100), 1))
		require.Contains(t, g.session(users[name], "delayed"), "Will")
	}
	link.Refuse()
	g.regrant(users["narrowed"], may("mqtt", "other"))
	g.deleteUser(users["deleted"])
	g.serve(mqtt.Config{Lease: shortLease})
	for _, who := range users {
		g.awaitRelease(who, "at once")
		g.awaitRelease(who, "delayed")
	}
	require.NoError(t, timers.Resume(t.Context()))
	for _, want := range []string{"at once", "delayed"} {
		will := receive(t, wills)
		require.Equal(t, []string{want, "kept"}, []string{string(will.Payload), will.Metadata[mqtt.MetadataUser]})
	}
	eventually(t, func() bool {
		state := g.status(mqtt.StateTopic)
		return state.Delayed == 0 && state.Groups["mqtt.wills"].Backlog == 0
	})
	require.EqualValues(t, 2, g.status("mqtt").Stored)
}

// Whoever could write there could have a will published in any user's name.
func TestTheSessionsTakeEveryRight(t *testing.T) {
	g := newGuarded(t)
	g.serve(mqtt.Config{})
	client := g.client.WithToken(g.newUser("u", lanemq.Grant{Domain: "default", Topics: "*", Admin: true}).token)
	defer client.Close()
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	_, err = producer.Publish(t.Context(), lanemq.Message{Topic: mqtt.StateTopic, Key: "will/forged"})
	require.ErrorIs(t, err, lanemq.ErrDenied)
	_, err = client.NewPuller(t.Context(), lanemq.ConsumerConfig{Topic: mqtt.StateTopic, Group: "g"})
	require.ErrorIs(t, err, lanemq.ErrDenied)
	_, err = client.Records(mqtt.StateTopic).Get(t.Context(), "session/root/d")
	require.ErrorIs(t, err, lanemq.ErrDenied)
	_, err = mqtt.Start(t.Context(), mqtt.Config{Client: client, Listen: "127.0.0.1:0"})
	require.ErrorIs(t, err, lanemq.ErrDenied)
}

func TestABrokerThatDoesNotAuthenticateTakesAnyPassword(t *testing.T) {
	g := guarded{site: newSite(t), version: 5}
	server := g.site.serve(mqtt.Config{})
	g.connect(server, g.hello(login{"anyone", "any \xff thing"}, "d", 100)).publish(v5.Publish{Topic: "t", QoS: 1})
	require.True(t, g.connect(server, hello("d", 100)).connack.SessionPresent)
}
