package pgpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// headStart is how long one address is tried alone, before the next joins in.
const headStart = 150 * time.Millisecond

// setUpSQL overrides what the database or the role may have as defaults. The
// join leaves out settings that an older server lacks.
//
// Statements are planned once, perhaps while the tables are empty, so the
// planner is left only the indexes. The keepalives free the locks of a node
// that has vanished in the middle of sending a statement.
const setUpSQL = `
SELECT set_config(name, wanted, false) FROM (VALUES
	('search_path', $1::text),
	('client_min_messages', 'warning'),
	('default_transaction_isolation', 'read committed'),
	('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'),
	('idle_in_transaction_session_timeout', '10s'),
	('plan_cache_mode', 'force_generic_plan'), ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('jit', 'off'),
	('tcp_keepalives_idle', '4'), ('tcp_keepalives_interval', '2'), ('tcp_keepalives_count', '3'), ('tcp_user_timeout', '10000')
) AS s (name, wanted) WHERE current_setting(name, true) IS NOT NULL`

const (
	serverSQL  = `SELECT current_setting('transaction_read_only'), pg_postmaster_start_time()`
	historySQL = `SELECT system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_control_system()`
)

// history places a server among the primaries of its cluster. It is zero where
// the server will not tell.
type history struct {
	cluster uint64
	// timeline rises with each promotion. It is hexadecimal, of fixed width.
	timeline string
}

func (h history) before(other history) bool {
	return h.cluster == other.cluster && h.timeline < other.timeline
}

// connect finds the writable server. pgx would try the addresses in turn, and
// so spend a caller's whole deadline on a dead one, each time.
func (p *Pool) connect(ctx context.Context) (*conn, error) {
	p.mu.Lock()
	lastHost, lastIP := p.host, p.ip
	p.mu.Unlock()
	return p.race(ctx, p.config.hosts, lastHost, func(ctx context.Context, host string) (*conn, error) {
		way := p.config.only(host)
		ips := []string{way.Host}
		if network, _ := pgconn.NetworkAddress(way.Host, way.Port); network != "unix" {
			var err error
			if ips, err = p.config.base.LookupFunc(ctx, way.Host); err != nil {
				return nil, err
			}
		}
		return p.race(ctx, ips, lastIP, func(ctx context.Context, ip string) (*conn, error) { return p.dial(ctx, host, ip) })
	})
}

// race returns the first connection that try makes. It starts with the
// favourite, and adds a candidate whenever one fails or has had its head start.
func (p *Pool) race(ctx context.Context, candidates []string, favourite string, try func(context.Context, string) (*conn, error)) (*conn, error) {
	if i := slices.Index(candidates, favourite); i > 0 {
		candidates = slices.Concat(candidates[i:], candidates[:i])
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn *conn
		err  error
	}
	results := make(chan result)
	var winner *conn
	var failures error
	for running := 0; running > 0 || len(candidates) > 0; {
		var next <-chan time.Time
		if len(candidates) > 0 {
			go func(candidate string) {
				c, err := try(ctx, candidate)
				results <- result{c, err}
			}(candidates[0])
			running, candidates, next = running+1, candidates[1:], time.After(headStart)
		}
		select {
		case <-next:
		case r := <-results:
			switch running--; {
			case r.err != nil:
				failures = errors.Join(failures, r.err)
			case winner != nil:
				p.discard(r.conn)
			default:
				winner, candidates = r.conn, nil
				cancel()
			}
		}
	}
	if winner == nil {
		return nil, failures
	}
	return winner, nil
}

func (p *Pool) dial(ctx context.Context, host, ip string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, p.config.base.ConnectTimeout)
	defer cancel()
	life, kill := context.WithCancel(p.life)
	c := &conn{kill: kill, host: host, ip: ip, prepared: map[string]string{}}

	config := p.config.only(host)
	config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{ip}, nil }
	config.OnNotice = c.notice
	// pgx dials again to cancel an abandoned statement, and kill must end that too.
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(life, cancel)()
		socket, err := p.config.base.DialFunc(ctx, network, addr)
		if err == nil {
			context.AfterFunc(life, func() { _ = socket.Close() })
		}
		return socket, err
	}
	var err error
	if c.pg, err = pgconn.ConnectConfig(ctx, config); err != nil {
		kill()
		return nil, err
	}
	if err := p.setUp(ctx, c); err != nil {
		p.discard(c)
		return nil, fmt.Errorf("%s: %w", host, err)
	}
	return c, nil
}

// setUp refuses a server that is not the primary. Checking once is enough,
// since a primary cannot become a standby without closing its connections.
func (p *Pool) setUp(ctx context.Context, c *conn) error {
	writable := false
	err := c.query(ctx, func(row [][]byte) { writable, c.server = string(row[0]) == "off", Server(be.Uint64(row[1])) }, serverSQL)
	if err != nil {
		return err
	}
	if !writable {
		return errReadOnly
	}
	if err := c.query(ctx, nil, setUpSQL, []byte(p.config.quotedSchema())); err != nil {
		return err
	}
	if p.options.AsyncCommit {
		if err := c.script(ctx, "SET synchronous_commit = off"); err != nil {
			return err
		}
	}
	err = c.query(ctx, func(row [][]byte) { c.history = history{be.Uint64(row[0]), string(row[1])} }, historySQL)
	if err != nil && !anyCause(err, isRefusal) { // A managed service may withhold those functions.
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.history.before(p.history) {
		return errStale
	}
	return nil
}
