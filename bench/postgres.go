package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// postgresScript runs a server with default settings in the current folder until
// its input closes, so it cannot outlive its parent. It listens only on a socket
// in the private folder $0, and so needs no password. Its stop is a crash.
const postgresScript = `set -e
trap '' INT PIPE
for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
[ -d data ] || initdb -D data -U postgres -A trust -E UTF8 --no-locale >&2
trap 'pg_ctl -D data -m immediate stop >&2' EXIT
pg_ctl -D data -l log -o "-h '' -k '$0' -p 5432" start >&2 </dev/null || { cat log >&2; exit 1; }
echo ready
read -r _ || true`

// postgresServer is a server of the benchmark's own.
type postgresServer struct {
	dir string
	// sockets is apart from dir, which may be too deep for a socket's path.
	sockets string
	cmd     *exec.Cmd // nil while it is down
	input   io.Closer
	output  strings.Builder
}

func newPostgresServer(ctx context.Context, parent string) (*postgresServer, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	s := &postgresServer{}
	if s.dir, err = os.MkdirTemp(parent, "lanemq-bench-"); err != nil {
		return nil, err
	}
	if s.sockets, err = os.MkdirTemp("", "lanemq-bench-"); err != nil {
		return nil, errors.Join(err, s.remove())
	}
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("starting PostgreSQL (install it, or pass -postgres): %w", err), s.remove())
	}
	return s, nil
}

func (s *postgresServer) url() string {
	return "postgres:///postgres?" + url.Values{"host": {s.sockets}, "port": {"5432"}, "user": {"postgres"}}.Encode()
}

// start returns once the server takes connections. pg_ctl bounds the wait.
func (s *postgresServer) start(ctx context.Context) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	cmd := exec.Command("/bin/sh", "-c", postgresScript, s.sockets)
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}, &s.output
	if err := dropRoot(cmd, s.dir, s.sockets); err != nil {
		return err
	}
	if s.input, err = cmd.StdinPipe(); err != nil {
		return err
	}
	ready, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("in %s: %w", s.dir, err)
	}
	s.cmd = cmd
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		return errors.Join(err, s.crash())
	}
	return nil
}

// crash ends the server without a checkpoint, and keeps its data.
func (s *postgresServer) crash() error {
	if s.cmd == nil {
		return nil
	}
	err := errors.Join(s.input.Close(), s.cmd.Wait())
	if s.cmd = nil; err != nil {
		return fmt.Errorf("PostgreSQL: %w\n%s", err, s.output.String())
	}
	return nil
}

func (s *postgresServer) remove() error {
	return errors.Join(s.crash(), os.RemoveAll(s.dir), os.RemoveAll(s.sockets))
}
