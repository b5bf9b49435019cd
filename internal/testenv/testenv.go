//go:build unix

// Package testenv gives tests real PostgreSQL and Redis servers on loopback.
//
// The servers run in containers where a Docker engine answers, and as local
// processes elsewhere. LANEMQ_TEST_SERVERS=docker or =local forces one way.
// A package that asks for a server must call [Main] from its TestMain.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

const serversVar = "LANEMQ_TEST_SERVERS"

// environment is a way of starting servers, and the servers that tests share.
type environment struct {
	launcher func() (launcher, error)

	mu          sync.Mutex // guards the fields below
	postgres    *server    // started on first use
	postgresErr error      // kept, so that a failed start is paid for once
}

// shared is the environment of this test process. Main sets it.
var shared *environment

// Main runs the tests, stops the servers that they started, fails if a
// goroutine that opts do not excuse is left, and exits. Call it from TestMain.
func Main(m *testing.M, opts ...goleak.Option) {
	shared = newEnvironment(os.Getenv(serversVar))
	code := m.Run()
	err := shared.close()
	if code == 0 { // A failed test leaves goroutines that would only bury its message.
		err = errors.Join(err, goleak.Find(opts...))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		code = 1
	}
	os.Exit(code)
}

// Postgres returns the URL of an empty database that is dropped when the test
// ends. The tests of one process share the server, which has fsync and
// synchronous_commit on.
func Postgres(t testing.TB) string {
	t.Helper()
	return sharedEnvironment(t).newDatabase(t)
}

// Redis returns the URL of an empty Redis server that belongs to this test
// alone and is stopped when the test ends.
func Redis(t testing.TB) string {
	t.Helper()
	return sharedEnvironment(t).newRedis(t)
}

// NeedContainers skips the test, and says why, when no Docker engine answers.
// With LANEMQ_TEST_SERVERS=docker it fails the test instead.
func NeedContainers(t testing.TB) {
	t.Helper()
	_, err := findEngine()
	switch {
	case err == nil:
	case os.Getenv(serversVar) == "docker":
		t.Fatalf("testenv: %s=docker, but %v", serversVar, err)
	default:
		t.Skipf("testenv: this test needs containers, and %v", err)
	}
}

func sharedEnvironment(t testing.TB) *environment {
	t.Helper()
	if shared == nil {
		t.Fatal("testenv: call testenv.Main from TestMain, or nothing stops the servers")
	}
	return shared
}

func newEnvironment(way string) *environment {
	return &environment{launcher: sync.OnceValues(func() (launcher, error) {
		return chooseLauncher(way, findEngine)
	})}
}

func chooseLauncher(way string, find func() (*engine, error)) (launcher, error) {
	switch way {
	case "local":
		return local{}, nil
	case "docker", "":
		e, err := find()
		if err == nil {
			return e, nil
		}
		if way == "docker" {
			return nil, fmt.Errorf("%s=docker, but %w", serversVar, err)
		}
		return local{}, nil
	default:
		return nil, fmt.Errorf("%s is %q: want docker, local or nothing", serversVar, way)
	}
}

func (e *environment) start(p *program) (*server, error) {
	l, err := e.launcher()
	if err != nil {
		return nil, err
	}
	return startServer(l, p)
}

func (e *environment) close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.postgres == nil {
		return nil
	}
	return e.postgres.stop()
}
