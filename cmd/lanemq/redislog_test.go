package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/testenv"
)

func TestServeLogsForTheRedisClient(t *testing.T) {
	var stopped string
	require.True(t, t.Run("Redis runs only this long", func(t *testing.T) { stopped = testenv.Redis(t) }))
	s := startServer(t, "--data", t.TempDir(), "--dedup", stopped)
	publisher := execute(t, numbers(1, 1), "publish", "t", "--dedup-field", "n", "--addr", s.addr)
	eventually(t, func() bool {
		return strings.Contains(s.stderr.String(), `level=WARN msg="redis client" said="connection pool: failed to dial`)
	})
	publisher.interrupt()
	s.interrupt()
	s.succeeds(t)
}

func TestTheRedisLogCountsWhatItOmits(t *testing.T) {
	var l redisLog
	began := time.Now()
	var omissions []int
	for since := time.Duration(0); since <= 2*redisLogInterval; since += redisLogInterval / 10 {
		if omitted, ok := l.admit(began.Add(since)); ok {
			omissions = append(omissions, omitted)
		}
	}
	require.Equal(t, []int{0, 9, 9}, omissions)
}
