package txn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb"
)

const (
	stateCommitted  = "committed"
	stateRolledBack = "rolled back"
	// boundLockWait is short enough that all of a stream's 16 questions get
	// their turn on one connection before the broker gives up on them.
	boundLockWait = "SET LOCAL lock_timeout = '500ms'"
)

// markers is the table that says how transactions ended.
//
// A transaction inserts its marker as "committed", which becomes visible
// exactly when that is true. A checker cannot just read it, because a missing
// row may belong to a transaction that is still open. So it inserts the same
// marker as "rolled back". The primary key makes it wait for an open
// transaction, and whichever row then stands is the verdict. If that row is
// the transaction's, the checker writes it again: visible does not mean
// replicated, and the checker's own commit waits for the standby.
//
// Both inserts select from the database's ID, so neither can happen in a
// database other than the one that the halves name.
//
// A restored half may have been committed, and its marker deleted, after the
// backup was taken. So only a committed marker answers for it. One that says
// "rolled back" does not: a check-back that crossed the deletion leaves that too.
type markers[T any] struct {
	db       *sqldb.DB[T]
	database uuid.UUID

	insertSQL, checkSQL, recallSQL, claimSQL, deleteSQL, expireSQL string
}

var (
	// It returns whether the row belongs to the top transaction, and not to a savepoint.
	insertMarker = sqldb.Statement{
		Postgres: `INSERT INTO {txn_markers} (id, state, broker, partitions)
			SELECT $1::uuid, 'committed', $3::uuid, $4::text FROM {database_id} WHERE id = $2::uuid
			RETURNING xmin::text::bigint = txid_current() % 4294967296`,
		SQLite: `INSERT INTO {txn_markers} (id, state, broker, partitions)
			SELECT $1, 'committed', $3, $4 FROM {database_id} WHERE lower(replace(id, '-', '')) = replace($2, '-', '')
			RETURNING true`,
	}
	checkMarker = sqldb.Statement{
		Postgres: `INSERT INTO {txn_markers} AS marker (id, state)
			SELECT $1::uuid, 'rolled back' FROM {database_id} WHERE id = $2::uuid
			ON CONFLICT (id) DO UPDATE SET state = marker.state RETURNING state`,
		SQLite: `INSERT INTO {txn_markers} (id, state)
			SELECT $1, 'rolled back' FROM {database_id} WHERE lower(replace(id, '-', '')) = replace($2, '-', '')
			ON CONFLICT (id) DO UPDATE SET state = state RETURNING state`,
	}
	recallMarker = sqldb.Statement{
		Postgres: `UPDATE {txn_markers} SET state = state
			WHERE id = $1::uuid AND state = 'committed' AND EXISTS (SELECT FROM {database_id} WHERE id = $2::uuid)
			RETURNING state`,
		SQLite: `UPDATE {txn_markers} SET state = state
			WHERE id = $1 AND state = 'committed'
			AND EXISTS (SELECT 1 FROM {database_id} WHERE lower(replace(id, '-', '')) = replace($2, '-', ''))
			RETURNING state`,
	}
	claimMarkers = sqldb.Statement{
		Postgres: `UPDATE {txn_markers} SET touched_at = now() WHERE id = ANY (ARRAY(
				SELECT id FROM {txn_markers}
				WHERE state = 'committed' AND broker = $1::uuid AND touched_at < now() - make_interval(secs => $2)
				ORDER BY touched_at LIMIT $3 FOR UPDATE SKIP LOCKED))
			RETURNING id, coalesce(partitions, '')`,
		SQLite: `UPDATE {txn_markers} SET touched_at = unixepoch('subsec') WHERE id IN (
				SELECT id FROM {txn_markers}
				WHERE state = 'committed' AND broker = $1 AND touched_at < unixepoch('subsec') - $2
				ORDER BY touched_at LIMIT $3)
			RETURNING id, coalesce(partitions, '')`,
	}
	// A locked marker is being checked or claimed, and is left to a sweep.
	deleteMarkers = sqldb.Statement{
		Postgres: `DELETE FROM {txn_markers} WHERE id = ANY (ARRAY(
			SELECT id FROM {txn_markers} WHERE id = ANY (ARRAY(SELECT json_array_elements_text($1::text::json)::uuid))
			FOR UPDATE SKIP LOCKED))`,
		SQLite: `DELETE FROM {txn_markers} WHERE id IN (SELECT value FROM json_each($1))`,
	}
	expireMarkers = sqldb.Statement{
		Postgres: `DELETE FROM {txn_markers} WHERE id = ANY (ARRAY(
			SELECT id FROM {txn_markers} WHERE state = 'rolled back' AND touched_at < now() - make_interval(secs => $1)
			LIMIT $2 FOR UPDATE SKIP LOCKED))`,
		SQLite: `DELETE FROM {txn_markers} WHERE id IN (
			SELECT id FROM {txn_markers} WHERE state = 'rolled back' AND touched_at < unixepoch('subsec') - $1 LIMIT $2)`,
	}
)

// storedPartition keeps the table's format apart from lanemq.Partition's field names.
type storedPartition struct {
	Topic string `json:"topic"`
	Index int    `json:"index"`
}

func openMarkers[T any](ctx context.Context, db *sqldb.DB[T], cfg Config) (*markers[T], error) {
	if err := db.Migrate(ctx, migrations, cfg.SkipMigrations); err != nil {
		return nil, err
	}
	m := &markers[T]{
		db:        db,
		insertSQL: db.SQL(insertMarker), checkSQL: db.SQL(checkMarker), claimSQL: db.SQL(claimMarkers),
		recallSQL: db.SQL(recallMarker), deleteSQL: db.SQL(deleteMarkers), expireSQL: db.SQL(expireMarkers),
	}
	if err := db.Query(ctx, sqldb.Into(&m.database), db.SQL(sqldb.Statement{Postgres: "SELECT id FROM {database_id}"})); err != nil {
		return nil, fmt.Errorf("reading the database's ID: %w", err)
	}
	if m.database == uuid.Nil {
		return nil, errors.New("the table database_id holds no ID")
	}
	return m, db.WarnIfNotDurable(ctx, cfg.Logger)
}

func (m *markers[T]) insert(ctx context.Context, tx *sqldb.Tx[T], halves *lanemq.Transaction, broker uuid.UUID) error {
	stored := make([]storedPartition, len(halves.Partitions))
	for i, partition := range halves.Partitions {
		stored[i] = storedPartition(partition)
	}
	partitions, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	var inserted, top bool
	err = tx.Query(ctx, func(row sqldb.Row) error {
		inserted = true
		return row.Scan(&top)
	}, m.insertSQL, halves.ID.String(), m.database.String(), broker.String(), string(partitions))
	switch {
	case err != nil:
		return err
	case !inserted:
		return invalidf("the transaction is not in the producer's database, %s", m.database)
	case !top && tx.MayBeSavepoint():
		return invalidf("the transaction is inside a savepoint, whose release is not a commit")
	}
	return nil
}

// check settles a transaction's fate, and answers once that is durable.
func (m *markers[T]) check(ctx context.Context, check lanemq.Check) (lanemq.Verdict, error) {
	var state string
	statement := m.checkSQL
	if check.Restored {
		statement = m.recallSQL
	}
	err := m.db.Write(ctx, func(tx sqldb.Querier) error {
		if m.db.Dialect == sqldb.Postgres {
			if _, err := tx.Exec(ctx, boundLockWait); err != nil {
				return err
			}
		}
		return tx.Query(ctx, sqldb.Into(&state), statement, check.Transaction.String(), check.Database.String())
	})
	switch {
	case sqldb.IsLockTimeout(err):
		return lanemq.VerdictUnknown, fmt.Errorf("the transaction is still open: %w", err)
	case err != nil:
		return lanemq.VerdictUnknown, err
	case state == stateCommitted:
		return lanemq.VerdictCommit, nil
	case state == stateRolledBack:
		return lanemq.VerdictRollback, nil
	case check.Restored && check.Database == m.database:
		return lanemq.VerdictUnknown, fmt.Errorf("the half in partition %d of topic %s, with key %q, is from a backup of the broker "+
			"and has no committed marker; an operator must decide it", check.Partition, check.Topic, check.Key)
	}
	return lanemq.VerdictUnknown, fmt.Errorf("the half belongs to database %s, and this producer is connected to another", check.Database)
}

// claim returns the oldest of a broker's committed markers that nobody has
// touched for age, and touches them. That sends them to the back of the queue,
// so that those which cannot be settled starve no others, and it is the real
// write that must be replicated before a marker is acted on.
//
// Partitions is empty for a marker that cannot be read.
func (m *markers[T]) claim(ctx context.Context, broker uuid.UUID, age time.Duration, limit int) ([]*lanemq.Transaction, error) {
	var claimed []*lanemq.Transaction
	read := func(row sqldb.Row) error {
		var halves lanemq.Transaction
		var partitions string
		if err := row.Scan(&halves.ID, &partitions); err != nil {
			return err
		}
		var stored []storedPartition
		if json.Unmarshal([]byte(partitions), &stored) == nil {
			for _, partition := range stored {
				halves.Partitions = append(halves.Partitions, lanemq.Partition(partition))
			}
		}
		claimed = append(claimed, &halves)
		return nil
	}
	err := m.db.Write(ctx, func(tx sqldb.Querier) error {
		return tx.Query(ctx, read, m.claimSQL, broker.String(), age.Seconds(), limit)
	})
	return claimed, err
}

// delete is for transactions that every partition has decided.
func (m *markers[T]) delete(ctx context.Context, ids []uuid.UUID) error {
	list, err := json.Marshal(ids)
	if err != nil || len(ids) == 0 {
		return err
	}
	return m.db.Write(ctx, func(tx sqldb.Querier) error {
		_, err := tx.Exec(ctx, m.deleteSQL, string(list))
		return err
	})
}

// expire deletes rolled-back markers older than age. None is ever needed
// again: its transaction had inserted a marker before the checker could be
// asked, so it has ended, and the next check reaches the same verdict.
func (m *markers[T]) expire(ctx context.Context, age time.Duration, limit int) (int, error) {
	var deleted int64
	err := m.db.Write(ctx, func(tx sqldb.Querier) (err error) {
		deleted, err = tx.Exec(ctx, m.expireSQL, age.Seconds(), limit)
		return err
	})
	return int(deleted), err
}
