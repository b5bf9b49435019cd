package compat

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The parts of a fixture. The user's tables are in tablesFile.
const (
	formatsFile = "formats.json"
	dataFolder  = "data"
	storeFile   = "store.sql.gz"
	exportFile  = "export.lanemq"
	redisFile   = "redis.json"
)

func tablesFile(db *sqltest.Database) string { return "tables-" + string(db.Dialect()) + ".sql" }

// writtenAt is the broker's time in every fixture.
//
// A dedup window lasts at most 30 days and a delay 366, so data with a real date
// would soon have neither left to check. But a partition starts at the later of
// its journal's time and its store's clock. On any day before this one, then, a
// fixture resumes at the instant at which it was written.
var writtenAt = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)

// fixture is a folder that one version wrote. It never changes.
type fixture struct {
	// number counts from 1. A check of what only later fixtures have asks for it.
	number int
	dir    string
}

func numbered(n int) fixture { return fixture{n, filepath.Join("testdata", fmt.Sprintf("v%d", n))} }

// fixtures lists them, oldest first.
func fixtures(t *testing.T) (all []fixture) {
	t.Helper()
	found, err := filepath.Glob(filepath.Join("testdata", "v*"))
	require.NoError(t, err)
	require.NotEmpty(t, found)
	for n := range found {
		all = append(all, numbered(n+1))
		require.DirExists(t, all[n].dir, "no fixture may be removed")
	}
	return all
}

func latest(t *testing.T) fixture {
	t.Helper()
	all := fixtures(t)
	return all[len(all)-1]
}

func eachFixture(t *testing.T, test func(*testing.T, fixture)) {
	t.Parallel()
	for _, f := range fixtures(t) {
		t.Run(filepath.Base(f.dir), func(t *testing.T) { test(t, f) })
	}
}

func (f fixture) read(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(f.dir, name))
	require.NoError(t, err)
	if filepath.Ext(name) == ".gz" {
		unzipped, err := gzip.NewReader(bytes.NewReader(data))
		require.NoError(t, err)
		data, err = io.ReadAll(unzipped)
		require.NoError(t, err)
	}
	return data
}

func (f fixture) write(t *testing.T, name string, data []byte) {
	t.Helper()
	if filepath.Ext(name) == ".gz" {
		var zipped bytes.Buffer
		w := gzip.NewWriter(&zipped)
		_, err := w.Write(data)
		require.NoError(t, errors.Join(err, w.Close()))
		data = zipped.Bytes()
	}
	require.NoError(t, os.WriteFile(filepath.Join(f.dir, name), data, 0o600))
}

// folder returns a copy of the data folder.
func (f fixture) folder(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(f.dir, dataFolder))))
	return dir
}

// store returns a new database that has the PostgreSQL store.
func (f fixture) store(t *testing.T) *sqltest.Database {
	t.Helper()
	db := sqltest.New(t, sqltest.Postgres)
	run(t, db, string(f.read(t, storeFile)))
	return db
}

// tables returns a new database that has the user's tables.
func (f fixture) tables(t *testing.T, driver string) *sqltest.Database {
	t.Helper()
	db := userDatabase(t, driver)
	run(t, db, string(f.read(t, tablesFile(db))))
	return db
}

func userDatabase(t *testing.T, driver string) *sqltest.Database {
	db := sqltest.New(t, driver)
	if driver == sqltest.SQLite {
		return db.With("_pragma", "busy_timeout(60000)")
	}
	return db
}

// run runs statements as they are.
func run(t *testing.T, db *sqltest.Database, statements string) {
	t.Helper()
	_, err := db.SQL.ExecContext(t.Context(), statements)
	require.NoError(t, err)
}

// setClock moves the clock that a node reads from this one database.
func setClock(t *testing.T, db *sqltest.Database, to time.Time) {
	t.Helper()
	run(t, db, fmt.Sprintf(`ALTER FUNCTION pg_catalog.clock_timestamp() RENAME TO real_clock;
		CREATE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz LANGUAGE sql
		AS 'SELECT pg_catalog.real_clock() + make_interval(secs => %d)'`, to.Unix()-time.Now().Unix()))
}
