package mqtt_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/output"
)

const (
	rootToken = "the-root-token-of-these-tests"
	// secrets matches every token, right or wrong.
	secrets = rootToken + "|lanemq_[A-Z2-7]{26}"
)

// guarded is a site whose broker authenticates. Its client is root's.
type guarded struct {
	*site
	log *slog.Logger
	// version is that of its devices' CONNECTs.
	version byte
}

// newGuarded checks that no token gets into a log.
func newGuarded(t *testing.T) guarded {
	t.Parallel()
	var text output.Buffer
	t.Cleanup(func() { assert.NotRegexp(t, secrets, text.String()) })
	log := slog.New(slog.NewTextHandler(&text, &slog.HandlerOptions{Level: slog.LevelDebug}))
	b := brokertest.Start(t, broker.Config{RootToken: rootToken, Logger: log})
	root := brokertest.NewClient(t, lanemq.Config{Addrs: []string{b.Addr()}, Token: rootToken})
	return guarded{&site{t: t, broker: b, client: root, token: rootToken}, log, 5}
}

func onBothVersions(t *testing.T, test func(*testing.T, guarded)) {
	t.Parallel()
	for name, version := range map[string]byte{"3.1.1": 4, "5": 5} {
		t.Run(name, func(t *testing.T) {
			g := newGuarded(t)
			g.version = version
			test(t, g)
		})
	}
}

// in is the same site for a subtest.
func (g guarded) in(t *testing.T) guarded {
	g.site = new(*g.site)
	g.t = t
	return g
}

func (g guarded) serve(cfg mqtt.Config) *mqtt.Server {
	cfg.Logger = g.log
	return g.site.serve(cfg)
}

// login is a CONNECT's user name and password.
type login struct{ name, token string }

func (g guarded) newUser(name string, grants ...lanemq.Grant) login {
	g.t.Helper()
	token, err := g.client.Admin().CreateUser(g.t.Context(), lanemq.User{Name: name, Grants: grants})
	require.NoError(g.t, err)
	return login{name, token}
}

func (g guarded) regrant(who login, grants ...lanemq.Grant) {
	g.t.Helper()
	require.NoError(g.t, g.client.Admin().UpdateUser(g.t.Context(), lanemq.User{Name: who.name, Grants: grants}))
}

func (g guarded) deleteUser(who login) {
	g.t.Helper()
	require.NoError(g.t, g.client.Admin().DeleteUser(g.t.Context(), who.name))
}

// may gives both rights on some keys of a topic, or with "" on all.
func may(topic, keys string) lanemq.Grant {
	return lanemq.Grant{Domain: "default", Topics: topic, Keys: keys, Publish: true, Consume: true}
}

func (g guarded) hello(who login, clientID string, expiry uint32) *v5.Connect {
	p := hello(clientID, expiry)
	p.ProtocolVersion = g.version
	p.Username, p.Password, p.PasswordFlag = who.name, []byte(who.token), who.token != ""
	p.UsernameFlag = who.name != "" || p.PasswordFlag && g.version == 4
	return p
}

// code picks the reason code of the site's version.
func (g guarded) code(old, current byte) byte {
	if g.version == 4 {
		return old
	}
	return current
}

func (g guarded) session(who login, clientID string) string {
	s := *g.site
	s.user = who.name
	record := s.session(clientID)
	require.NotRegexp(g.t, secrets, record)
	return record
}

func (g guarded) awaitRelease(who login, clientID string) {
	g.t.Helper()
	eventually(g.t, func() bool { return !strings.Contains(g.session(who, clientID), `"Server":`) })
}

// filters returns the MQTT filter of each of a topic's groups.
func (g guarded) filters(topic string) (filters []string) {
	for _, group := range g.status(topic).Groups {
		filters = append(filters, group.Filter.MQTT)
	}
	return filters
}

func to311(packet v5.Packet) v3.ControlPacket {
	header := func(kind, qos byte) v3.FixedHeader { return v3.FixedHeader{MessageType: kind, Qos: qos} }
	switch p := packet.(type) {
	case *v5.Connect:
		return &v3.ConnectPacket{
			FixedHeader: header(v3.Connect, 0), ProtocolName: "MQTT", ProtocolVersion: 4, ClientIdentifier: p.ClientID, CleanSession: p.CleanStart,
			UsernameFlag: p.UsernameFlag, Username: p.Username, PasswordFlag: p.PasswordFlag, Password: p.Password,
			WillFlag: p.WillFlag, WillTopic: p.WillTopic, WillQos: p.WillQOS, WillMessage: p.WillMessage,
		}
	case *v5.Publish:
		return &v3.PublishPacket{
			FixedHeader: v3.FixedHeader{MessageType: v3.Publish, Qos: p.QoS, Retain: p.Retain}, TopicName: p.Topic, MessageID: p.PacketID, Payload: p.Payload,
		}
	case *v5.Subscribe:
		first := p.Subscriptions[0]
		return &v3.SubscribePacket{FixedHeader: header(v3.Subscribe, 1), MessageID: p.PacketID, Topics: []string{first.Topic}, Qoss: []byte{first.QoS}}
	case *v5.Puback:
		return &v3.PubackPacket{FixedHeader: header(v3.Puback, 0), MessageID: p.PacketID}
	case *v5.Pubrec:
		return &v3.PubrecPacket{FixedHeader: header(v3.Pubrec, 0), MessageID: p.PacketID}
	case *v5.Pubrel:
		return &v3.PubrelPacket{FixedHeader: header(v3.Pubrel, 1), MessageID: p.PacketID}
	case *v5.Pubcomp:
		return &v3.PubcompPacket{FixedHeader: header(v3.Pubcomp, 0), MessageID: p.PacketID}
	case *v5.Pingreq:
		return &v3.PingreqPacket{FixedHeader: header(v3.Pingreq, 0)}
	}
	panic(fmt.Sprintf("no test sends a %T in MQTT 3.1.1", packet))
}

func from311(packet v3.ControlPacket) v5.Packet {
	switch p := packet.(type) {
	case *v3.ConnackPacket:
		return &v5.Connack{ReasonCode: p.ReturnCode, SessionPresent: p.SessionPresent, Properties: &v5.Properties{}}
	case *v3.PublishPacket:
		return &v5.Publish{Topic: p.TopicName, PacketID: p.MessageID, QoS: p.Qos, Retain: p.Retain, Payload: p.Payload}
	case *v3.SubackPacket:
		return &v5.Suback{PacketID: p.MessageID, Reasons: p.ReturnCodes}
	case *v3.PubackPacket:
		return &v5.Puback{PacketID: p.MessageID}
	case *v3.PubrecPacket:
		return &v5.Pubrec{PacketID: p.MessageID}
	case *v3.PubrelPacket:
		return &v5.Pubrel{PacketID: p.MessageID}
	case *v3.PubcompPacket:
		return &v5.Pubcomp{PacketID: p.MessageID}
	case *v3.PingrespPacket:
		return &v5.Pingresp{}
	}
	panic(fmt.Sprintf("no test expects a %T", packet))
}
