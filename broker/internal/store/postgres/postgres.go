// Package postgres is the store of a cluster: PostgreSQL holds, replicates and
// fences what the nodes write.
package postgres

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/lanemq/lanemq/broker/internal/store"
)

// Store implements [store.Store].
type Store struct {
	pool    *pool
	vacuum  *vacuum
	buffers sync.Pool // of *[]byte, in which a write's data is joined
}

var _ store.Store = (*Store)(nil)

// Open connects, brings the tables up to date, and warns of settings that can
// lose acked messages. Its error matches [store.ErrUnreachable] if a later call
// may succeed.
func (c *Config) Open(ctx context.Context, log *slog.Logger) (*Store, error) {
	log = log.With("store", c.Name())
	s := &Store{pool: newPool(c), buffers: sync.Pool{New: func() any { return &[]byte{} }}}
	var d durability
	err := s.pool.with(ctx, forPartitions, callTimeout, c.migrate)
	if err == nil {
		d, err = s.durability(ctx)
	}
	if err != nil {
		s.pool.close()
		if mayPass(err) {
			return nil, fmt.Errorf("%w: %w", store.ErrUnreachable, err)
		}
		return nil, err
	}
	d.warn(log)
	s.vacuum = startVacuum(s.pool, log)
	return s, nil
}

// LocalIP is the address from which this machine reaches the server. It is zero
// for a Unix socket.
func (s *Store) LocalIP() netip.Addr {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return s.pool.localIP
}

// Now implements [store.Store].
func (s *Store) Now(ctx context.Context) (now time.Time, err error) {
	const unixSecondsAt2000 = 946_684_800 // from which PostgreSQL counts microseconds
	err = s.pool.query(ctx, forStatus, func(row [][]byte) {
		now = time.UnixMicro(unixSecondsAt2000*1e6 + int64(be.Uint64(row[0])))
	}, `SELECT clock_timestamp()`)
	return now, err
}

// Close implements [store.Store].
func (s *Store) Close() error {
	s.vacuum.stop()
	s.pool.close()
	return nil
}
