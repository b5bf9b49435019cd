//go:build unix

package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
)

const (
	startTimeout   = 2 * time.Minute // generous: initdb on a busy two-core machine
	requestTimeout = time.Minute     // one call to a server or to the engine
	probeTimeout   = 5 * time.Second
	probeInterval  = 25 * time.Millisecond
	startAttempts  = 3
)

// errExited marks a start that is worth another attempt, because another
// process may have taken the port between our choosing it and the server's bind.
var errExited = errors.New("the server did not come up")

// program describes a kind of server, the same for containers and local processes.
type program struct {
	name          string
	image         string // the official one
	debianPackage string
	// script is run by sh as an unprivileged user. It keeps its data in $DIR,
	// listens on $HOST:$PORT, demands $PASSWORD, and ends in exec.
	script string
	// stopSignal makes the server exit at once and take its children along.
	stopSignal string
	ping       func(context.Context, *server) error
}

// endpoint is how a server is reached. It is chosen before the launch, since a
// port that the engine picks changes when its container restarts.
type endpoint struct {
	addr netip.AddrPort
	// password is random, so a test cannot mistake another's server for its own.
	password string
}

// launcher is a way to run a program. The server need not be ready on return.
type launcher interface {
	launch(p *program, at endpoint) (instance, error)
}

// instance is a launched container or local process.
type instance interface {
	// check returns an error once the server has exited.
	check(ctx context.Context) error
	logs() string
	// stop ends the server and deletes its data.
	stop() error
}

// server is an instance that has answered at its endpoint.
type server struct {
	instance
	endpoint
}

func startServer(l launcher, p *program) (s *server, err error) {
	for range startAttempts {
		if s, err = startOnce(l, p); !errors.Is(err, errExited) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", p.name, err)
	}
	return s, nil
}

func startOnce(l launcher, p *program) (*server, error) {
	addr, err := freeAddr()
	if err != nil {
		return nil, err
	}
	s := &server{endpoint: endpoint{addr: addr, password: rand.Text()}}
	if s.instance, err = l.launch(p, s.endpoint); err != nil {
		return nil, err
	}
	if err := s.awaitReady(p); err != nil {
		err = fmt.Errorf("%w\n%s", err, s.logs())
		return nil, errors.Join(err, s.stop())
	}
	return s, nil
}

func (s *server) awaitReady(p *program) error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for {
		probe, cancelProbe := context.WithTimeout(ctx, probeTimeout)
		pingErr := p.ping(probe, s)
		cancelProbe()
		if pingErr == nil {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("no answer within %v: %w", startTimeout, pingErr)
		}
		if err := s.check(ctx); err != nil {
			return err
		}
		time.Sleep(probeInterval)
	}
}

func freeAddr() (netip.AddrPort, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return netip.AddrPort{}, err
	}
	defer l.Close()
	return netip.ParseAddrPort(l.Addr().String())
}
