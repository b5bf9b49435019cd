package postgres_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/pgpool"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

func TestAConnectionThatIsTooSlowForOneCallServesTheNext(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	host := hostPattern.FindString(url)
	link := proxy.Start(t, host)
	config, err := pgpool.Parse(strings.Replace(url, host, link.Addr(), 1)+"&connect_timeout=60", "")
	require.NoError(t, err)
	pool := pgpool.New(config, pgpool.Options{Sizes: []int{1}})
	defer pool.Close()

	link.HoldReplies()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, pool.Query(ctx, 0, nil, "SELECT 1"), context.DeadlineExceeded)
	link.Restore()

	require.Eventually(t, func() bool { return pool.LocalIP().IsValid() }, patience, poll, "the attempt ended with its caller")
	require.NoError(t, pool.Query(t.Context(), 0, nil, "SELECT 1"))
	connect(t, url).await(1, "SELECT count(*)"+ours)
}
