package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestEveryGroupGoesOnAfterAMoveFromPebbleToPostgreSQL(t *testing.T) {
	data, store, file := t.TempDir(), testenv.Postgres(t), filepath.Join(t.TempDir(), "backup")
	consume := func(b *brokertest.Broker, group, count string) string {
		return execute(t, "", "consume", "orders", "--addr", b.Addr(), "--group", group, "--count", count).succeeds(t)
	}
	const one, two, three = `{"k":"a","n":1}` + "\n", `{"k":"a","n":2}` + "\n", `{"k":"a","n":3}` + "\n"
	single := brokertest.Start(t, broker.Config{Dir: data})
	execute(t, one+two+three, "publish", "orders", "--addr", single.Addr(), "--key-field", "k").succeeds(t)
	require.Equal(t, one, consume(single, "slow", "1"))
	require.Equal(t, one+two, consume(single, "fast", "2"))
	execute(t, "", "export", "--data", data, file).fails(t, "in use")
	execute(t, "", "mark-restored", "--data", data).fails(t, "in use")

	export := execute(t, "", "export", "--addr", single.Addr(), file)
	require.Empty(t, export.succeeds(t))
	require.Contains(t, export.stderr.String(), "topics 1, partitions 1")
	execute(t, "", "import", "--check", file).succeeds(t)
	execute(t, "", "import", "--store", store, "--store-schema", "moved", file).succeeds(t)
	execute(t, "", "import", "--store", store, "--store-schema", "moved", file).fails(t, "not empty")
	cluster := brokertest.Start(t, broker.Config{Stores: []string{store}, Schema: "moved"})
	require.Equal(t, two, consume(cluster, "slow", "1"))
	require.Equal(t, three, consume(cluster, "fast", "1"))

	// And back, through a pipe, while the cluster runs.
	back := t.TempDir()
	piped := execute(t, "", "export", "--store", store, "--store-schema", "moved", "-").succeeds(t)
	execute(t, piped, "import", "--data", back, "-").succeeds(t)
	require.Contains(t, execute(t, "", "mark-restored", "--data", back).succeeds(t), "flagged")
	require.Equal(t, three, consume(brokertest.Start(t, broker.Config{Dir: back}), "slow", "1"))
}

func TestAFailedExportOrImportChangesNoFile(t *testing.T) {
	dir := t.TempDir()
	missing, file := filepath.Join(dir, "missing"), filepath.Join(dir, "backup")
	require.NoError(t, os.WriteFile(file, []byte("yesterday's"), 0o600))
	for want, args := range map[string][]string{
		"no LaneMQ store":         {"export", "--data", missing, file},
		"no LaneMQ store in the":  {"mark-restored", "--data", missing},
		"not a plain file":        {"export", "--data", missing, dir},
		"cannot write":            {"export", "--data", missing, filepath.Join(missing, "backup")},
		"--data DIR or --store":   {"import", file},
		"--addr cannot be used":   {"export", "--addr", "nowhere", "--data", missing, file},
		"expected one file":       {"export", "--data", missing},
		"cannot be used together": {"import", "--data", missing, "--store", "x", file},
		"needs --store":           {"import", "--data", missing, "--store-schema", "x", file},
		"not a LaneMQ export":     {"import", "--data", missing, file},
		"no such file":            {"import", "--data", missing, missing},
		"is a directory":          {"import", "--data", missing, dir},
		"is empty":                {"import", "--data", missing, "-"},
	} {
		execute(t, "", args...).fails(t, want)
	}
	left, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	require.Equal(t, []string{file}, left)
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, "yesterday's", string(content))
}
