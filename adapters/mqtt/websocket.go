package mqtt

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/coder/websocket"
)

const (
	subprotocol        = "mqtt"
	maxHTTPHeaderBytes = 16 << 10
)

type rawConnKey struct{}

func (s *Server) serveWebSocket() {
	s.http = &http.Server{
		Handler:        http.HandlerFunc(s.upgrade),
		ReadTimeout:    connectTimeout,
		WriteTimeout:   connectTimeout,
		MaxHeaderBytes: maxHTTPHeaderBytes,
		ErrorLog:       slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, raw net.Conn) context.Context {
			return context.WithValue(ctx, rawConnKey{}, raw)
		},
	}
	// Serve rides out what Accept can recover from, so it ends when the listener is closed.
	s.serving.Go(func() { _ = s.http.Serve(s.web) })
}

func (s *Server) upgrade(w http.ResponseWriter, r *http.Request) {
	if !offersMQTT(r) {
		http.Error(w, "this is MQTT over WebSocket; ask for the subprotocol mqtt", http.StatusBadRequest)
		return
	}
	// Without the check of its origin, any page in a browser could reach a server on that machine.
	ws, err := websocket.Accept(w, distrustName(r), &websocket.AcceptOptions{Subprotocols: []string{subprotocol}, OriginPatterns: s.cfg.Origins})
	if err != nil {
		return // Accept has answered
	}
	raw := r.Context().Value(rawConnKey{}).(net.Conn)
	s.admit(webSocket{websocket.NetConn(s.ctx, ws, websocket.MessageBinary), ws}, raw)
}

// distrustName guards against DNS rebinding. Accept trusts a page of the request's
// own host, and any site can point its name at loopback, where no token may be needed.
func distrustName(r *http.Request) *http.Request {
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	host := (&url.URL{Host: r.Host}).Hostname()
	if !ok || !local.IP.IsLoopback() || net.ParseIP(host) != nil || strings.EqualFold(host, "localhost") {
		return r
	}
	r = r.Clone(r.Context())
	r.Host = "a name on loopback" // which no origin can have
	return r
}

func offersMQTT(r *http.Request) bool {
	for name := range strings.SplitSeq(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), ",") {
		if strings.TrimSpace(name) == subprotocol {
			return true
		}
	}
	return false
}

// webSocket says goodbye first: the library's net.Conn would cancel the read
// in progress, which drops the connection.
type webSocket struct {
	net.Conn
	ws *websocket.Conn
}

func (w webSocket) Close() error {
	_ = w.ws.Close(websocket.StatusNormalClosure, "") // the device may be gone
	return w.Conn.Close()
}
