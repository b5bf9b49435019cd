package lanetest_test

import (
	"context"
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanetest"
	"github.com/lanemq/lanemq/broker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func publish(t *testing.T, client *lanemq.Client, payload string) error {
	t.Helper()
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	_, err = producer.Publish(t.Context(), lanemq.Message{Topic: "orders", Key: "k", Payload: []byte(payload)})
	return err
}

func requireClosed(t *testing.T, addr string) {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	require.Error(t, err, "something listens on %s", addr)
}

func TestMessagesAndClientsOutliveARestart(t *testing.T) {
	b := lanetest.Start(t)
	client := b.Client()
	require.NoError(t, publish(t, client, "placed"))
	b.Stop()
	requireClosed(t, b.Addr())
	b.Restart()
	require.NoError(t, publish(t, client, "paid"))

	handled := make(chan string, 2)
	_, err := client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: "orders", Group: "g"},
		func(_ context.Context, d *lanemq.Delivery) error {
			handled <- string(d.Payload)
			return nil
		})
	require.NoError(t, err)
	for _, want := range []string{"placed", "paid"} {
		select {
		case got := <-handled:
			require.Equal(t, want, got)
		case <-time.After(time.Minute):
			t.Fatalf("%s has not come", want)
		}
	}
}

func TestBrokersShareNothing(t *testing.T) {
	first, second := lanetest.Start(t), lanetest.Start(t)
	require.NoError(t, publish(t, first.Client(), "placed"))
	_, err := second.Client().Admin().Topic(t.Context(), "orders")
	require.ErrorIs(t, err, lanemq.ErrNotFound)
}

func TestEverythingEndsWithTheTest(t *testing.T) {
	var addr string
	var client *lanemq.Client
	t.Run("owner", func(t *testing.T) {
		b := lanetest.Start(t)
		addr, client = b.Addr(), b.Client()
	})
	requireClosed(t, addr)
	_, err := client.NewProducer(lanemq.ProducerConfig{})
	require.ErrorIs(t, err, lanemq.ErrClosed)
}

func TestStartWithAProxy(t *testing.T) {
	b := lanetest.Start(t)
	proxy := lanetest.StartWith(t, broker.Config{Proxy: []string{b.Addr()}})
	require.NoError(t, publish(t, proxy.Client(), "placed"))
	status, err := b.Client().Admin().Topic(t.Context(), "orders")
	require.NoError(t, err)
	require.EqualValues(t, 1, status.Stored)
}

func TestItBringsNoTestLibraryAlong(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "lanemq/broker")
	require.NotRegexp(t, "testify|goleak|testcontainers", string(packages))
}
