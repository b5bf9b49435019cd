package diagnosis

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// DurabilitySQL has only text, which reads the same in both of PostgreSQL's formats.
// A role without pg_monitor sees only the standbys' names: the rest is NULL.
// Logical replication and base backups are left out, as they cannot be promoted,
// unless a commit may wait for them.
const DurabilitySQL = `
SELECT current_setting('fsync'), current_setting('synchronous_commit'), current_setting('full_page_writes'),
	current_setting('synchronous_standby_names'), r.application_name, r.state, r.sync_state
FROM (SELECT) one LEFT JOIN pg_stat_replication r ON r.sync_priority > 0 OR r.state IS DISTINCT FROM 'backup'
	AND NOT EXISTS (SELECT FROM pg_replication_slots s WHERE s.active_pid = r.pid AND s.slot_type = 'logical')
ORDER BY r.application_name`

var (
	standbyCount = regexp.MustCompile(`(?is)^\s*(?:first|any)?\s*(\d+)\s*\((.*)\)\s*$`)
	standbyName  = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,]+`)
)

// Durability is what a commit on a PostgreSQL primary waits for.
type Durability struct {
	fsync, synchronousCommit, fullPageWrites string
	// wanted is how many standbys synchronous_standby_names asks for.
	wanted int
	// present are the connected standbys that a commit may wait for, and asynchronous the others.
	present, asynchronous []string
}

// Add takes a row of [DurabilitySQL], in which NULL is nil.
func (d *Durability) Add(row [][]byte) {
	var names []string
	d.fsync, d.synchronousCommit, d.fullPageWrites = string(row[0]), string(row[1]), string(row[2])
	d.wanted, names = parseStandbys(string(row[3]))
	if row[4] == nil {
		return
	}
	name, state, role := string(row[4]), string(row[5]), string(row[6])
	listed := slices.ContainsFunc(names, func(n string) bool { return n == "*" || strings.EqualFold(n, name) })
	if listed && (row[5] == nil || (state == "streaming" || state == "stopping") && (role == "sync" || role == "quorum")) {
		d.present = append(d.present, name)
	} else {
		d.asynchronous = append(d.asynchronous, name)
	}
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

// Copies is how many servers have a commit on disk when it returns. It fails if none can return.
func (d *Durability) Copies() (int, error) {
	switch {
	case d.synchronousCommit == "off" || d.synchronousCommit == "local":
		return 1, nil
	case len(d.present) < d.wanted:
		return 0, fmt.Errorf("commits are blocked for want of a synchronous standby: PostgreSQL waits for %d, and has %d", d.wanted, len(d.present))
	case d.synchronousCommit == "remote_write": // The standbys have it, but not on disk.
		return 1, nil
	}
	return 1 + d.wanted, nil
}

// JudgeSettings reports on what a crash or a failover would do to the data, such as "acked messages".
func (d *Durability) JudgeSettings(r *Report, data string) {
	turnOn := func(name string) string {
		return "run ALTER SYSTEM SET " + name + " = on, and then SELECT pg_reload_conf()"
	}
	if d.fsync == "off" {
		r.Fail("fsync", "PostgreSQL has fsync off: a power cut can lose "+data+" and corrupt the database", turnOn("fsync"))
	} else {
		r.Pass("fsync", d.fsync)
	}

	commitAdvice := turnOn("synchronous_commit") + "; the database, the role and the URL may each override it"
	switch commit := d.synchronousCommit; {
	case commit == "off":
		r.Fail("synchronous_commit", "PostgreSQL has synchronous_commit off: a crash can lose "+data, commitAdvice)
	case d.wanted > 0 && (commit == "local" || commit == "remote_write"):
		r.Fail("synchronous_commit", "at "+commit+", PostgreSQL does not wait for its standbys' disks: a failover can lose "+data, commitAdvice)
	default:
		r.Pass("synchronous_commit", commit)
	}

	if d.fullPageWrites == "off" {
		r.Warn("full_page_writes", "PostgreSQL has full_page_writes off: a power cut can tear a page and corrupt the database",
			"unless the storage never writes part of a page, as ZFS does not, "+turnOn("full_page_writes"))
	} else {
		r.Pass("full_page_writes", d.fullPageWrites)
	}
}

// JudgeStandbys compares synchronous_standby_names with the standbys that are connected.
func (d *Durability) JudgeStandbys(r *Report, data string) {
	const check = "standbys"
	copies, blocked := d.Copies()
	switch {
	case blocked != nil:
		r.Fail(check, blocked.Error(), "start the standby, and see that its application_name is in synchronous_standby_names")
	case d.wanted > 0 && copies == 1:
		r.Warn(check, "no commit waits for a standby's disk, whatever synchronous_standby_names says", "promote no standby until synchronous_commit is on")
	case d.wanted > 0 && len(d.present) > d.wanted:
		r.Warn(check, fmt.Sprintf("a commit waits for only %d of %q, so any one of them may lack %s", d.wanted, d.present, data),
			"in a failover, compare the standbys and promote the one that has received the most log")
	case d.wanted > 0:
		r.Pass(check, fmt.Sprintf("synchronous: %q", d.present))
	case len(d.asynchronous) == 0:
		r.Pass(check, "none, so there is one copy")
	}
	if len(d.asynchronous) > 0 {
		r.Warn(check, fmt.Sprintf("asynchronous: %q; a failover to one can lose %s", d.asynchronous, data),
			"never promote an asynchronous standby: keep it out of automatic failover, or have synchronous_standby_names wait for it")
	}
}
