package mqtt

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	// DefaultTopic has the messages that no route selects.
	DefaultTopic = "mqtt"
	// StateTopic has the sessions, and the servers' notices to each other.
	StateTopic = "mqtt.state"

	minLease = 100 * time.Millisecond
	// maxPacketBytes has room for the largest message.
	maxPacketBytes = lanemq.MaxPayloadBytes + 2*lanemq.MaxMetadataBytes
)

// Config configures a [Server]. Client is required, and so is Listen or WebSocket.
type Config struct {
	// Client reaches the broker. If that authenticates, it needs every right, for the
	// server's own state; devices act by their own tokens, over its connections. The
	// caller closes it, after the server.
	Client *lanemq.Client
	// Listen is the HOST:PORT for MQTT over TCP, and WebSocket that for MQTT over
	// WebSocket, on any path. Default: none.
	Listen, WebSocket string
	// TLS secures both listeners. Default: none.
	TLS *tls.Config
	// CheckExposure may refuse an address that has been bound, before it is served.
	// Default: one beyond loopback is refused unless the broker authenticates.
	CheckExposure func(context.Context, net.Addr) error
	// Origins are the hosts, or patterns like *.example.com, whose pages may open a
	// WebSocket. Devices send no origin. Default: the server's own host and port,
	// which on loopback must be an address or localhost.
	Origins []string
	// Routes picks a message's LaneMQ topic: that of the first that matches, or
	// else [DefaultTopic]. All of a broker's servers must have the same.
	Routes []Route
	// BacklogMessages and BacklogBytes are how much one subscription may leave
	// unacknowledged in a partition. Past either, its session is ended.
	// Defaults: 100,000 and 64 MiB.
	BacklogMessages, BacklogBytes int64
	// MaxConnections is how many may be open. Further ones are closed. Default: 100,000.
	MaxConnections int
	// Awake is how many idle subscriptions keep their consumers. The others sleep,
	// which saves memory and adds a write to the wait for their next message. As many
	// at QoS 0 are broadcasts, and further ones of sessions that end with their
	// connections are groups, so that they can sleep. Default: 1,000. [lanemq.NoLimit] is for all.
	Awake int
	// Lease is how long a server may be silent before another publishes its
	// devices' wills. A takeover waits for half as long. All of a broker's servers
	// must have the same. Default: 6 s. At least 100 ms.
	Lease time.Duration
	// Logger hears of failures, and at the debug level why each connection ended. Default: none.
	Logger *slog.Logger
}

// Route sends the messages whose MQTT topic matches Filter to the LaneMQ topic Topic.
type Route struct {
	Filter, Topic string
}

// ParseRoute reads FILTER=TOPIC.
func ParseRoute(text string) (Route, error) {
	at := strings.LastIndexByte(text, '=')
	if at < 0 {
		return Route{}, fmt.Errorf("the route %q is not FILTER=TOPIC", text)
	}
	route := Route{Filter: text[:at], Topic: text[at+1:]}
	return route, route.check()
}

func (r Route) check() error {
	if !validFilter(r.Filter) || strings.HasPrefix(r.Filter, sharePrefix) {
		return fmt.Errorf("%q is no MQTT topic filter, or is a shared one", r.Filter)
	}
	if r.shortTopic() == StateTopic {
		return fmt.Errorf("the topic %s is for the sessions", StateTopic)
	}
	return (&lanemq.Message{Topic: r.Topic}).Validate()
}

// shortTopic is the spelling that deliveries have.
func (r Route) shortTopic() string { return strings.TrimPrefix(r.Topic, "lane://default/") }

func (cfg Config) checked() (Config, error) {
	cfg.BacklogMessages = cmp.Or(cfg.BacklogMessages, 100_000)
	cfg.BacklogBytes = cmp.Or(cfg.BacklogBytes, 64<<20)
	cfg.MaxConnections = cmp.Or(cfg.MaxConnections, 100_000)
	cfg.Awake = cmp.Or(cfg.Awake, 1000)
	cfg.Lease = cmp.Or(cfg.Lease, 6*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	switch {
	case cfg.Client == nil:
		return cfg, errors.New("mqtt: Config.Client is nil")
	case cfg.Listen == "" && cfg.WebSocket == "":
		return cfg, errors.New("mqtt: Config.Listen and Config.WebSocket are both empty")
	case cfg.BacklogMessages < 0 || cfg.BacklogBytes < 0 || cfg.MaxConnections < 0:
		return cfg, errors.New("mqtt: Config.BacklogMessages, BacklogBytes or MaxConnections is negative")
	case cfg.Lease < minLease:
		return cfg, fmt.Errorf("mqtt: Config.Lease is %v; it must be at least %v", cfg.Lease, minLease)
	}
	cfg.Routes = slices.Clone(cfg.Routes)
	for i, route := range cfg.Routes {
		if err := route.check(); err != nil {
			return cfg, fmt.Errorf("mqtt: Config.Routes: %w", err)
		}
		cfg.Routes[i].Topic = route.shortTopic()
	}
	return cfg, nil
}
