//go:build faults && linux

package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
)

var soakFlag = flag.Duration("soak", 30*time.Minute, "how long the soak lasts")

const (
	sampleInterval = 5 * time.Second
	// memory is the soak's retention and dedup window, and how long its inboxes remember.
	memory = 20 * time.Second
	mib    = 1 << 20

	// A partition remembers its latest 250,000 decisions, which a soak is too short
	// to reach. So each may cost this much, the collector's share included.
	decisionMemoryMiB = 160.0 / mib
	decisionStoreMiB  = 48.0 / mib
)

// figure is something that must not keep growing.
type figure struct {
	samples []float64
	// slack is a rise that means nothing, and perDecision adds to it.
	slack, perDecision float64
	// inSum is for one that is judged only as part of another.
	inSum bool
}

type soak struct {
	*site
	db      *database
	cluster *cluster
	single  *broker
	dataDir string
	redis   *redis.Client
	figures map[string]*figure
}

// TestSoak runs one shop on a cluster and another on a single node, with no fault.
func TestSoak(t *testing.T) {
	samples := int(*soakFlag / sampleInterval)
	require.GreaterOrEqual(t, samples, minSamples, "-soak is too short")
	s := startSoak(t)
	shops := []*shop{s.openShop(&s.cluster.broker, "clustered"), s.openShop(s.single, "single")}

	began, ticker := time.Now(), time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for range samples {
		<-ticker.C
		for _, shop := range shops {
			shop.awaitProgress(s.site)
			s.db.exec(shop.name, "DELETE FROM orders; DELETE FROM invoices")
		}
		s.sample()
	}
	var decisions int64
	for _, shop := range shops {
		shop.drain()
		decisions = max(decisions, shop.prepared.Load())
		t.Logf("%s: %d messages billed and %d transactions prepared in %v",
			shop.name, shop.billed(), shop.prepared.Load(), time.Since(began).Round(time.Second))
	}
	// The middles of a trend's first and last parts are four ninths of the soak apart.
	s.judge(float64(decisions) * 4 / 9)
}

func startSoak(t *testing.T) *soak {
	s := &soak{site: newSite(t), dataDir: t.TempDir(), figures: map[string]*figure{}}
	cfg := lanemq.TopicConfig{Partitions: 3, Settings: lanemq.Settings{Retention: memory, DedupWindow: memory}}
	s.db = s.startDatabase(2048)
	s.cluster = s.startCluster(s.db, cfg, "--cache-bytes", "4MiB")

	n := s.newNode()
	n.box = s.run(boxConfig{
		name: "pebble", image: s.lanemqImage, args: n.serveArgs("--data", "/data", "--cache-bytes", "4MiB"),
		user: fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()), binds: []string{s.dataDir + ":/data"},
	})
	s.single = &broker{site: s.site, nodes: []*node{n}}
	s.single.open(cfg)

	options, err := redis.ParseURL(s.cluster.redisURL)
	require.NoError(t, err)
	s.redis = redis.NewClient(options)
	t.Cleanup(func() { _ = s.redis.Close() })
	return s
}

func (s *soak) openShop(b *broker, name string) *shop {
	return openShop(b, s.db, newRecorder(io.Discard), shopConfig{
		name: name, seed: *seedFlag, payloadBytes: 2048,
		inbox: dedup.InboxConfig{Keep: memory, CleanInterval: memory},
	})
}

func (s *soak) add(name string, value float64, limits figure) {
	require.Positive(s.t, value, "%s is not measured", name)
	if s.figures[name] == nil {
		s.figures[name] = &limits
	}
	s.figures[name].samples = append(s.figures[name].samples, value)
}

func (s *soak) sample() {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	// A forwarded client takes its streams along when it changes nodes, so the cluster's are added up.
	var goroutines, files float64
	for _, n := range slices.Concat(s.cluster.nodes, s.single.nodes) {
		clustered := slices.Contains(s.cluster.nodes, n)
		metrics, err := n.metrics(ctx)
		require.NoError(s.t, err)
		s.add(n.name+" resident MiB", metrics["process_resident_memory_bytes"]/mib, figure{slack: 2, perDecision: decisionMemoryMiB})
		s.add(n.name+" heap goal MiB", metrics["go_memstats_next_gc_bytes"]/mib, figure{slack: 1, perDecision: decisionMemoryMiB})
		s.add(n.name+" goroutines", metrics["go_goroutines"], figure{slack: 2, inSum: clustered})
		s.add(n.name+" open files", metrics["process_open_fds"], figure{slack: 2, inSum: clustered})
		if clustered {
			goroutines, files = goroutines+metrics["go_goroutines"], files+metrics["process_open_fds"]
		}
	}
	s.add("cluster goroutines", goroutines, figure{slack: 2})
	s.add("cluster open files", files, figure{slack: 2})

	var tables float64
	require.NoError(s.t, s.db.with(ctx, "postgres", func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT sum(pg_total_relation_size(oid))::float8 FROM pg_class
			WHERE relkind = 'r' AND relnamespace = 'lanemq_broker'::regnamespace`).Scan(&tables)
	}))
	s.add("postgres store MiB", tables/mib, figure{slack: 4, perDecision: decisionStoreMiB})
	s.add("pebble store MiB", s.folderBytes()/mib, figure{slack: 4, perDecision: decisionStoreMiB})

	info := s.redis.InfoMap(ctx, "memory")
	require.NoError(s.t, info.Err())
	var used float64
	_, err := fmt.Sscan(info.Item("Memory", "used_memory"), &used)
	require.NoError(s.t, err)
	s.add("redis MiB", used/mib, figure{slack: 0.25})
}

func (s *soak) folderBytes() (total float64) {
	require.NoError(s.t, filepath.Walk(s.dataDir, func(_ string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) { // Pebble has just deleted it.
			return nil
		}
		if err == nil {
			total += float64(info.Size())
		}
		return err
	}))
	return total
}

func (s *soak) judge(decisions float64) {
	var text strings.Builder
	table, all := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0), s.create("samples.txt")
	fmt.Fprintln(table, "mean after warm-up\tfirst third\tsecond\tlast\thighest sample")
	for _, name := range slices.Sorted(maps.Keys(s.figures)) {
		f := s.figures[name]
		t := trendOf(f.samples)
		fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.1f\t%.1f\n", name, t[0], t[1], t[2], slices.Max(f.samples))
		fmt.Fprintf(all, "%s: %.1f\n", name, f.samples)
		if !f.inSum && t.keepsGrowing(f.slack+f.perDecision*decisions) {
			s.t.Errorf("%s keeps growing: %.1f", name, t)
		}
	}
	require.NoError(s.t, table.Flush())
	s.t.Logf("\n%s", &text)
}
