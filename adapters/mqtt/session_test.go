package mqtt_test

import (
	"strconv"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
)

// shortLease is for a server that is to give another up. That one keeps the
// default, so it never gives this one up.
const shortLease = 300 * time.Millisecond

func TestASessionIsTakenOverWithItsMessages(t *testing.T) {
	onOneAndTwo(t, func(s *site, a, b *mqtt.Server) {
		t := s.t
		old := s.connect(a, hello("d", 100))
		require.False(t, old.connack.SessionPresent)
		old.subscribe("t", 1)
		old.subscribe("zero", 0)
		s.publish(message("t", "1", "1"), message("t", "2", "1"))
		old.take("1")
		unacknowledged := old.get("2")
		old.ping()

		d := s.connect(b, hello("d", 100))
		old.toldToGo(v5.DisconnectSessionTakenOver)
		require.True(t, d.connack.SessionPresent)
		again := d.take("2")
		require.True(t, again.Duplicate)
		require.Equal(t, unacknowledged.PacketID, again.PacketID)
		s.publish(message("zero", "0", "1"))
		d.take("0")
		d.disconnect()
		s.awaitRelease("d")

		s.publish(message("t", "3", "1"))
		d = s.connect(a, hello("d", 100))
		require.False(t, d.get("3").Duplicate)
		require.False(t, s.connect(b, hello("d", 0)).connack.SessionPresent)
		require.Empty(t, s.status("mqtt").Groups)
	})
}

func TestSessionsExpire(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{})
	leave := func(clientID string, atFirst, atLast uint32) {
		d := s.connect(server, hello(clientID, atFirst))
		d.subscribe(clientID, 1)
		d.send(&v5.Disconnect{Properties: &v5.Properties{SessionExpiryInterval: &atLast}})
		s.awaitRelease(clientID)
	}
	leave("at once", 100, 0)
	require.Empty(t, s.status("mqtt").Groups)
	leave("longer", 1, 3600)
	for _, group := range s.status("mqtt").Groups {
		require.Greater(t, group.Limits.Idle, time.Hour)
	}
	leave("soon", 1, 1)
	eventually(t, func() bool { return s.session("soon") == "" })
	for clientID, want := range map[string]bool{"at once": false, "longer": true, "soon": false} {
		require.Equal(t, want, s.connect(server, hello(clientID, 100)).connack.SessionPresent, clientID)
	}
}

func TestSessionsOutlastTheirServerAndARestartOfTheBroker(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{})
	d := s.connect(server, hello("d", 100))
	d.subscribe("t", 2)
	s.broker.Restart()
	s.publish(message("t", "1", "2"))
	d.take("1")
	d.ping()
	require.NoError(t, server.Close())
	d.toldToGo(v5.DisconnectServerShuttingDown)
	s.publish(message("t", "2", "2"))
	s.broker.Restart()
	s.connect(s.serve(mqtt.Config{}), hello("d", 100)).take("2")
}

func TestABacklogEndsItsSession(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{BacklogMessages: 5})
	away, slow := s.connect(server, hello("away", 100)), s.connect(server, hello("slow", 100))
	away.subscribe("t", 1)
	slow.subscribe("t", 1)
	away.disconnect()
	s.awaitRelease("away")
	for range 10 {
		s.publish(message("t", "x", "1"))
	}
	packet := slow.next()
	for ; ; packet = slow.next() {
		if _, ok := packet.(*v5.Publish); !ok {
			break
		}
	}
	require.EqualValues(t, v5.DisconnectQuotaExceeded, packet.(*v5.Disconnect).ReasonCode)
	require.False(t, s.connect(server, hello("slow", 100)).connack.SessionPresent)
	require.False(t, s.connect(server, hello("away", 100)).connack.SessionPresent)
	require.EqualValues(t, 2, server.Stats().SessionsEnded)
	require.Zero(t, s.status("mqtt").Unconfirmed)
}

func TestAnInboundQoS2MessageIsStoredOnceThoughItsServerDies(t *testing.T) {
	s := newSite(t)
	doomed, link := s.serveThrough(mqtt.Config{})
	stored := s.consume("mqtt")
	publish := func(d *device, id uint16, payload string, again bool) {
		d.send(&v5.Publish{Topic: "t", QoS: 2, PacketID: id, Payload: []byte(payload), Duplicate: again})
		require.Zero(t, expect[*v5.Pubrec](d).ReasonCode)
	}
	release := func(d *device, id uint16) {
		d.send(&v5.Pubrel{PacketID: id})
		require.Zero(t, expect[*v5.Pubcomp](d).ReasonCode)
	}
	d := s.connect(doomed, hello("d", 100))
	publish(d, 1, "0", false)
	publish(d, 1, "0", true)
	release(d, 1)
	publish(d, 2, "1", false)
	publish(d, 3, "2", false)
	link.Refuse()

	d = s.connect(s.serve(mqtt.Config{Lease: shortLease}), hello("d", 100))
	release(d, 2)
	publish(d, 3, "2", true)
	release(d, 3)
	for id := range uint16(3) {
		publish(d, id+1, strconv.Itoa(int(id)+3), false)
	}
	for i := range 6 {
		require.Equal(t, strconv.Itoa(i), string(receive(t, stored).Payload))
	}
	require.EqualValues(t, 6, s.status("mqtt").Stored)
}

func TestOutboundQoS2GoesOnWhereItsServerDied(t *testing.T) {
	s := newSite(t)
	doomed, link := s.serveThrough(mqtt.Config{})
	d := s.connect(doomed, hello("d", 100))
	d.subscribe("t", 2)
	d.disconnect()
	s.awaitRelease("d")
	s.publish(message("t", "complete", "2"), message("t", "released", "2"), message("t", "published", "2"))
	d = s.connect(doomed, hello("d", 100))
	complete, released, published := d.get("complete").PacketID, d.get("released").PacketID, d.get("published").PacketID
	d.send(&v5.Pubrec{PacketID: complete})
	expect[*v5.Pubrel](d)
	d.send(&v5.Pubcomp{PacketID: complete}, &v5.Pubrec{PacketID: released})
	expect[*v5.Pubrel](d)
	link.Refuse()

	// The dead consumer's lease is longer than the test's patience.
	d = s.connect(s.serve(mqtt.Config{Lease: shortLease}), hello("d", 100))
	require.Equal(t, released, expect[*v5.Pubrel](d).PacketID)
	d.send(&v5.Pubcomp{PacketID: released})
	again := d.take("published")
	require.True(t, again.Duplicate)
	require.Equal(t, published, again.PacketID)
	s.publish(message("t", "next", "2"))
	d.take("next")
	eventually(t, func() bool { return s.status("mqtt").Unconfirmed == 0 })
}

func TestALongFlowAtQoS2LeavesNoFlights(t *testing.T) {
	s := newSite(t)
	d := s.connect(s.serve(mqtt.Config{}), hello("d", 100))
	d.subscribe("#", 2)
	const n, topics = 5000, 7 // more than a session may remember
	var messages []lanemq.Message
	for i := range n {
		messages = append(messages, message(strconv.Itoa(i%topics), strconv.Itoa(i/topics), "2"))
	}
	s.publish(messages...)
	next := map[string]int{}
	for completed := 0; completed < n; {
		switch p := d.next().(type) {
		case *v5.Publish:
			require.Equal(t, strconv.Itoa(next[p.Topic]), string(p.Payload))
			next[p.Topic]++
			d.send(&v5.Pubrec{PacketID: p.PacketID})
		case *v5.Pubrel:
			d.send(&v5.Pubcomp{PacketID: p.PacketID})
			completed++
		}
	}
	d.disconnect()
	s.awaitRelease("d")
	require.NotContains(t, s.session("d"), "Flights")
}

func TestWills(t *testing.T) {
	onOneAndTwo(t, func(s *site, a, b *mqtt.Server) {
		watcher := s.connect(b, hello("watcher", 0))
		watcher.subscribe("will", 1)

		s.connect(a, withWill(hello("polite", 0), 0)).disconnect()
		s.awaitRelease("polite")
		require.NoError(s.t, s.connect(a, withWill(hello("dropped", 0), 3600)).Close())
		watcher.take("dropped")
		s.connect(a, withWill(hello("asked", 0), 0)).send(&v5.Disconnect{ReasonCode: v5.DisconnectDisconnectWithWillMessage})
		watcher.take("asked")
		s.connect(a, withWill(hello("replaced", 100), 0))
		s.connect(b, hello("replaced", 100))
		watcher.take("replaced")

		s.connect(a, withWill(hello("restarted", 7200), 3600))
		s.connect(b, hello("restarted", 7200))
		s.connect(a, withWill(hello("cleaned", 7200), 3600))
		s.connect(b, hello("cleaned", 0))
		watcher.take("cleaned")

		for _, p := range []*v5.Connect{withWill(hello("delayed", 100), 1), withWill(hello("expired", 1), 3600)} {
			d, began := s.connect(a, p), time.Now()
			require.NoError(s.t, d.Close())
			watcher.take(p.ClientID)
			require.Greater(s.t, time.Since(began), 900*time.Millisecond)
		}
		s.connect(b, hello("delayed", 0))
		require.EqualValues(s.t, 6, s.status("mqtt").Stored)
	})
}

func TestAWillIsCancelledByAReturnInTime(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{})
	// However slow the return is, the timer is not heard of before it.
	timers := s.client.Admin().Group(mqtt.StateTopic, "mqtt.wills")
	require.NoError(t, timers.Pause(t.Context()))
	require.NoError(t, s.connect(server, withWill(hello("d", 100), 1)).Close())
	s.connect(server, hello("d", 100)).send(&v5.Disconnect{Properties: &v5.Properties{SessionExpiryInterval: new(uint32(0))}})
	eventually(t, func() bool {
		return s.status(mqtt.StateTopic).Groups["mqtt.wills"].Backlog == 1 && s.status(mqtt.StateTopic).Delayed == 0
	})
	require.NoError(t, timers.Resume(t.Context()))
	eventually(t, func() bool { return s.status(mqtt.StateTopic).Groups["mqtt.wills"].Backlog == 0 })
	require.Zero(t, s.status("mqtt").Stored)
}

func TestAnotherServerPublishesADeadOnesWillsOnce(t *testing.T) {
	s := newSite(t)
	doomed, link := s.serveThrough(mqtt.Config{})
	wills := s.consume("mqtt")
	s.connect(doomed, withWill(hello("at once", 0), 0)).subscribe("t", 1)
	s.connect(doomed, withWill(hello("delayed", 100), 1))
	link.Refuse()
	s.serve(mqtt.Config{Lease: shortLease})
	s.serve(mqtt.Config{Lease: shortLease})
	require.ElementsMatch(t, []string{"at once", "delayed"}, []string{string(receive(t, wills).Payload), string(receive(t, wills).Payload)})
	s.awaitRelease("at once")
	require.Len(t, s.status("mqtt").Groups, 1)

	// It was only cut off, and now ends the same connections.
	link.Restore()
	require.NoError(t, doomed.Close())
	require.EqualValues(t, 2, s.status("mqtt").Stored)
}

func TestAServerThatWasGivenUpDropsItsConnectionsAndGoesOn(t *testing.T) {
	s := newSite(t)
	server, link := s.serveThrough(mqtt.Config{Lease: shortLease})
	d := s.connect(server, hello("d", 100))
	link.Refuse()
	other := s.serve(mqtt.Config{Lease: shortLease})
	s.awaitRelease("d")
	require.NoError(t, other.Close())
	link.Restore()
	d.toldToGo(v5.DisconnectServerBusy)
	eventually(t, func() bool {
		d := s.dial(server)
		_, _ = hello("d", 100).WriteTo(d) // it may be closed already
		p, err := v5.ReadPacket(d)
		return err == nil && p.Content.(*v5.Connack).SessionPresent
	})
}

func TestSilenceEndsAConnection(t *testing.T) {
	s := newSite(t)
	wills := s.consume("mqtt")
	p := withWill(hello("d", 0), 0)
	p.KeepAlive = 1
	server, began := s.serve(mqtt.Config{}), time.Now()
	s.connect(server, p).toldToGo(v5.DisconnectKeepAliveTimeout)
	require.GreaterOrEqual(t, time.Since(began), 1500*time.Millisecond)
	receive(t, wills)
}

func TestSleepingSubscriptionsMissNothing(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{Awake: 1})
	// A share never sleeps, so the other is one too many.
	s.connect(server, hello("awake", 0)).subscribe("$share/g/other", 1)
	d := s.connect(server, hello("d", 100))
	d.subscribe("t", 2)
	asleep := func() (group string) {
		eventually(t, func() bool {
			for name, status := range s.status("mqtt").Groups {
				if status.Filter.MQTT == "t" && status.Consumers == 0 && status.Backlog == 0 {
					group = name
				}
			}
			return group != ""
		})
		return group
	}
	asleep()
	s.publish(message("t", "1", "2"))
	d.take("1")
	_, err := s.client.Admin().Group("mqtt", asleep()).Delete(t.Context())
	require.NoError(t, err)
	d.toldToGo(v5.DisconnectQuotaExceeded)

	d = s.connect(server, hello("d", 100))
	d.subscribe("t", 1)
	asleep()
	s.broker.Restart()
	s.publish(message("t", "2", "1"))
	d.take("2")
}
