package dedup_test

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/dedup/redisguard"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

const redisDriver = "redis"

// place is a server for guards. Guards with one Schema share their entries.
type place struct {
	// driver and url are empty if one address does not reach it.
	driver, url string
	open        func(context.Context, dedup.GuardConfig) (*dedup.Guard, error)
	// entries counts those that take up space.
	entries func(schema string) int
}

func sqlPlace(d *sqltest.Database) place {
	return place{
		driver: d.Driver, url: d.URL,
		open: func(ctx context.Context, cfg dedup.GuardConfig) (*dedup.Guard, error) { return newGuard(ctx, d, cfg) },
		entries: func(schema string) int {
			if d.Driver == sqltest.SQLite {
				return d.Int(fmt.Sprintf("SELECT count(*) FROM %q", schema+"_dedup_guard"))
			}
			return d.Int(fmt.Sprintf("SELECT count(*) FROM %q.dedup_guard", schema))
		},
	}
}

func newGuard(ctx context.Context, d *sqltest.Database, cfg dedup.GuardConfig) (*dedup.Guard, error) {
	if d.Pool != nil {
		return dedup.NewPgxGuard(ctx, d.Pool, cfg)
	}
	return dedup.NewSQLGuard(ctx, d.SQL, cfg)
}

func redisPlace(t *testing.T, client redis.UniversalClient) place {
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return place{
		open: func(ctx context.Context, cfg dedup.GuardConfig) (*dedup.Guard, error) {
			return redisguard.New(ctx, client, cfg)
		},
		entries: func(schema string) (n int) {
			var mu sync.Mutex
			count := func(ctx context.Context, server *redis.Client) error {
				keys, err := server.Keys(ctx, schema+":guard:*").Result()
				mu.Lock()
				defer mu.Unlock()
				n += len(keys)
				return err
			}
			if cluster, ok := client.(*redis.ClusterClient); ok {
				require.NoError(t, cluster.ForEachMaster(t.Context(), count))
			} else {
				require.NoError(t, count(t.Context(), client.(*redis.Client)))
			}
			return n
		},
	}
}

func placeAt(t *testing.T, driver, address string) place {
	if driver != redisDriver {
		return sqlPlace(sqltest.Open(t, driver, address, 8))
	}
	options, err := redis.ParseURL(address)
	require.NoError(t, err)
	p := redisPlace(t, redis.NewClient(options))
	p.driver, p.url = driver, address
	return p
}

// proxied returns the same place, behind a proxy.
func (p place) proxied(t *testing.T) (place, *proxy.Proxy) {
	u, err := url.Parse(p.url)
	require.NoError(t, err)
	link := proxy.Start(t, u.Host)
	u.Host = link.Addr()
	return placeAt(t, p.driver, u.String()), link
}

// guard returns one that is closed when the test ends.
func (p place) guard(t *testing.T, cfg dedup.GuardConfig) *dedup.Guard {
	t.Helper()
	g, err := p.open(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, g.Close()) })
	return g
}

// eachServer runs test on PostgreSQL, through both drivers, and on Redis.
func eachServer(t *testing.T, test func(*testing.T, place)) {
	t.Parallel() // These tests spend their time waiting for leases.
	for driver, start := range map[string]func(testing.TB) string{
		sqltest.Pgx: testenv.Postgres, sqltest.Postgres: testenv.Postgres, redisDriver: testenv.Redis,
	} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			test(t, placeAt(t, driver, start(t)))
		})
	}
}

func newSchema() string { return "s" + strings.ReplaceAll(uuid.NewString(), "-", "") }

var payment = dedup.Entry{Group: "billing", Topic: "orders", ID: "order-1"}

const paymentKey = "7b7de096-5e12-8190-bcfb-d3d03b978adc"

func returning(result string) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return []byte(result), nil }
}

func mustNotRun(t *testing.T) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) {
		t.Error("the effect ran")
		return nil, errOnPurpose
	}
}

// slowWorker is in the middle of the effect of payment, and ignores its context.
type slowWorker struct {
	ctx context.Context
	// finish lets the effect return err, and returns what Do does.
	finish func(err error) error
}

func startSlowWorker(t *testing.T, g *dedup.Guard) slowWorker {
	t.Helper()
	started, outcome, ended := make(chan context.Context, 1), make(chan error, 1), make(chan struct{})
	var doErr error
	go func() {
		defer close(ended)
		defer close(started)
		// On a busy machine a short lease may be granted too late to be used.
		for tries, ran := 0, false; tries < 10 && !ran; tries++ {
			_, doErr = g.Do(t.Context(), payment, func(ctx context.Context) ([]byte, error) {
				ran = true
				started <- ctx
				return []byte("slow"), <-outcome
			})
		}
	}()
	t.Cleanup(func() {
		close(outcome)
		<-ended
	})
	w := slowWorker{ctx: sqltest.Next(t, started), finish: func(err error) error {
		outcome <- err
		<-ended
		return doErr
	}}
	if w.ctx == nil {
		require.FailNow(t, "the effect did not start", "%v", doErr)
	}
	return w
}
