package postgres

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A role without pg_monitor sees only the standbys' names: the rest is NULL.
const durabilitySQL = `
SELECT current_setting('fsync'), current_setting('synchronous_commit'), current_setting('synchronous_standby_names'),
	r.application_name, r.state IN ('streaming', 'stopping') AND r.sync_state IN ('sync', 'quorum')
FROM (SELECT) one LEFT JOIN pg_stat_replication r ON true`

var (
	standbyCount = regexp.MustCompile(`(?is)^\s*(?:first|any)?\s*(\d+)\s*\((.*)\)\s*$`)
	standbyName  = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,]+`)
)

// durability is what a commit waits for.
type durability struct {
	fsync, synchronousCommit string
	// wanted is how many standbys synchronous_standby_names asks for, and
	// present how many of those that it allows are connected.
	wanted, present int
}

// Copies implements [store.Store].
func (s *Store) Copies(ctx context.Context) (int, error) {
	d, err := s.durability(ctx)
	switch {
	case err != nil:
		return 0, err
	case d.synchronousCommit == "off" || d.synchronousCommit == "local":
		return 1, nil
	case d.present < d.wanted:
		return 0, fmt.Errorf("commits are blocked for want of a synchronous standby: PostgreSQL waits for %d, and has %d", d.wanted, d.present)
	case d.synchronousCommit == "remote_write": // The standbys have it, but not on disk.
		return 1, nil
	}
	return 1 + d.wanted, nil
}

func (s *Store) durability(ctx context.Context) (d durability, err error) {
	err = s.pool.Query(ctx, forStatus, func(row [][]byte) {
		var names []string
		d.fsync, d.synchronousCommit = string(row[0]), string(row[1])
		d.wanted, names = parseStandbys(string(row[2]))
		name, synchronous := row[3], row[4]
		listed := slices.ContainsFunc(names, func(n string) bool { return n == "*" || strings.EqualFold(n, string(name)) })
		if name != nil && listed && (synchronous == nil || synchronous[0] != 0) {
			d.present++
		}
	}, durabilitySQL)
	return d, err
}

// parseStandbys reads a value of synchronous_standby_names that the server has accepted.
func parseStandbys(setting string) (wanted int, names []string) {
	wanted = 1
	if match := standbyCount.FindStringSubmatch(setting); match != nil {
		wanted, _ = strconv.Atoi(match[1])
		setting = match[2]
	}
	for _, name := range standbyName.FindAllString(setting, -1) {
		if len(name) > 1 && name[0] == '"' {
			name = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
		}
		names = append(names, name)
	}
	if names == nil {
		return 0, nil
	}
	return wanted, names
}

func (d durability) warn(log *slog.Logger) {
	if d.fsync == "off" {
		log.Warn("PostgreSQL has fsync off: a power cut can lose acked messages and corrupt the store")
	}
	switch commit := d.synchronousCommit; {
	case commit == "off":
		log.Warn("PostgreSQL has synchronous_commit off: a crash can lose acked messages")
	case d.wanted > 0 && (commit == "local" || commit == "remote_write"):
		log.Warn("PostgreSQL does not wait for its standbys' disks: a failover can lose acked messages", "synchronous_commit", commit)
	}
}
