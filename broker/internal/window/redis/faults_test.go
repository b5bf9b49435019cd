package redis

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/broker/internal/window/windowtest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

func behindProxy(t *testing.T, direct string) (*Store, *proxy.Proxy) {
	u, err := url.Parse(direct)
	require.NoError(t, err)
	network := proxy.Start(t, u.Host)
	u.Host = network.Addr()
	return open(t, u.String()), network
}

// awaitMark waits until the store answers with the mark.
func awaitMark(t *testing.T, s *Store, p window.Partition, want window.Mark) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		mark, _, err := s.Lookup(t.Context(), p, nil)
		assert.NoError(c, err)
		assert.Equal(c, want, mark)
	}, patience, poll)
}

func refused(t *testing.T, err error, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	assert.NotErrorIs(t, err, window.ErrUnreachable)
}

func TestAnAdditionWhoseReplyIsLostIsMadeOnce(t *testing.T) {
	t.Parallel()
	url := testenv.Redis(t)
	direct := open(t, url)
	s, network := behindProxy(t, url)
	windowtest.Add(t, s, partition, first)

	network.DropReplies()
	var mark window.Mark
	var g errgroup.Group
	g.Go(func() (err error) {
		mark, err = s.Add(t.Context(), partition, second)
		return err
	})
	awaitMark(t, direct, partition, second.To)
	stored := direct.client.HGetAll(t.Context(), key(partition)).Val()
	network.Restore()

	require.NoError(t, g.Wait(), "go-redis sends it again")
	assert.Equal(t, second.To, mark)
	assert.Equal(t, stored, direct.client.HGetAll(t.Context(), key(partition)).Val())
	windowtest.Expect(t, s, partition, ids, second.To, entries)
}

func TestACallToASilentServerEndsWithItsContext(t *testing.T) {
	t.Parallel()
	s, network := behindProxy(t, testenv.Redis(t))
	network.Refuse()
	require.ErrorIs(t, s.Check(t.Context()), window.ErrUnreachable)
	network.Restore()
	windowtest.Add(t, s, partition, first)

	network.Freeze()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	_, _, err := s.Lookup(ctx, partition, ids)
	require.ErrorIs(t, err, context.Canceled)
	ctx, cancel = context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, _, err = s.Lookup(ctx, partition, ids)
	require.ErrorIs(t, err, window.ErrUnreachable)

	network.Restore()
	awaitMark(t, s, partition, first.To)
}

func TestAnEvictingServerIsRefused(t *testing.T) {
	t.Parallel()
	url := testenv.Redis(t)
	running := open(t, url)
	require.NoError(t, running.Check(t.Context()))
	testenv.RedisDo(t, url, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	refused(t, running.Check(t.Context()), "noeviction (it is allkeys-lru)")

	// As on a managed service, its user may not run CONFIG, and has only its own keys.
	testenv.RedisDo(t, url, "ACL", "SETUSER", "app", "on", ">secret", "~lanemq:dedup:*", "+@all", "-config")
	s := open(t, "redis://app:secret@"+url[strings.Index(url, "@")+1:])
	_, err := s.Add(t.Context(), partition, first)
	refused(t, err, "noeviction (it is allkeys-lru)")
	testenv.RedisDo(t, url, "CONFIG", "SET", "maxmemory-policy", "noeviction")
	windowtest.Add(t, s, partition, first)
}

func TestAWrongPasswordNeedsAnOperatorAndIsNotShown(t *testing.T) {
	t.Parallel()
	url := testenv.Redis(t)
	err := open(t, "redis://:secret@"+url[strings.Index(url, "@")+1:]).Check(t.Context())
	refused(t, err, "WRONGPASS")
	assert.NotContains(t, err.Error(), "secret")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	// It lends its certificate for 127.0.0.1, and then its port.
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	addr, pair := lender.Listener.Addr().String(), lender.TLS.Certificates[0]
	private, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	require.NoError(t, err)
	dir, err := os.MkdirTemp("", "lanemq-tls-") //nolint:usetesting // The server's user must be able to read it.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	cert, key := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	require.NoError(t, os.WriteFile(cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), 0o644))
	require.NoError(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o644))

	plain := testenv.RedisSentinel(t).PrimaryURL() // a local process, which can read the files
	testenv.RedisDo(t, plain, "CONFIG", "SET", "tls-cert-file", cert, "tls-key-file", key, "tls-auth-clients", "no",
		"tls-port", addr[strings.LastIndex(addr, ":")+1:])
	secure := "rediss" + plain[len("redis"):strings.Index(plain, "@")+1] + addr
	refused(t, open(t, secure).Check(t.Context()), "certificate")
	windowtest.Add(t, open(t, fmt.Sprintf("%s?tls_ca=%s&tls_cert=%[2]s&tls_key=%s", secure, cert, key)), partition, first)
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	servers := testenv.RedisSentinel(t)
	s := open(t, servers.URL())
	windowtest.Add(t, s, partition, first)
	servers.StallReplica()
	windowtest.Add(t, s, partition, second)

	_, _, err := open(t, servers.ReplicaURL()).Lookup(t.Context(), partition, ids)
	require.ErrorIs(t, err, errReplica)
	require.ErrorIs(t, err, window.ErrUnreachable)
	require.ErrorContains(t, open(t, strings.Replace(servers.URL(), "/main", "/other", 1)).Check(t.Context()), "no Sentinel knows")

	servers.Failover()
	awaitMark(t, s, partition, first.To)
	windowtest.Expect(t, s, partition, ids, first.To, first.Entries)
	windowtest.Add(t, s, partition, second)

	testenv.RedisDo(t, servers.ReplicaURL(), "CONFIG", "SET", "maxmemory-policy", "allkeys-random")
	servers.Failover()
	_, _, err = s.Lookup(t.Context(), partition, ids)
	refused(t, err, "noeviction")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	servers := testenv.RedisCluster(t)
	url := servers.URL()
	s := open(t, url)
	const partitions = 30 // so that each server has some
	for id := range uint64(partitions) {
		windowtest.Add(t, s, window.Partition{ID: id}, first)
	}
	one, _, _ := strings.Cut(strings.Replace(url, "+cluster", "", 1), ",")
	refused(t, open(t, one).Check(t.Context()), "use redis+cluster://")

	servers.Failover()
	for id := range uint64(partitions) {
		p := window.Partition{ID: id}
		awaitMark(t, s, p, first.To)
		windowtest.Add(t, s, p, second)
		windowtest.Expect(t, s, p, ids, second.To, entries)
	}

	require.NoError(t, s.Check(t.Context()))
	url = servers.URL()
	testenv.RedisDo(t, url, "FLUSHALL")
	for id := range uint64(partitions) {
		windowtest.Expect(t, s, window.Partition{ID: id}, ids, window.Mark{}, nil)
	}

	one, _, _ = strings.Cut(strings.Replace(url, "+cluster", "", 1), ",")
	testenv.RedisDo(t, one, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	refused(t, s.Check(t.Context()), "noeviction")
	fresh, failures := open(t, url), 0
	for id := range uint64(partitions) {
		if _, _, err := fresh.Lookup(t.Context(), window.Partition{ID: id}, nil); err != nil {
			refused(t, err, "noeviction")
			failures++
		}
	}
	assert.NotZero(t, failures)
}
