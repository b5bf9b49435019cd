package compat

import (
	"bytes"
	"database/sql"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

var addFixture = flag.Int("add-fixture", 0, "keep what this version writes as testdata/vN, which must not exist")

const (
	maxFixtureBytes = 300 << 10
	// exportFormatAt is where an export has its format, after the signature.
	exportFormatAt = 18
)

// formats has the version of each thing that is stored.
type formats map[string]int

// The versions are read from what this version writes, so no list of them can be out of date.
func TestEveryFormatHasAFixture(t *testing.T) {
	t.Parallel()
	today := generate(t)
	if *addFixture > 0 {
		require.NoError(t, today.keepAs(numbered(*addFixture)))
	}
	const advice = "docs/compatibility.md says how to change a format"
	last := latest(t)
	require.JSONEq(t, string(last.read(t, formatsFile)), string(today.read(t, formatsFile)), "a format has no fixture; "+advice)

	comments := regexp.MustCompile(`(?m)--.*$`)
	migrations := func(f fixture, name string) string {
		text, _, _ := strings.Cut(string(f.read(t, name)), rowsFollow)
		return strings.Join(strings.Fields(comments.ReplaceAllString(text, "")), " ")
	}
	for _, name := range []string{storeFile, "tables-postgres.sql", "tables-sqlite.sql"} {
		assert.Equal(t, migrations(last, name), migrations(today, name), "a migration has changed and its version has not; "+advice)
	}
}

func TestAFixtureIsNeverOverwritten(t *testing.T) {
	old := fixture{dir: t.TempDir()}
	require.ErrorIs(t, latest(t).keepAs(old), fs.ErrExist)
	assert.Empty(t, files(t, old.dir))
}

// A node that found an address in a fixture would dial it.
func TestFixturesAreSmallAndNameNoMachine(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		size := 0
		for name, stored := range files(t, f.dir) {
			size += len(stored)
			data := string(f.read(t, name))
			for _, text := range []string{"127.0.0.1", "/tmp/", "/var/folders/", "/home/", "/Users/", "TestEveryFormat"} {
				assert.False(t, strings.Contains(data, text) || strings.Contains(data, fmt.Sprintf("%x", text)), "%s has %s", name, text)
			}
		}
		assert.Less(t, size, maxFixtureBytes)
	})
}

// files returns the content of each file in a folder and below.
func files(t *testing.T, dir string) map[string]string {
	t.Helper()
	all, folder := map[string]string{}, os.DirFS(dir)
	require.NoError(t, fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(folder, name)
		all[name] = string(data)
		return err
	}))
	return all
}

func (f fixture) keepAs(kept fixture) error {
	if err := os.Mkdir(kept.dir, 0o750); err != nil {
		return fmt.Errorf("a fixture is written once: %w", err)
	}
	return os.CopyFS(kept.dir, os.DirFS(f.dir))
}

// generate writes a fixture with this version, in a temporary folder.
func generate(t *testing.T) fixture {
	f, found := fixture{dir: t.TempDir()}, formats{}
	db := sqltest.New(t, sqltest.Postgres)
	setClock(t, db, writtenAt)
	n := start(t, broker.Config{Stores: []string{db.URL}, CheckAfter: time.Hour})
	n.layOut(t)
	// A folder's clock is the machine's, so it gets its time from partitions that have one.
	var layout bytes.Buffer
	require.NoError(t, n.admin.Export(t.Context(), &layout))
	dir := t.TempDir()
	_, err := broker.Import(t.Context(), broker.ImportConfig{Storage: broker.Storage{Dir: dir}}, &layout)
	require.NoError(t, err)

	n.fill(t)
	takeStore(t, f, found, n, db)

	n = start(t, broker.Config{Dir: dir, CheckAfter: time.Hour})
	n.fill(t)
	for _, driver := range drivers {
		s := service{n, userDatabase(t, driver)}
		f.write(t, tablesFile(s.db), []byte(s.fill(t)))
		found.addTables(t, s.db, string(s.db.Dialect())+" tables", s.db.Render("{formats}"))
	}
	var export bytes.Buffer
	require.NoError(t, n.admin.Export(t.Context(), &export))
	f.write(t, exportFile, export.Bytes())
	found["export"] = int(binary.BigEndian.Uint32(export.Bytes()[exportFormatAt:]))
	takeFolder(t, f, found, n, dir)
	found["redis dedup index"] = fillRedis(t, f)

	data, err := json.MarshalIndent(found, "", "\t")
	require.NoError(t, err)
	f.write(t, formatsFile, append(data, '\n'))
	return f
}

// takeStore stops the node, so that the catalog has no lease with its address. The
// journals are from just before, since a node that stops writes a checkpoint.
func takeStore(t *testing.T, f fixture, found formats, n *node, db *sqltest.Database) {
	db.Await(storedIDs, "SELECT count(*) FROM lanemq_broker.window_ids")
	running, err := db.SQL.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	require.NoError(t, err)
	defer running.Rollback()
	found["journal"] = number(t, texts(t, running, "SELECT max(get_byte(data, 8)) FROM lanemq_broker.batches")[0])
	n.Stop()

	dump := "CREATE SCHEMA lanemq_broker;\nSET search_path = lanemq_broker;\n"
	for _, set := range []string{"store", "window"} {
		scripts, err := filepath.Glob("../../broker/internal/" + set + "/postgres/migrations/*.sql")
		require.NoError(t, err)
		for _, script := range scripts {
			text, err := os.ReadFile(script)
			require.NoError(t, err)
			dump += string(text)
		}
	}
	rows := dumpRows(t, db, "lanemq_broker", map[string]querier{"lanemq_broker.batches": running, "lanemq_broker.chunks": running})
	f.write(t, storeFile, []byte(dump+"RESET search_path;\n"+rowsFollow+rows))

	found["catalog"] = db.Int("SELECT max((convert_from(value, 'UTF8')::json ->> 'format')::integer) FROM lanemq_broker.catalog")
	found.addTables(t, db, "broker tables", "lanemq_broker.formats")
}

// takeFolder copies the store while the node runs, as a crash would leave it, with
// the last stage in Pebble's log. The dedup index is on disk only once it has stopped.
func takeFolder(t *testing.T, f fixture, found formats, n *node, dir string) {
	kept := filepath.Join(f.dir, dataFolder)
	sqltest.Until(t, "a copy during which Pebble removes no file", func() bool {
		err := errors.Join(os.RemoveAll(kept), os.CopyFS(kept, os.DirFS(dir)))
		if !errors.Is(err, fs.ErrNotExist) {
			require.NoError(t, err)
		}
		return err == nil
	})
	n.Stop()
	index := filepath.Join(kept, "dedup")
	require.NoError(t, os.RemoveAll(index))
	require.NoError(t, os.CopyFS(index, os.DirFS(filepath.Join(dir, "dedup"))))

	named := func(pattern string) int {
		names, err := filepath.Glob(filepath.Join(kept, pattern))
		require.NoError(t, err)
		require.Len(t, names, 1, pattern)
		return number(t, names[0])
	}
	found["data folder"] = number(t, string(f.read(t, dataFolder+"/LANEMQ")))
	found["data folder: pebble"] = named("marker.format-version.*")
	found["data folder: dedup index"] = named("dedup/LANEMQ-DEDUP-*")
}

func (found formats) addTables(t *testing.T, db *sqltest.Database, name, table string) {
	for _, row := range texts(t, db.SQL, "SELECT package || ' ' || version FROM "+table) {
		found[name+": "+strings.Fields(row)[0]] = number(t, row)
	}
}

// number returns the one that a text ends with.
func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(regexp.MustCompile(`\d+$`).FindString(strings.TrimSpace(text)))
	require.NoError(t, err, text)
	return n
}
