//go:build unix

package testenv

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"testing"
)

var redisProgram = &program{
	name:          "Redis",
	image:         "redis:7",
	debianPackage: "redis-server",
	script:        `exec redis-server --dir "$DIR" --bind "$HOST" --port "$PORT" --requirepass "$PASSWORD" --save ''`,
	stopSignal:    "TERM",
	ping:          pingRedis,
}

func (e *environment) newRedis(t testing.TB) string {
	t.Helper()
	s, err := e.start(redisProgram)
	if err != nil {
		t.Fatalf("testenv: %v", err)
	}
	t.Cleanup(func() {
		if err := s.stop(); err != nil {
			t.Errorf("testenv: stop Redis: %v", err)
		}
	})
	return fmt.Sprintf("redis://:%s@%s/0", s.password, s.addr)
}

// pingRedis speaks the protocol itself, because go-redis retries and logs
// every refused connection.
func pingRedis(ctx context.Context, s *server) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.addr.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := fmt.Fprintf(conn, "AUTH %s\r\n", s.password); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && reply != "+OK\r\n" {
		return fmt.Errorf("AUTH was answered with %q", reply)
	}
	return err
}
