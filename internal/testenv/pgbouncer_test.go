//go:build unix

package testenv

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPgBouncer(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		env := newEnvironment(way)
		t.Cleanup(func() { require.NoError(t, env.close()) })
		direct := env.newDatabase(t)
		var pooled string
		t.Cleanup(func() { require.False(t, listening(t, pooled)) })
		pooled = env.newPgBouncer(t, direct)

		// In session mode, these clients would wait for each other for ever.
		name, backends := connect(t, direct).Config().Database, map[string]bool{}
		for range 3 * PgBouncerPoolSize {
			conn := connect(t, pooled+"&default_query_exec_mode=exec")
			require.Equal(t, name, query(t, conn, "SELECT current_database()::text"))
			backends[query(t, conn, "SELECT pg_backend_pid()::text")] = true
		}
		require.LessOrEqual(t, len(backends), PgBouncerPoolSize)
	})
}
