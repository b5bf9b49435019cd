//go:build unix

package testenv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lanemq/lanemq/internal/redisurl"
)

// A server is taken for dead after this many milliseconds: few enough for a
// quick test, and enough for a busy machine.
const redisDownAfter = 1500

const redisGroupScript = `cat >"$DIR/redis.conf" <<END
dir "$DIR"
bind $HOST
port $PORT
requirepass $PASSWORD
%s
END
exec redis-server "$DIR/redis.conf" %s`

const redisDataConfig = `save ""
masterauth $PASSWORD
repl-diskless-sync-delay 0
`

// redisGroup is servers with one password. They tell each other their
// addresses, so they are always local processes.
type redisGroup struct {
	t        testing.TB
	password string
}

func (g *redisGroup) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatalf("testenv: %v", err)
	}
}

func (g *redisGroup) start(config, flags string) *replica {
	g.t.Helper()
	p := *redisProgram
	p.script = fmt.Sprintf(redisGroupScript, config, flags)
	addr, err := lastingAddr()
	g.must(err)
	s := &replica{server: server{endpoint: endpoint{addr: addr, password: g.password}}}
	s.instance, err = local{}.launch(&p, s.endpoint)
	g.must(err)
	g.t.Cleanup(func() {
		if err := s.halt(); err != nil {
			g.t.Errorf("testenv: stop Redis: %v", err)
		}
	})
	if err := s.awaitReady(&p); err != nil {
		g.t.Fatalf("testenv: start Redis: %v\n%s", err, s.logs())
	}
	return s
}

// try runs a command, and returns its reply as text.
func (g *redisGroup) try(s *replica, args ...any) (string, error) {
	client := redis.NewClient(&redis.Options{Addr: s.addr.String(), Password: g.password, Protocol: 2})
	defer client.Close()
	reply, err := client.Do(g.t.Context(), args...).Result()
	return fmt.Sprint(reply), err
}

func (g *redisGroup) do(s *replica, args ...any) string {
	g.t.Helper()
	reply, err := g.try(s, args...)
	g.must(err)
	return reply
}

// await repeats a command until its reply has the text.
func (g *redisGroup) await(s *replica, text string, args ...any) {
	g.t.Helper()
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(probeInterval) {
		reply, err := g.try(s, args...)
		if err == nil && strings.Contains(reply, text) {
			return
		}
		if time.Now().After(deadline) {
			g.t.Fatalf("testenv: waiting for %q from %v: %s, %v\n%s", text, args, reply, err, s.logs())
		}
	}
}

func (g *redisGroup) url(s *replica) string { return fmt.Sprintf("redis://:%s@%s", g.password, s.addr) }

// catchUp waits until the follower has every write so far.
func (g *redisGroup) catchUp(primary, follower *replica) {
	g.t.Helper()
	offset := func(s *replica) (n int64) {
		_, rest, _ := strings.Cut(g.do(s, "INFO", "replication"), "master_repl_offset:")
		_, err := fmt.Sscan(rest, &n)
		g.must(err)
		return n
	}
	for want, deadline := offset(primary), time.Now().Add(startTimeout); offset(follower) < want; time.Sleep(probeInterval) {
		if time.Now().After(deadline) {
			g.t.Fatalf("testenv: the replica does not catch up\n%s", follower.logs())
		}
	}
}

// RedisDo runs a command, such as FLUSHALL, on every primary that a URL leads to.
func RedisDo(t testing.TB, url string, command ...string) {
	t.Helper()
	config, err := redisurl.Parse(url)
	if err != nil {
		t.Fatalf("testenv: %v", err)
	}
	args := make([]any, len(command))
	for i, word := range command {
		args[i] = word
	}
	client := config.NewClient(nil)
	if cluster, ok := client.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(t.Context(), func(ctx context.Context, c *redis.Client) error {
			// A dead primary stays on the list after its replica has taken over.
			slots, err := cluster.ClusterSlots(ctx).Result() //nolint:staticcheck // ClusterShards is what lists it.
			if slices.ContainsFunc(slots, func(s redis.ClusterSlot) bool { return s.Nodes[0].Addr == c.Options().Addr }) {
				return c.Do(ctx, args...).Err()
			}
			return err
		})
	} else {
		err = client.Do(t.Context(), args...).Err()
	}
	if err := errors.Join(err, client.Close()); err != nil {
		t.Fatalf("testenv: %v: %v", command, err)
	}
}
