package lanemill

import (
	"errors"
	"io"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestClientsLogReachesWatermillsLogger(t *testing.T) {
	capture := watermill.NewCaptureLogger()
	log := newLogger(capture).With("topic", "orders")
	log.Warn("no stream", "error", io.EOF)
	log.Warn("lost lease")
	log.WithGroup("run").Info("started", "key", "uk")
	log.Debug("detail")

	got := capture.Captured()
	require.Len(t, got[watermill.ErrorLogLevel], 2)
	assert.Equal(t, io.EOF, got[watermill.ErrorLogLevel][0].Err)
	assert.Equal(t, watermill.LogFields{"topic": "orders"}, got[watermill.ErrorLogLevel][0].Fields)
	assert.Equal(t, errors.New("lost lease"), got[watermill.ErrorLogLevel][1].Err)
	require.Len(t, got[watermill.InfoLogLevel], 1)
	assert.Equal(t, watermill.LogFields{"topic": "orders", "run.key": "uk"}, got[watermill.InfoLogLevel][0].Fields)
	assert.Len(t, got[watermill.DebugLogLevel], 1)
}
