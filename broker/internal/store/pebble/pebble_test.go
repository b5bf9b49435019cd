package pebble_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
	"github.com/lanemq/lanemq/broker/internal/store/storetest"
)

func open(dir string) (store.Store, error) {
	return pebble.Open(vfs.Default, dir, slog.New(slog.DiscardHandler))
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Open {
		dir := filepath.Join(t.TempDir(), "not", "yet", "made")
		return func() (store.Store, error) { return open(dir) }
	})
}

func contents(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestANewerFormatIsRefusedAndLeftUntouched(t *testing.T) {
	dir := t.TempDir()
	s, err := open(dir)
	require.NoError(t, err)
	require.NoError(t, s.Close())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "LANEMQ"), []byte("LaneMQ store, format 2\n"), 0o600))
	before := contents(t, dir)

	_, err = open(dir)
	assert.ErrorContains(t, err, "newer version of LaneMQ")
	assert.Equal(t, before, contents(t, dir))
}

func TestAFolderOfOtherDataIsRefusedAndLeftUntouched(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "000001.log"), []byte("somebody's"), 0o600))
	_, err := open(dir)
	assert.ErrorContains(t, err, "no LaneMQ store")
	assert.Equal(t, map[string]string{"000001.log": "somebody's"}, contents(t, dir))

	_, err = open(filepath.Join(dir, "000001.log"))
	assert.ErrorContains(t, err, "not a directory")
}

func TestAFolderInUseIsRefused(t *testing.T) {
	dir := t.TempDir()
	s, err := open(dir)
	require.NoError(t, err)
	_, err = open(dir)
	assert.ErrorContains(t, err, "in use by another broker")
	require.NoError(t, s.Close())
}
