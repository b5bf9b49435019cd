//go:build unix

package testenv

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReplicas(t *testing.T) {
	var folder string
	t.Run("restart and fail over", func(t *testing.T) {
		r := ReplicatedPostgres(t, 2)
		folder = r.folder
		require.Equal(t, 2, strings.Count(r.URL(), ","))
		ask := func(attrs, sql string) string {
			return query(t, connect(t, r.URL()+"&target_session_attrs="+attrs), sql)
		}
		const standbys = "SELECT count(*)::text FROM pg_stat_replication WHERE sync_state = 'sync'"
		const rows = "SELECT count(*)::text FROM t"
		_, err := connect(t, r.URL()).Exec(t.Context(), "CREATE TABLE t AS SELECT 'first' AS name")
		require.NoError(t, err)

		r.KillPrimary()
		require.Equal(t, "on", ask("any", "SHOW transaction_read_only"))
		r.RestartPrimary()
		require.Equal(t, "2", ask("read-write", standbys))

		r.KillPrimary()
		r.Promote()
		require.Equal(t, "1", ask("read-write", standbys))
		ask("read-write", "INSERT INTO t VALUES ('second') RETURNING name")
		r.RestartOldPrimary()
		require.Equal(t, "on", ask("any", "SHOW transaction_read_only"))
		require.Equal(t, "1", ask("any", rows))
		require.Equal(t, "2", ask("read-write", rows))
	})
	require.NoDirExists(t, folder)
}
