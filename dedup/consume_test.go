package dedup_test

import (
	"context"
	"log"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

func publish(t *testing.T, client *lanemq.Client, ids ...string) {
	t.Helper()
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	for _, id := range ids {
		_, err = producer.Publish(t.Context(), lanemq.Message{Topic: "orders", Key: "k", ID: id})
		require.NoError(t, err)
	}
}

// drain runs handler until the group has confirmed every message.
func drain(t *testing.T, client *lanemq.Client, handler lanemq.Handler) {
	t.Helper()
	cfg := lanemq.ConsumerConfig{Topic: "orders", Group: "g", Lease: time.Minute, MinBackoff: time.Millisecond}
	consumer, err := client.Consume(t.Context(), cfg, handler)
	require.NoError(t, err)
	sqltest.Until(t, "the confirms", func() bool {
		status, err := client.Admin().Topic(t.Context(), "orders")
		require.NoError(t, err)
		return status.Groups["g"].Backlog == 0
	})
	require.NoError(t, consumer.Close())
}

func TestHandlerThatFailsOnceRunsAgainWithOneEffect(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		client := brokertest.Start(t, broker.Config{}).Client()
		publish(t, client, "errs", "panics", "errs", "panics")
		var runs atomic.Int32
		// With one connection, a transaction that was left open would stop the next.
		drain(t, client, open(t, d.Again(1), dedup.InboxConfig{}).handler(func(ctx context.Context, tx sqltest.Tx, m *lanemq.Delivery) error {
			runs.Add(1)
			if err := effect(ctx, tx, m); err != nil || m.Attempt > 1 {
				return err
			}
			if m.ID == "panics" {
				panic("boom")
			}
			return errOnPurpose
		}))
		assert.EqualValues(t, 4, runs.Load())
		assert.Equal(t, 2, d.Int(countEffects))
	})
}

const doomedFlag = "-doomed-consumer"

// runDoomedConsumer is a process that kills itself, before or after its
// handler's commit, and so never confirms.
func runDoomedConsumer(addr, driver, url, when string) {
	ctx, cancel := context.WithTimeout(context.Background(), sqltest.Patience)
	dieIf := func(now string, err error) error {
		if err == nil && when == now {
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			<-ctx.Done()
		}
		return err
	}
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{addr}})
	exitOn(err)
	d, err := sqltest.Connect(ctx, driver, url, 2)
	exitOn(err)
	in, err := newInbox(ctx, d, dedup.InboxConfig{})
	exitOn(err)
	handle := in.handler(func(ctx context.Context, tx sqltest.Tx, m *lanemq.Delivery) error {
		return dieIf("before", effect(ctx, tx, m))
	})
	_, err = client.Consume(ctx, lanemq.ConsumerConfig{Topic: "orders", Group: "g", Lease: 500 * time.Millisecond},
		func(ctx context.Context, m *lanemq.Delivery) error { return dieIf("after", handle(ctx, m)) })
	exitOn(err)
	<-ctx.Done()
	cancel()
	log.Fatal("still alive")
}

func TestKilledHandlerHasOneEffect(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, broker.Config{})
		client, in := b.Client(), open(t, d, dedup.InboxConfig{})
		publish(t, client, "1")
		for effects, when := range []string{"before", "after"} {
			output, err := exec.CommandContext(t.Context(), os.Args[0], doomedFlag, b.Addr(), d.Driver, d.URL, when).CombinedOutput()
			require.ErrorContains(t, err, "killed", "%s", output)
			require.Equal(t, effects, d.Int(countEffects))
		}

		drain(t, client, in.handler(effect))
		assert.Equal(t, 1, d.Int(countEffects))
		assert.Positive(t, d.Int("SELECT repeats FROM {dedup_inbox}"))
	})
}
