package pgpool

import "context"

// beginSnapshotSQL lets a snapshot idle for as long as its reader needs: it
// holds no lock that a node waits for. The SELECT fixes what it sees.
const beginSnapshotSQL = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SELECT set_config('idle_in_transaction_session_timeout', '0', true)`

// Snapshot is a read-only transaction. It is not safe for concurrent use.
type Snapshot struct {
	pool *Pool
	use  Purpose
	conn *conn
}

// Snapshot keeps one of the purpose's connections until it is closed.
func (p *Pool) Snapshot(ctx context.Context, use Purpose) (*Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	select {
	case p.slots[use] <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c, err := p.acquire(ctx, use)
	if err != nil {
		<-p.slots[use]
		return nil, err
	}
	s := &Snapshot{pool: p, use: use, conn: c}
	if err := c.script(ctx, beginSnapshotSQL); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Query is [Pool.Query] within the snapshot.
func (s *Snapshot) Query(ctx context.Context, each func(row [][]byte), sql string, args ...[]byte) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.pool.classify(s.conn.query(ctx, each, sql, args...))
}

// Close ends the transaction with its connection.
func (s *Snapshot) Close() {
	s.pool.release(s.conn, s.use, nil)
	<-s.pool.slots[s.use]
}
