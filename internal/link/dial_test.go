package link_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// Go reads the proxy's variables once in a process, so no test here may dial before this one.
func TestAProxyInTheEnvironmentGetsNoConnection(t *testing.T) {
	reached := make(chan string, 2)
	listen := func(name string) (port string) {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, listener.Close()) })
		go func() {
			if conn, err := listener.Accept(); err == nil {
				reached <- name
				_ = conn.Close()
			}
		}()
		_, port, err = net.SplitHostPort(listener.Addr().String())
		require.NoError(t, err)
		return port
	}
	t.Setenv("HTTPS_PROXY", "http://127.0.0.1:"+listen("the proxy"))
	t.Setenv("NO_PROXY", "")
	t.Setenv("no_proxy", "")

	// Loopback is exempt from proxies by address, and by name only in lower case.
	conn, err := link.Transport{}.Dial("LOCALHOST:"+listen("the node"), new(wire.Codec))
	require.NoError(t, err)
	defer func() { assert.NoError(t, conn.Close()) }()
	conn.Connect()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	select {
	case name := <-reached:
		assert.Equal(t, "the node", name)
	case <-ctx.Done():
		require.FailNow(t, "nothing was dialled")
	}
}
