package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/jackc/pgx/v5"
)

// recordBytes is about what a journal takes for a message of payloadBytes.
const recordBytes = 320

// bareRate is the records a second that a new store takes with no broker: one
// writer, and each of the batch load's calls as one value, synced.
func (p plan) bareRate(ctx context.Context, s system) (rate float64, err error) {
	at, remove, err := p.newSite(ctx, s)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, remove()) }()
	if s.onPostgres {
		return p.barePostgresRate(ctx, at)
	}
	return p.barePebbleRate(ctx, at)
}

// barePebbleRate has the node's settings for large values: apart from the keys, and not compressed.
func (t timing) barePebbleRate(ctx context.Context, at site) (rate float64, err error) {
	options := &pebble.Options{
		FormatMajorVersion: pebble.FormatValueSeparation, Logger: errorsOnly{pebble.DefaultLogger},
		MemTableSize: 8 << 20, MemTableStopWritesThreshold: 4, L0StopWritesThreshold: 100,
	}
	options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		return pebble.ValueSeparationPolicy{
			Enabled: true, MinimumSize: 1 << 10, MaxBlobReferenceDepth: 100, RewriteMinimumAge: 5 * time.Minute, TargetGarbageRatio: 0.2,
		}
	}
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	db, err := pebble.Open(at.Dir, options)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return t.recordsPerSecond(ctx, func(key int64, value []byte) error {
		return db.Set(binary.BigEndian.AppendUint64(nil, uint64(key)), value, pebble.Sync)
	})
}

type errorsOnly struct{ pebble.Logger }

func (errorsOnly) Infof(string, ...any) {}

func (t timing) barePostgresRate(ctx context.Context, at site) (rate float64, err error) {
	conn, err := pgx.Connect(ctx, at.Postgres)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, conn.Close(ctx)) }()
	_, err = conn.Exec(ctx, fmt.Sprintf(`CREATE SCHEMA %[1]s;
		CREATE TABLE %[1]s.bare (key bigint PRIMARY KEY, value bytea NOT NULL);
		ALTER TABLE %[1]s.bare ALTER value SET STORAGE EXTERNAL`, at.Schema))
	if err != nil {
		return 0, err
	}
	insert := "INSERT INTO " + at.Schema + ".bare VALUES ($1, $2)"
	return t.recordsPerSecond(ctx, func(key int64, value []byte) error {
		_, err := conn.Exec(ctx, insert, key, value)
		return err
	})
}

// recordsPerSecond warms up and counts for as long as a burst does.
func (t timing) recordsPerSecond(ctx context.Context, write func(key int64, value []byte) error) (rate float64, err error) {
	value := randomBytes(batchLoad.perCall * recordBytes)
	var key int64
	for _, d := range []time.Duration{t.duration / 5, t.burstTime()} {
		start, writes := time.Now(), 0
		for ; writes == 0 || time.Since(start) < d && writes < maxBurstBytes/len(value); writes++ {
			key++
			if err := errors.Join(context.Cause(ctx), write(key, value)); err != nil {
				return 0, err
			}
		}
		rate = float64(writes*batchLoad.perCall) / time.Since(start).Seconds()
	}
	return rate, nil
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}
