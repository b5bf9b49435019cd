package mqtt_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

const patience = 40 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// site is a broker, and the servers that a test starts on it.
type site struct {
	t      *testing.T
	broker *brokertest.Broker
	client *lanemq.Client
	// token is that of the client and the servers, and user whose sessions the test looks at.
	token, user string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	b := brokertest.Start(t, broker.Config{})
	return &site{t: t, broker: b, client: b.Client()}
}

// serve's default lease is so long that no server seems dead, and no takeover is forced.
func (s *site) serve(cfg mqtt.Config) *mqtt.Server {
	s.t.Helper()
	cfg.Listen = "127.0.0.1:0"
	if cfg.Lease == 0 {
		cfg.Lease = 10 * time.Minute
	}
	mortal := cfg.Client != nil
	if !mortal {
		cfg.Client = brokertest.NewClient(s.t, lanemq.Config{Addrs: []string{s.broker.Addr()}, Token: s.token})
	}
	server, err := mqtt.Start(s.t.Context(), cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		if err := server.Close(); !mortal {
			require.NoError(s.t, err)
		}
	})
	return server
}

// serveThrough starts a server whose only way to the broker can be cut. To the
// broker and the other servers, one that is cut off is one that was killed.
func (s *site) serveThrough(cfg mqtt.Config) (*mqtt.Server, *proxy.Proxy) {
	link := proxy.Start(s.t, s.broker.Addr())
	cfg.Client = brokertest.NewClient(s.t, lanemq.Config{Addrs: []string{link.Addr()}, Token: s.token, Timeout: patience})
	server := s.serve(cfg)
	s.t.Cleanup(link.Restore)
	return server, link
}

// onOneAndTwo runs a test with the same server twice, and with two.
func onOneAndTwo(t *testing.T, test func(s *site, a, b *mqtt.Server)) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) {
		s := newSite(t)
		a := s.serve(mqtt.Config{})
		test(s, a, a)
	})
	t.Run("two servers", func(t *testing.T) {
		s := newSite(t)
		test(s, s.serve(mqtt.Config{}), s.serve(mqtt.Config{}))
	})
}

func (s *site) publish(messages ...lanemq.Message) {
	s.t.Helper()
	producer, err := s.client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(s.t, err)
	defer producer.Close()
	_, err = producer.Publish(s.t.Context(), messages...)
	require.NoError(s.t, err)
}

func message(topic, payload, qos string) lanemq.Message {
	return lanemq.Message{Topic: mqtt.DefaultTopic, Key: topic, Payload: []byte(payload), Metadata: map[string]string{mqtt.MetadataQoS: qos}}
}

func (s *site) status(topic string) lanemq.TopicStatus {
	s.t.Helper()
	status, err := s.client.Admin().Topic(s.t.Context(), topic)
	require.NoError(s.t, err)
	return status
}

// consume returns a group's messages as they come.
func (s *site) consume(topic string) <-chan *lanemq.Delivery {
	deliveries := make(chan *lanemq.Delivery, 100)
	_, err := s.client.Consume(s.t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "go"}, func(_ context.Context, d *lanemq.Delivery) error {
		deliveries <- d
		return nil
	})
	require.NoError(s.t, err)
	return deliveries
}

// session returns a client ID's record.
func (s *site) session(clientID string) string {
	record, err := s.client.Records(mqtt.StateTopic).Get(s.t.Context(), "session/"+s.user+"/"+clientID)
	require.NoError(s.t, err)
	return string(record.Value)
}

// awaitRelease waits until no connection has a session.
func (s *site) awaitRelease(clientID string) {
	s.t.Helper()
	eventually(s.t, func() bool { return !strings.Contains(s.session(clientID), `"Server":`) })
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain")
	}
}

func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

// device speaks MQTT a packet at a time.
type device struct {
	t *testing.T
	net.Conn
	connack *v5.Connack
	// old means MQTT 3.1.1, which its CONNECT decides.
	old bool
}

func (s *site) dial(server *mqtt.Server) *device {
	s.t.Helper()
	socket, err := net.Dial("tcp", server.Addr())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = socket.Close() })
	require.NoError(s.t, socket.SetDeadline(time.Now().Add(patience)))
	return &device{t: s.t, Conn: socket}
}

// hello is a CONNECT whose session lasts so many seconds. Without any, it starts clean.
func hello(clientID string, expiry uint32) *v5.Connect {
	return &v5.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: clientID, CleanStart: expiry == 0,
		Properties: &v5.Properties{SessionExpiryInterval: &expiry},
	}
}

func withWill(p *v5.Connect, delay uint32) *v5.Connect {
	p.WillFlag, p.WillTopic, p.WillQOS, p.WillMessage = true, "will", 1, []byte(p.ClientID)
	p.WillProperties = &v5.Properties{WillDelayInterval: &delay}
	return p
}

func (s *site) connect(server *mqtt.Server, p *v5.Connect) *device {
	s.t.Helper()
	d := s.dial(server)
	d.send(p)
	d.connack = expect[*v5.Connack](d)
	require.Zero(s.t, d.connack.ReasonCode, d.connack.Properties.ReasonString)
	return d
}

func (d *device) send(packets ...v5.Packet) {
	d.t.Helper()
	var encoded bytes.Buffer
	for _, p := range packets {
		if connect, ok := p.(*v5.Connect); ok {
			d.old = connect.ProtocolVersion == 4
		}
		var err error
		if d.old {
			err = to311(p).Write(&encoded)
		} else {
			_, err = p.WriteTo(&encoded)
		}
		require.NoError(d.t, err)
	}
	d.write(encoded.String())
}

func (d *device) write(raw string) {
	d.t.Helper()
	_, err := d.Write([]byte(raw))
	require.NoError(d.t, err)
}

func (d *device) read(want string) {
	d.t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(d, got)
	require.NoError(d.t, err)
	require.Equal(d.t, want, string(got))
}

func (d *device) next() v5.Packet {
	d.t.Helper()
	if d.old {
		p, err := v3.ReadPacket(d)
		require.NoError(d.t, err)
		return from311(p)
	}
	p, err := v5.ReadPacket(d)
	require.NoError(d.t, err)
	return p.Content
}

func expect[P v5.Packet](d *device) (want P) {
	d.t.Helper()
	got := d.next()
	require.IsType(d.t, want, got, "%v", got)
	return got.(P)
}

func (d *device) closed() {
	d.t.Helper()
	n, err := d.Read(make([]byte, 1))
	require.Zero(d.t, n, "more came")
	require.Error(d.t, err)
	require.NotContains(d.t, err.Error(), "timeout")
}

func (d *device) toldToGo(code byte) {
	d.t.Helper()
	if !d.old {
		p := expect[*v5.Disconnect](d)
		require.Equal(d.t, code, p.ReasonCode, p.Properties.ReasonString)
	}
	d.closed()
}

func (d *device) disconnect() {
	d.t.Helper()
	d.write("\xe0\x00")
	d.closed()
}

// ping returns once the server has read all that was sent, and fails if another packet comes first.
func (d *device) ping() {
	d.t.Helper()
	d.send(&v5.Pingreq{})
	expect[*v5.Pingresp](d)
}

func (d *device) subscribe(filter string, qos byte) {
	d.t.Helper()
	require.Equal(d.t, []byte{qos}, d.subscribeWith(v5.SubOptions{Topic: filter, QoS: qos}))
}

func (d *device) subscribeWith(options ...v5.SubOptions) []byte {
	d.t.Helper()
	d.send(&v5.Subscribe{PacketID: 900, Subscriptions: options})
	return expect[*v5.Suback](d).Reasons
}

func (d *device) unsubscribe(filters ...string) []byte {
	d.t.Helper()
	d.send(&v5.Unsubscribe{PacketID: 901, Topics: filters})
	return expect[*v5.Unsuback](d).Reasons
}

// publish goes through the whole exchange.
func (d *device) publish(p v5.Publish) {
	d.t.Helper()
	if p.QoS > 0 {
		p.PacketID = 1
	}
	switch d.send(&p); p.QoS {
	case 1:
		require.Zero(d.t, expect[*v5.Puback](d).ReasonCode)
	case 2:
		require.Zero(d.t, expect[*v5.Pubrec](d).ReasonCode)
		d.send(&v5.Pubrel{PacketID: 1})
		require.Zero(d.t, expect[*v5.Pubcomp](d).ReasonCode)
	}
}

// get expects a message and leaves it unacknowledged.
func (d *device) get(payload string) *v5.Publish {
	d.t.Helper()
	p := expect[*v5.Publish](d)
	require.Equal(d.t, payload, string(p.Payload))
	return p
}

// take is get with the whole exchange.
func (d *device) take(payload string) *v5.Publish {
	d.t.Helper()
	p := d.get(payload)
	switch p.QoS {
	case 1:
		d.send(&v5.Puback{PacketID: p.PacketID})
	case 2:
		d.send(&v5.Pubrec{PacketID: p.PacketID})
		require.Equal(d.t, p.PacketID, expect[*v5.Pubrel](d).PacketID)
		d.send(&v5.Pubcomp{PacketID: p.PacketID})
	}
	return p
}
