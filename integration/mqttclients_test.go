//go:build unix

package integration

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/testenv/output"
)

// keepAlive, in seconds, is so long that a held exchange ends no connection.
const keepAlive = 600

// device is how one client connects, and the topic or filter that it uses.
type device struct {
	id, topic string
	qos       byte
	// gate is the way over TCP, and webSocket the address for those that use none.
	gate      *gate
	webSocket string
	// persistent has the session outlive its connection.
	persistent bool
	// will is the topic of a will at QoS 2 that says "gone", or empty.
	will string
}

// mqttClient is a real client. Each reconnects by itself, until its test ends.
type mqttClient struct {
	name string
	// sender connects. Its send does not wait, and finish does until the message
	// has been through its exchange. Nothing is sent after a finish.
	sender func(t *testing.T, d device) (send func(payload string) (finish func()))
	// receiver returns once it has subscribed. It prints a line for each message.
	receiver func(t *testing.T, d device) *output.Buffer
}

var (
	tcpClients = []mqttClient{mosquittoClient("311"), mosquittoClient("5"), paho3Client("tcp"), paho5Client("tcp")}
	allClients = append([]mqttClient{paho3Client("ws"), paho5Client("ws")}, tcpClients...)
)

// line is what a receiver prints.
func line(topic string, qos byte, retain bool, payload string) string {
	return fmt.Sprintf("%s qos=%d retain=%d %s\n", topic, qos, map[bool]int{true: 1}[retain], payload)
}

func (d device) url(scheme string) *url.URL {
	if scheme == "ws" {
		return &url.URL{Scheme: scheme, Host: d.webSocket, Path: "/mqtt"}
	}
	return &url.URL{Scheme: scheme, Host: d.gate.addr()}
}

func mosquittoClient(version string) mqttClient {
	command := func(t *testing.T, program string, d device) (binary string, args []string) {
		binary, err := exec.LookPath(program)
		require.NoError(t, err, "install mosquitto-clients")
		host, port, err := net.SplitHostPort(d.gate.addr())
		require.NoError(t, err)
		args = []string{"-h", host, "-p", port, "-V", version, "-i", d.id, "-t", d.topic, "-q", fmt.Sprint(d.qos), "-k", strconv.Itoa(keepAlive)}
		if d.persistent {
			args = append(args, "-c")
		}
		if d.will != "" {
			args = append(args, "--will-topic", d.will, "--will-payload", "gone", "--will-qos", "2")
		}
		return binary, args
	}
	return mqttClient{
		name: "mosquitto" + version,
		sender: func(t *testing.T, d device) func(string) func() {
			// Only with -l does mosquitto_pub reconnect.
			binary, args := command(t, "mosquitto_pub", d)
			stdin, lines := pipe(t)
			p := startBinary(t, binary, stdin, nil, append(args, "-l")...)
			return func(payload string) func() {
				_, err := fmt.Fprintln(lines, payload)
				require.NoError(t, err)
				return func() {
					require.NoError(t, lines.Close())
					p.succeeds()
				}
			}
		},
		receiver: func(t *testing.T, d device) *output.Buffer {
			binary, args := command(t, "mosquitto_sub", d)
			p := startBinary(t, binary, nil, nil, append(args, "-F", "%t qos=%q retain=%r %p")...)
			d.gate.await(d.id, v5.SUBACK, false)
			return &p.stdout
		},
	}
}

func paho3Client(scheme string) mqttClient {
	done := func(t *testing.T, token paho3.Token) {
		t.Helper()
		require.True(t, token.WaitTimeout(patience), "no answer")
		require.NoError(t, token.Error())
	}
	connect := func(t *testing.T, d device) paho3.Client {
		options := paho3.NewClientOptions().AddBroker(d.url(scheme).String()).SetProtocolVersion(4).SetClientID(d.id).
			SetCleanSession(!d.persistent).SetKeepAlive(keepAlive * time.Second).SetConnectTimeout(patience).SetMaxReconnectInterval(time.Second)
		if d.will != "" {
			options.SetWill(d.will, "gone", 2, false)
		}
		client := paho3.NewClient(options)
		done(t, client.Connect())
		t.Cleanup(func() { client.Disconnect(uint(patience.Milliseconds())) })
		return client
	}
	return mqttClient{
		name: "paho311-" + scheme,
		sender: func(t *testing.T, d device) func(string) func() {
			client := connect(t, d)
			return func(payload string) func() {
				token := client.Publish(d.topic, d.qos, false, payload)
				return func() { done(t, token) }
			}
		},
		receiver: func(t *testing.T, d device) *output.Buffer {
			var got output.Buffer
			token := connect(t, d).Subscribe(d.topic, d.qos, func(_ paho3.Client, m paho3.Message) {
				fmt.Fprint(&got, line(m.Topic(), m.Qos(), m.Retained(), string(m.Payload())))
			})
			done(t, token)
			require.Equal(t, map[string]byte{d.topic: d.qos}, token.(*paho3.SubscribeToken).Result())
			return &got
		},
	}
}

func paho5Client(scheme string) mqttClient {
	connect := func(t *testing.T, d device, got *output.Buffer) *autopaho.ConnectionManager {
		cfg := autopaho.ClientConfig{
			ServerUrls: []*url.URL{d.url(scheme)}, KeepAlive: keepAlive, ConnectTimeout: patience,
			ReconnectBackoff: autopaho.NewConstantBackoff(100 * time.Millisecond),
			ClientConfig:     paho.ClientConfig{ClientID: d.id, PacketTimeout: patience},
		}
		cfg.OnPublishReceived = append(cfg.OnPublishReceived, func(r paho.PublishReceived) (bool, error) {
			fmt.Fprint(got, line(r.Packet.Topic, r.Packet.QoS, r.Packet.Retain, string(r.Packet.Payload)))
			return true, nil
		})
		if d.persistent {
			cfg.SessionExpiryInterval = 3600
		}
		if d.will != "" {
			cfg.WillMessage = &paho.WillMessage{Topic: d.will, Payload: []byte("gone"), QoS: 2}
		}
		client, err := autopaho.NewConnection(context.Background(), cfg)
		require.NoError(t, err)
		t.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			assert.NoError(t, client.Disconnect(ctx))
		})
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		require.NoError(t, client.AwaitConnection(ctx))
		return client
	}
	return mqttClient{
		name: "paho5-" + scheme,
		sender: func(t *testing.T, d device) func(string) func() {
			client := connect(t, d, &output.Buffer{})
			return func(payload string) func() {
				ended := make(chan error, 1)
				go func() { // until the test's context ends, at the latest
					_, err := client.Publish(t.Context(), &paho.Publish{Topic: d.topic, QoS: d.qos, Payload: []byte(payload)})
					ended <- err
				}()
				return func() { require.NoError(t, <-ended) }
			}
		},
		receiver: func(t *testing.T, d device) *output.Buffer {
			var got output.Buffer
			ack, err := connect(t, d, &got).Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: d.topic, QoS: d.qos}}})
			require.NoError(t, err)
			require.Equal(t, []byte{d.qos}, ack.Reasons)
			return &got
		},
	}
}
