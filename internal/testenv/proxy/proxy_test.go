package proxy_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

const (
	patience = 10 * time.Second       // for what must happen
	quiet    = 100 * time.Millisecond // for what must not
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a proxy in front of a listener; the test plays both ends.
type rig struct {
	*proxy.Proxy
	t      *testing.T
	target *net.TCPListener
}

func newRig(t *testing.T) rig {
	target, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = target.Close() })
	return rig{proxy.Start(t, target.Addr().String()), t, target}
}

func (r rig) dial() net.Conn {
	client, err := net.DialTimeout("tcp", r.Addr(), patience)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (r rig) connect() (client, server net.Conn) {
	client = r.dial()
	require.NoError(r.t, r.target.SetDeadline(time.Now().Add(patience)))
	server, err := r.target.Accept()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = server.Close() })
	return client, server
}

func send(t *testing.T, c net.Conn) {
	t.Helper()
	_, err := c.Write([]byte("x"))
	require.NoError(t, err)
}

func read(c net.Conn, wait time.Duration) error {
	if err := c.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return err
	}
	_, err := c.Read(make([]byte, 1))
	return err
}

func requirePasses(t *testing.T, from, to net.Conn) {
	t.Helper()
	send(t, from)
	require.NoError(t, read(to, patience))
}

func requireDropped(t *testing.T, from, to net.Conn) {
	t.Helper()
	send(t, from)
	require.ErrorIs(t, read(to, quiet), os.ErrDeadlineExceeded)
}

func requireClosed(t *testing.T, conns ...net.Conn) {
	t.Helper()
	for _, c := range conns {
		err := read(c, patience)
		require.Error(t, err)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	}
}

func (r rig) requireWorks() {
	r.t.Helper()
	client, server := r.connect()
	requirePasses(r.t, client, server)
	requirePasses(r.t, server, client)
}

func TestHalfCloseLeavesTheReplyOpen(t *testing.T) {
	client, server := newRig(t).connect()
	requirePasses(t, client, server)
	require.NoError(t, client.(*net.TCPConn).CloseWrite())
	require.ErrorIs(t, read(server, patience), io.EOF)
	requirePasses(t, server, client)
	require.NoError(t, server.Close())
	requireClosed(t, client)
}

func TestTargetDown(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.target.Close())
	requireClosed(t, r.dial())
}

func TestCut(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Cut()
	requireClosed(t, client, server)
	r.requireWorks()
}

func TestRefuse(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Refuse()
	requireClosed(t, client, server, r.dial())
	r.Restore()
	r.requireWorks()
}

func TestFreeze(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Freeze()
	requireDropped(t, client, server)
	requireDropped(t, server, client)

	lateClient, lateServer := r.connect()
	requireDropped(t, lateClient, lateServer)
	require.NoError(t, lateServer.Close())
	require.ErrorIs(t, read(lateClient, quiet), os.ErrDeadlineExceeded, "a close must not pass")

	r.Restore()
	requireClosed(t, client, server, lateClient)
	r.requireWorks()
}

func TestDropReplies(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.DropReplies()
	requirePasses(t, client, server)
	requireDropped(t, server, client)

	lateClient, lateServer := r.connect()
	requirePasses(t, lateClient, lateServer)
	requireDropped(t, lateServer, lateClient)

	r.Restore()
	requireClosed(t, client, server, lateClient, lateServer)
	r.requireWorks()
}

func TestRestoreSparesHealthyConnections(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Restore()
	requirePasses(t, client, server)
}

func TestEndOfTestClosesFrozenConnections(t *testing.T) {
	r := newRig(t)
	var client, server net.Conn
	t.Run("owner", func(t *testing.T) {
		r.Proxy = proxy.Start(t, r.target.Addr().String())
		client, server = r.connect()
		r.Freeze()
	})
	requireClosed(t, client, server)
}
