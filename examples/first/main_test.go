package main

import (
	"context"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanetest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestTwoRunsStoreAndBillTheOrderOnce(t *testing.T) {
	b, url := lanetest.Start(t), testenv.Postgres(t)
	client := b.Client()
	admin := client.Admin()
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())

	for round := range 2 {
		// Once this is handled, the run has come as far as its router.
		_, err := producer.Publish(t.Context(), lanemq.Message{Topic: "orders", Payload: []byte("probe")})
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan struct{})
		go func() {
			defer close(done)
			run(ctx, []string{b.Addr()}, url)
		}()
		require.Eventually(t, func() bool {
			topic, err := admin.Topic(t.Context(), "orders")
			billing, joined := topic.Groups["billing"]
			return err == nil && joined && billing.Backlog == 0
		}, time.Minute, 10*time.Millisecond)
		stop()
		<-done

		topic, err := admin.Topic(t.Context(), "orders")
		require.NoError(t, err)
		require.EqualValues(t, 1+(round+1), topic.Stored, "the event and the probes")
		for _, table := range []string{"orders", "invoices"} {
			var ids []string
			require.NoError(t, conn.QueryRow(t.Context(), "SELECT array_agg(id) FROM "+table+" WHERE id <> 'probe'").Scan(&ids))
			require.Equal(t, []string{"A1"}, ids, table)
		}
	}
}

func TestTheREADMEQuotesTheProgram(t *testing.T) {
	program, err := os.ReadFile("main.go")
	require.NoError(t, err)
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	function := regexp.MustCompile(`(?ms)^func run\(.*?^}$`)
	require.NotEmpty(t, function.Find(program))
	require.Equal(t, string(function.Find(program)), string(function.Find(readme)))
}
