package pebble_test

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/store"
)

func readFile(t *testing.T, files vfs.FS, path string) []byte {
	file, err := files.Open(path)
	require.NoError(t, err)
	defer file.Close()
	data, err := io.ReadAll(file)
	require.NoError(t, err)
	return data
}

// replaceFile removes the file if data is nil.
func replaceFile(t *testing.T, files vfs.FS, path string, data []byte) {
	require.NoError(t, files.RemoveAll(path))
	if data != nil {
		file, err := files.Create(path, vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		_, err = file.Write(bytes.Clone(data))
		require.NoError(t, err)
		require.NoError(t, file.Close())
	}
}

func damages(data []byte) map[string][]byte {
	all := map[string][]byte{"removed": nil}
	if len(data) > 0 {
		all["cut short"] = data[:len(data)*3/4]
		for _, at := range []int{0, len(data) / 2, len(data) - 1} {
			flipped := bytes.Clone(data)
			flipped[at] ^= 4
			all[fmt.Sprint("with a bit flipped at ", at)] = flipped
		}
	}
	return all
}

func readAll(t *testing.T, files vfs.FS) ([][]byte, error) {
	s, err := openOn(files)
	if err != nil {
		return nil, err
	}
	defer func() { require.NoError(t, s.Close()) }()
	return batchesOf(t, s, 1)
}

func TestDamageToAnyFileIsHarmlessOrAnErrorThatDeletesNothing(t *testing.T) {
	t.Parallel()
	intact := vfs.NewCrashableMem()
	s := claimed(t, intact)
	for n, size := range []int{4000, 2000, 100} {
		require.NoError(t, put(t, s, n+1, size))
	}
	want, err := batchesOf(t, s, 1)
	require.NoError(t, err)
	require.NoError(t, s.Close())
	names, err := intact.List("data")
	require.NoError(t, err)

	noticed := map[string]bool{}
	for _, name := range slices.Sorted(slices.Values(names)) {
		path := "data/" + name
		original := readFile(t, intact, path)
		for how, damaged := range damages(original) {
			files := vfs.NewMem()
			_, err := vfs.Clone(intact, files, "data", "data")
			require.NoError(t, err)
			replaceFile(t, files, path, damaged)
			got, err := readAll(t, files)
			if err != nil {
				for _, kind := range []string{"MANIFEST", "marker.manifest", ".sst", ".blob"} {
					if strings.Contains(name, kind) {
						require.ErrorIs(t, err, store.ErrCorrupt, "%s %s", name, how)
						noticed[kind] = true
					}
				}
				replaceFile(t, files, path, original)
				got, err = readAll(t, files)
				require.NoError(t, err, "%s %s, and put back", name, how)
			}
			require.True(t, slices.EqualFunc(want, got, bytes.Equal), "%s %s: %d batches of %d", name, how, len(got), len(want))
		}
	}
	require.Len(t, noticed, 4)
}
