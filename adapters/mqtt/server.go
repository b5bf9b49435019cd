package mqtt

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/backoff"
)

// drainTimeout is how long Close may take to put the sessions away. Another
// server does the rest.
const drainTimeout = 20 * time.Second

var retries = backoff.Policy{Min: 10 * time.Millisecond, Max: time.Second}

// Server is an MQTT server. Any number may share one broker.
type Server struct {
	cfg    Config
	log    *slog.Logger
	routes routes
	count  counters
	// own and producer are for the adapter's state, and users for what a device asks for.
	own      *lanemq.Client
	producer *lanemq.Producer
	users    users
	records  records
	shares   keyedLocks
	alarms   alarms

	tcp, web net.Listener
	http     *http.Server
	life     atomic.Pointer[life] // nil between two

	// ctx outlasts the connections, so that they can put their sessions away.
	ctx        context.Context
	stop       context.CancelFunc
	stopDuties context.CancelFunc
	duties     sync.WaitGroup
	serving    sync.WaitGroup
	close      func() error

	mu     sync.Mutex
	closed bool
	conns  map[uuid.UUID]*conn
}

// Start returns once the server takes publishes, and ctx bounds only that wait.
func Start(ctx context.Context, cfg Config) (_ *Server, err error) {
	if cfg, err = cfg.checked(); err != nil {
		return nil, err
	}
	producer, err := cfg.Client.NewProducer(lanemq.ProducerConfig{})
	if err != nil {
		return nil, err
	}
	s := &Server{
		cfg: cfg, log: cfg.Logger, routes: cfg.Routes, own: cfg.Client, producer: producer,
		users:   users{own: cfg.Client, all: map[credentials]*user{}},
		records: records{cfg.Client.Records(StateTopic)}, conns: map[uuid.UUID]*conn{},
	}
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	var duties context.Context
	duties, s.stopDuties = context.WithCancel(s.ctx)
	s.close = sync.OnceValue(s.drain)
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("mqtt: %w", err), s.Close())
	}
	s.duties.Go(func() { s.keepLease(duties) })
	s.duties.Go(func() { s.watchServers(duties) })
	s.duties.Go(func() { s.pruneShares(duties) })
	s.duties.Go(func() { s.pruneUsers(duties) })
	s.duties.Go(func() { s.watchConnections(duties) })
	s.duties.Go(func() { s.watchSessions(duties) })
	if s.tcp != nil {
		s.serving.Go(s.acceptTCP)
	}
	if s.web != nil {
		s.serveWebSocket()
	}
	return s, nil
}

func (s *Server) open(ctx context.Context) (err error) {
	if s.tcp, err = s.listen(ctx, s.cfg.Listen); err != nil {
		return fmt.Errorf("Config.Listen: %w", err)
	}
	if s.web, err = s.listen(ctx, s.cfg.WebSocket); err != nil {
		return fmt.Errorf("Config.WebSocket: %w", err)
	}
	for _, topic := range []string{DefaultTopic, StateTopic} {
		if err := s.makeTopic(ctx, topic); err != nil {
			return fmt.Errorf("making the topic %s: %w", topic, err)
		}
	}
	return s.beginLife(ctx)
}

func (s *Server) listen(ctx context.Context, addr string) (net.Listener, error) {
	if addr == "" {
		return nil, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if err := s.checkExposure(ctx, listener.Addr()); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	if s.cfg.TLS != nil {
		listener = tls.NewListener(listener, s.cfg.TLS)
	}
	return listener, nil
}

func (s *Server) checkExposure(ctx context.Context, addr net.Addr) error {
	if s.cfg.CheckExposure != nil {
		return s.cfg.CheckExposure(ctx, addr)
	}
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsLoopback() {
		return nil
	}
	self, err := s.cfg.Client.Admin().Identity(ctx)
	if err == nil && self.Name == "" {
		err = fmt.Errorf("%s is not on loopback, and the broker does not authenticate; Config.CheckExposure can allow that", addr)
	}
	return err
}

// makeTopic leaves an operator's settings as they are.
func (s *Server) makeTopic(ctx context.Context, topic string) error {
	admin := s.own.Admin()
	settings := lanemq.Settings{Transient: new(true)}
	if topic == StateTopic {
		// Whatever the domain's are: sessions are promised, and wills must not expire.
		settings.Consistency, settings.Mode, settings.TTL = lanemq.Strong, lanemq.FanOut, lanemq.NoLimit
	}
	if err := admin.CreateTopic(ctx, topic, lanemq.TopicConfig{Settings: settings}); !errors.Is(err, lanemq.ErrExists) {
		return err
	}
	info, err := admin.TopicInfo(ctx, topic)
	if err != nil || info.Settings.Transient != nil {
		return err
	}
	info.Settings.Transient = settings.Transient
	return admin.ConfigureTopic(ctx, topic, info.Settings)
}

// Addr returns the bound HOST:PORT for TCP, or "".
func (s *Server) Addr() string { return addrOf(s.tcp) }

// WebSocketAddr returns the bound HOST:PORT for WebSocket, or "".
func (s *Server) WebSocketAddr() string { return addrOf(s.web) }

func addrOf(l net.Listener) string {
	if l == nil {
		return ""
	}
	return l.Addr().String()
}

func (s *Server) acceptTCP() {
	for failures := 0; ; {
		socket, err := s.tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			if failures++; failures == 1 {
				s.log.Warn("cannot accept an MQTT connection", "error", err)
			}
			retries.Wait(s.ctx, failures)
			continue
		}
		failures = 0
		s.admit(socket, socket)
	}
}

// admit serves a connection. Closing raw, which is beneath socket, never waits.
func (s *Server) admit(socket, raw net.Conn) {
	if secure, ok := raw.(*tls.Conn); ok {
		raw = secure.NetConn()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	life, full := s.life.Load(), len(s.conns) >= s.cfg.MaxConnections
	if full {
		s.count.turnedAway.Add(1)
	}
	if s.closed || life == nil || full {
		_ = raw.Close() // first, so that no goodbye is waited for
		_ = socket.Close()
		return
	}
	c := newConn(s, life, socket, raw)
	s.conns[c.id] = c
	s.serving.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c.id)
	})
}

// conn is nil unless this server has the connection.
func (s *Server) conn(id uuid.UUID) *conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conns[id]
}

// Close ends every connection, which publishes its will, and leaves the sessions
// for other servers. Call it while the broker still answers.
func (s *Server) Close() error { return s.close() }

func (s *Server) drain() error {
	defer time.AfterFunc(drainTimeout, s.stop).Stop()
	defer s.stop()
	s.mu.Lock()
	s.closed = true
	for _, c := range s.conns {
		c.end(errShuttingDown)
	}
	s.mu.Unlock()
	for _, l := range []net.Listener{s.tcp, s.web} {
		if l != nil {
			_ = l.Close() // it has nothing to lose
		}
	}
	if s.http != nil {
		_ = s.http.Close() // nor have requests that were never upgraded
	}
	s.serving.Wait()
	s.stopDuties()
	s.duties.Wait()
	s.alarms.close()
	var err error
	if life := s.life.Swap(nil); life != nil {
		err = s.retire(life)
	}
	return errors.Join(err, s.users.closeUnused(0), s.producer.Close())
}
