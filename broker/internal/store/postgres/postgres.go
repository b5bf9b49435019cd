// Package postgres is the store of a cluster: PostgreSQL holds, replicates and
// fences what the nodes write.
package postgres

import (
	"context"
	"embed"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/lanemq/lanemq/broker/internal/pgpool"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/diagnosis"
)

// Each kind of call has its own connections, so that a lease's renewal waits
// behind no read or write, and a write behind no replay.
const (
	forCatalog pgpool.Purpose = iota
	forWrites
	forPartitions // claims, reads and drops
	forStatus     // which must answer while every commit is blocked
	forVacuum
	forSnapshots
)

// minGarbage is the fewest deleted bytes that are worth a vacuum.
const minGarbage = 16 << 20

// rowBytesSQL is about what a row takes, with its header and index entry.
const rowBytesSQL = `octet_length(data) + 100 AS size`

//go:embed migrations/*.sql
var migrations embed.FS

var tables = pgpool.Migrations{Package: "store", Format: 1, Files: migrations}

// Config says where a store is.
type Config struct{ *pgpool.Config }

// Parse is [pgpool.Parse].
func Parse(url, schema string) (*Config, error) {
	config, err := pgpool.Parse(url, schema)
	if err != nil {
		return nil, err
	}
	return &Config{config}, nil
}

// Store implements [store.Store].
type Store struct {
	pool    *pgpool.Pool
	vacuum  *pgpool.Vacuum
	risks   risks
	buffers sync.Pool // of *[]byte, in which a write's data is joined
}

var _ store.Store = (*Store)(nil)

// Open connects, brings the tables up to date, and warns of settings that can
// lose acked messages. Its error matches [store.ErrUnreachable] if a later call
// may succeed.
func (c *Config) Open(ctx context.Context, log *slog.Logger) (*Store, error) {
	log = log.With("store", c.Name())
	pool := pgpool.New(c.Config, pgpool.Options{
		Sizes:      []int{forCatalog: 2, forWrites: 2, forPartitions: 4, forStatus: 1, forVacuum: 1, forSnapshots: 1},
		ErrCorrupt: store.ErrCorrupt,
	})
	s := &Store{pool: pool, risks: risks{partitions: map[uint64]risk{}}, buffers: sync.Pool{New: func() any { return &[]byte{} }}}
	var d diagnosis.Durability
	err := pool.Migrate(ctx, forPartitions, tables)
	if err == nil {
		d, err = readDurability(ctx, pool, forStatus)
	}
	if err != nil {
		s.pool.Close()
		if pgpool.MayPass(err) {
			return nil, fmt.Errorf("%w: %w", store.ErrUnreachable, err)
		}
		return nil, err
	}
	warn(log, d)
	s.vacuum = pool.StartVacuum(forVacuum, log, minGarbage, "batches", "chunks")
	return s, nil
}

// LocalIP is the address from which this machine reaches the server. It is zero
// for a Unix socket.
func (s *Store) LocalIP() netip.Addr { return s.pool.LocalIP() }

// Now implements [store.Store].
func (s *Store) Now(ctx context.Context) (now time.Time, err error) {
	const unixSecondsAt2000 = 946_684_800 // from which PostgreSQL counts microseconds
	err = s.pool.Query(ctx, forStatus, func(row [][]byte) {
		now = time.UnixMicro(unixSecondsAt2000*1e6 + int64(be.Uint64(row[0])))
	}, `SELECT clock_timestamp()`)
	return now, err
}

// Close implements [store.Store].
func (s *Store) Close() error {
	s.vacuum.Stop()
	s.pool.Close()
	return nil
}
