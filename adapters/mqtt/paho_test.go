package mqtt_test

import (
	"net"
	"net/http"
	"strconv"
	"testing"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/adapters/mqtt"
)

func await(t *testing.T, token paho3.Token) {
	t.Helper()
	receive(t, token.Done())
	require.NoError(t, token.Error())
}

func TestBothPahoClientsOverBothTransports(t *testing.T) {
	for _, oldOnWebSocket := range []bool{false, true} {
		t.Run("3.1.1 on WebSocket: "+strconv.FormatBool(oldOnWebSocket), func(t *testing.T) {
			s := newSite(t)
			tcp, web := s.serve(mqtt.Config{}), s.serve(mqtt.Config{WebSocket: "127.0.0.1:0"})
			url, socket := "ws://"+web.WebSocketAddr()+"/mqtt", net.Conn(s.dial(tcp))
			if !oldOnWebSocket {
				ws, _, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{Subprotocols: []string{"mqtt"}}) //nolint:bodyclose // Dial has
				require.NoError(t, err)
				url, socket = "tcp://"+tcp.Addr(), websocket.NetConn(t.Context(), ws, websocket.MessageBinary)
			}

			old := paho3.NewClient(paho3.NewClientOptions().AddBroker(url).SetClientID("old").SetCleanSession(false).SetAutoReconnect(false))
			await(t, old.Connect())
			defer old.Disconnect(uint(patience.Milliseconds()))
			toOld, toNew := make(chan paho3.Message, 3), make(chan *paho.Publish, 3)
			await(t, old.Subscribe("old/#", 2, func(_ paho3.Client, m paho3.Message) { toOld <- m }))

			current := paho.NewClient(paho.ClientConfig{Conn: socket, PacketTimeout: patience, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
				func(r paho.PublishReceived) (bool, error) { toNew <- r.Packet; return true, nil },
			}})
			_, err := current.Connect(t.Context(), &paho.Connect{ClientID: "new", CleanStart: true})
			require.NoError(t, err)
			defer func() { _ = current.Disconnect(&paho.Disconnect{}) }()
			_, err = current.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "new/+", QoS: 2}}})
			require.NoError(t, err)

			payload := make([]byte, 300_000) // many frames
			for qos := range byte(3) {
				payload[len(payload)-1] = qos
				await(t, old.Publish("new/1", qos, false, payload))
				p := receive(t, toNew)
				require.Equal(t, qos, p.QoS)
				require.Equal(t, payload, p.Payload)

				_, err = current.Publish(t.Context(), &paho.Publish{Topic: "old/1", QoS: qos, Payload: payload})
				require.NoError(t, err)
				m := receive(t, toOld)
				require.Equal(t, qos, m.Qos())
				require.Equal(t, payload, m.Payload())
			}
			await(t, old.Unsubscribe("old/#"))
		})
	}
}

func TestWebSocketRules(t *testing.T) {
	s := newSite(t)
	server := s.serve(mqtt.Config{WebSocket: "127.0.0.1:0", Origins: []string{"*.shop.example"}})
	dial := func(origin string, subprotocols ...string) (*websocket.Conn, int) {
		options := &websocket.DialOptions{Subprotocols: subprotocols, HTTPHeader: http.Header{"Origin": {origin}}}
		ws, response, _ := websocket.Dial(t.Context(), "ws://"+server.WebSocketAddr(), options) //nolint:bodyclose // Dial has
		require.NotNil(t, response)
		return ws, response.StatusCode
	}
	_, status := dial("https://app.shop.example", "chat")
	require.Equal(t, http.StatusBadRequest, status)
	_, status = dial("https://other.example", "mqtt")
	require.Equal(t, http.StatusForbidden, status)

	// A page whose own name leads here is of the same origin.
	for host, want := range map[string]int{
		"rebound.example:80": http.StatusForbidden, "app.shop.example": http.StatusSwitchingProtocols,
		"localhost:80": http.StatusSwitchingProtocols, "[::1]:80": http.StatusSwitchingProtocols,
	} {
		options := &websocket.DialOptions{Subprotocols: []string{"mqtt"}, Host: host, HTTPHeader: http.Header{"Origin": {"http://" + host}}}
		ws, response, err := websocket.Dial(t.Context(), "ws://"+server.WebSocketAddr(), options) //nolint:bodyclose // Dial has
		require.NotNil(t, response, err)
		if require.Equal(t, want, response.StatusCode, host); err == nil {
			require.NoError(t, ws.CloseNow())
		}
	}

	ws, _ := dial("https://app.shop.example", "chat", "mqtt")
	d := &device{t: t, Conn: websocket.NetConn(t.Context(), ws, websocket.MessageBinary)}
	d.write(connect311[:3])
	d.write(connect311[3:] + "\xc0\x00")
	d.read(connack311 + "\xd0\x00")
	require.NoError(t, ws.Write(t.Context(), websocket.MessageText, []byte("text")))
	_, _, err := ws.Read(t.Context())
	require.Equal(t, websocket.StatusUnsupportedData, websocket.CloseStatus(err))
}
