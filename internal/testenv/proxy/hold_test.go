package proxy_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHeldBytesArriveLate(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()

	r.HoldRequests()
	requireDropped(t, client, server)
	requirePasses(t, server, client)
	r.Restore()
	require.NoError(t, read(server, patience))

	r.HoldReplies()
	requireDropped(t, server, client)
	requirePasses(t, client, server)
	r.Restore()
	require.NoError(t, read(client, patience))
}

func TestForgetSparesNewConnections(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Forget()
	requireDropped(t, client, server)
	requireDropped(t, server, client)
	r.requireWorks()
	r.Restore()
	requireClosed(t, client, server)
}
