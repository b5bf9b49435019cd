package main

import (
	"net/http"
	"regexp"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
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
