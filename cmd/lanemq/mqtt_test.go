package main

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"regexp"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/certs/certtest"
)

func TestAProxyServesMQTTAndDrainsItFirst(t *testing.T) {
	node := brokertest.Start(t, broker.Config{})
	t.Setenv("LANEMQ_MQTT_ROUTE", "orders/#=orders scans/+=scans")
	s := startServer(t, "--proxy", node.Addr(), "--mqtt", "127.0.0.1:0", "--mqtt-ws", "127.0.0.1:0")
	s.awaitReadyz(t, http.StatusOK)
	bound := regexp.MustCompile(` mqtt=(\S+) mqtt-ws=(\S+)`).FindStringSubmatch(s.stderr.String())
	require.NotNil(t, bound, s.stderr.String())
	await := func(token paho.Token) {
		receive(t, token.Done())
		require.NoError(t, token.Error())
	}
	for _, url := range []string{"tcp://" + bound[1], "ws://" + bound[2]} {
		device := paho.NewClient(paho.NewClientOptions().AddBroker(url).SetAutoReconnect(false).SetWill("scans/gone", "will", 1, false))
		await(device.Connect())
		await(device.Publish("orders/1", 1, false, "order"))
	}
	s.interrupt()
	s.succeeds(t)
	for topic, want := range map[string]string{"orders": "order\norder\n", "scans": "will\nwill\n"} {
		require.Equal(t, want, execute(t, "", "consume", topic, "--group", "g", "--count", "2", "--addr", node.Addr()).succeeds(t))
	}
}

func TestMQTTTakesTheNodesTLSAndTokens(t *testing.T) {
	const root = "the-root-token-of-this-test"
	files, strangers := certtest.New(t), certtest.New(t)
	certified, plain, foreign := certtest.Client(t, files), certtest.Client(t, files), certtest.Client(t, files)
	plain.Certificates = nil
	// A client would otherwise keep back a certificate whose authority is not asked for.
	foreign.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &certtest.Client(t, strangers).Certificates[0], nil
	}
	for _, mutual := range []bool{false, true} {
		s := startServer(t, "--data", t.TempDir(), "--mqtt", "127.0.0.1:0", "--mqtt-ws", "127.0.0.1:0", "--root-token", root,
			"--tls-cert", files.Cert, "--tls-key", files.Key, "--tls-ca", files.CA, fmt.Sprint("--tls-mutual=", mutual))
		bound := regexp.MustCompile(` mqtt=(\S+) mqtt-ws=(\S+)`).FindStringSubmatch(s.stderr.String())
		require.NotNil(t, bound, s.stderr.String())
		client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{s.addr}, Token: root, TLS: certified})
		token, err := client.Admin().CreateUser(t.Context(), lanemq.User{
			Name: "scanner", Grants: []lanemq.Grant{{Domain: "default", Topics: "mqtt", Keys: "scans/#", Publish: true}},
		})
		require.NoError(t, err)
		publish := func(url string, secure *tls.Config, password string) error {
			device := paho.NewClient(paho.NewClientOptions().AddBroker(url).SetProtocolVersion(4).SetAutoReconnect(false).
				SetTLSConfig(secure).SetUsername("scanner").SetPassword(password))
			done := device.Connect()
			if receive(t, done.Done()); done.Error() == nil {
				defer device.Disconnect(1000)
				done = device.Publish("scans/1", 1, false, "parcel")
				receive(t, done.Done())
			}
			return done.Error()
		}
		for url, unencrypted := range map[string]string{"ssl://" + bound[1]: "tcp://" + bound[1], "wss://" + bound[2]: "ws://" + bound[2]} {
			require.NoError(t, publish(url, certified, token), url)
			require.ErrorIs(t, publish(url, certified, token+"x"), packets.ErrorRefusedBadUsernameOrPassword, url)
			require.ErrorIs(t, publish(url, certified, ""), packets.ErrorRefusedNotAuthorised, "a certificate is no token")
			require.Error(t, publish(unencrypted, nil, token), unencrypted)
			for _, secure := range []*tls.Config{plain, foreign} {
				err := publish(url, secure, token)
				require.Equal(t, mutual, err != nil, "%s: %v", url, err)
			}
		}
		require.NoError(t, client.Close())
		s.interrupt()
		s.succeeds(t)
		require.NotRegexp(t, root+"|"+token, s.stderr.String())
	}
}

func TestMistakesInMQTTFlags(t *testing.T) {
	t.Setenv("LANEMQ_DATA", t.TempDir())
	t.Setenv("LANEMQ_LISTEN", "127.0.0.1:0")
	t.Setenv("LANEMQ_HTTP", "127.0.0.1:0")
	execute(t, "", "serve", "--mqtt-route", "a=b").fails(t, "--mqtt-route needs --mqtt")
	for route, want := range map[string]string{"a": "FILTER=TOPIC", "#/a=b": "no MQTT topic filter", "a=b/c": "the topic", "a=mqtt.state": "sessions"} {
		execute(t, "", "serve", "--mqtt", "127.0.0.1:0", "--mqtt-route", route).fails(t, want)
	}
	taken := execute(t, "", "serve", "--mqtt-ws", brokertest.Start(t, broker.Config{}).Addr())
	eventually(t, func() bool {
		return regexp.MustCompile(`lanemq: --mqtt-ws: .*in use`).MatchString(taken.stderr.String())
	})
}
