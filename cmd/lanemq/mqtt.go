package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/broker"
)

var mqttFlagNames = strings.NewReplacer("mqtt: Config.Listen", "--mqtt", "mqtt: Config.WebSocket", "--mqtt-ws")

// mqttFlags are those of serve that are for MQTT.
type mqttFlags struct {
	cfg     mqtt.Config
	routes  mqttRoutes
	backlog int
}

func (f *mqttFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.cfg.Listen, "mqtt", "", "the `HOST:PORT` for MQTT over TCP (default: none)")
	flags.StringVar(&f.cfg.WebSocket, "mqtt-ws", "", "the `HOST:PORT` for MQTT over WebSocket (default: none)")
	flags.StringSliceVar(&f.cfg.Origins, "mqtt-origin", nil, "the `HOSTS` whose pages may open that WebSocket, with commas between them")
	flags.Var(&f.routes, "mqtt-route", "`FILTER=TOPIC` stores what matches an MQTT filter in a topic other than mqtt; repeat it for more")
	flags.Var(newAmount(&f.backlog, 100_000), "mqtt-backlog", "unacknowledged messages of one MQTT subscription past which its session is ended")
	flags.Var(newSize(&f.cfg.BacklogBytes, 64<<20), "mqtt-backlog-bytes", "the same limit in bytes")
}

func (f *mqttFlags) wanted() bool { return f.cfg.Listen != "" || f.cfg.WebSocket != "" }

// check refuses a flag that would have no effect.
func (f *mqttFlags) check(flags *pflag.FlagSet) error {
	for _, name := range []string{"mqtt-route", "mqtt-backlog", "mqtt-backlog-bytes"} {
		if flags.Changed(name) && !f.wanted() {
			return errors.New("--" + name + " needs --mqtt or --mqtt-ws")
		}
	}
	if flags.Changed("mqtt-origin") && f.cfg.WebSocket == "" {
		return errors.New("--mqtt-origin needs --mqtt-ws")
	}
	return nil
}

// mqttRoutes is the repeatable --mqtt-route.
type mqttRoutes []mqtt.Route

func (r *mqttRoutes) Type() string   { return "route" }
func (r *mqttRoutes) String() string { return "" }

func (r *mqttRoutes) Set(text string) error {
	route, err := mqtt.ParseRoute(text)
	*r = append(*r, route)
	return err
}

// setAll takes routes with white space between them.
func (r *mqttRoutes) setAll(text string) (err error) {
	for field := range strings.FieldsSeq(text) {
		err = errors.Join(err, r.Set(field))
	}
	return err
}

// mqttServer is a node's MQTT adapter. Its zero value is none.
type mqttServer struct {
	client *lanemq.Client
	server *mqtt.Server
}

// start serves MQTT from the node, if that is wanted. It waits for as
// long as the node cannot reach its cluster.
func (f *mqttFlags) start(ctx context.Context, node *broker.Node, rootToken string, log *slog.Logger) (m mqttServer, err error) {
	if !f.wanted() {
		return m, nil
	}
	if m.client, err = node.NewClient(lanemq.Config{Token: rootToken}); err != nil {
		return m, err
	}
	cfg := f.cfg
	cfg.BacklogMessages = int64(f.backlog)
	cfg.Client, cfg.Routes, cfg.Logger = m.client, f.routes, log
	cfg.TLS, cfg.CheckExposure = node.TLS(), node.CheckExposure
	for {
		if m.server, err = mqtt.Start(ctx, cfg); err == nil {
			return m, nil
		}
		if errors.Is(err, lanemq.ErrUnauthenticated) || errors.Is(err, lanemq.ErrDenied) {
			err = fmt.Errorf("MQTT keeps its sessions in the broker, so it needs that broker's --root-token: %w", err)
		}
		if !errors.Is(err, lanemq.ErrUnavailable) || ctx.Err() != nil {
			return mqttServer{}, errors.Join(errors.New(accessFlagNames.Replace(mqttFlagNames.Replace(err.Error()))), m.client.Close())
		}
		log.Warn("MQTT waits for the broker", "error", err)
	}
}

// addrs is for the line that says that the node is ready. An empty group is not logged.
func (m mqttServer) addrs() slog.Attr {
	var attrs []slog.Attr
	if m.server != nil && m.server.Addr() != "" {
		attrs = append(attrs, slog.String("mqtt", m.server.Addr()))
	}
	if m.server != nil && m.server.WebSocketAddr() != "" {
		attrs = append(attrs, slog.String("mqtt-ws", m.server.WebSocketAddr()))
	}
	return slog.GroupAttrs("", attrs...)
}

// close needs the node, to put the sessions away.
func (m mqttServer) close() error {
	if m.server == nil {
		return nil
	}
	return errors.Join(m.server.Close(), m.client.Close())
}
