package redis

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/broker/internal/window/windowtest"
	"github.com/lanemq/lanemq/internal/diagnosis"
	"github.com/lanemq/lanemq/internal/testenv"
)

// Any other error of Check keeps a node from starting.
func TestAServerThatCannotSaveIsOnlyDown(t *testing.T) {
	t.Parallel()
	url, mend := testenv.RedisThatCannotSave(t)
	s := open(t, url)
	err := s.Check(t.Context())
	require.ErrorContains(t, err, "MISCONF")
	require.ErrorIs(t, err, window.ErrUnreachable)
	var r diagnosis.Report
	s.Examine(t.Context(), &r)
	require.Len(t, r.Findings, 1)
	assert.Contains(t, r.Findings[0].Advice, "disk")

	mend()
	windowtest.Add(t, s, partition, first)
	windowtest.Expect(t, s, partition, ids, windowtest.Mark(1), first.Entries)
}

func TestAUserWithoutAPasswordLogsIn(t *testing.T) {
	t.Parallel()
	url := testenv.Redis(t)
	testenv.RedisDo(t, url, "ACL", "SETUSER", "node", "on", "nopass", "~*", "+@all")
	_, server, _ := strings.Cut(url, "@")
	s := open(t, "redis://node@"+server)
	require.NoError(t, s.Check(t.Context()))
	assert.Equal(t, "node", s.client.Do(t.Context(), "ACL", "WHOAMI").Val())
}
