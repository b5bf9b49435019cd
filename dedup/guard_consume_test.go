package dedup_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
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

func TestGuardedHandlerThatFailsOnceRunsAgainWithOneEffect(t *testing.T) {
	eachServer(t, func(t *testing.T, p place) {
		client := brokertest.Start(t, broker.Config{}).Client()
		publish(t, client, "errs", "panics", "errs", "panics")
		var runs, effects atomic.Int32
		// With this lease, a claim that was not released would stop the retry.
		drain(t, client, p.guard(t, dedup.GuardConfig{Lease: time.Hour}).Handler(func(_ context.Context, m *lanemq.Delivery) error {
			runs.Add(1)
			switch {
			case m.Attempt > 1:
				effects.Add(1)
				return nil
			case m.ID == "panics":
				panic("boom")
			}
			return errOnPurpose
		}))
		assert.EqualValues(t, 4, runs.Load())
		assert.EqualValues(t, 2, effects.Load())
	})
}

// doomedWorkerVar has a doomed worker's arguments, one a line.
const doomedWorkerVar = "LANEMQ_TEST_DOOMED_WORKER"

// runDoomedWorker is a process that prints its idempotency key, in place of a
// payment call, and kills itself before or after the entry is completed.
func runDoomedWorker(t *testing.T, addr, driver, url, when string) {
	dieIf := func(now string, err error) error {
		if err == nil && when == now {
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			<-t.Context().Done()
		}
		return err
	}
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{addr}})
	require.NoError(t, err)
	handle := placeAt(t, driver, url).guard(t, dedup.GuardConfig{Lease: shortLease}).Handler(
		func(ctx context.Context, _ *lanemq.Delivery) error {
			fmt.Println(dedup.IdempotencyKey(ctx))
			return dieIf("before", nil)
		})
	_, err = client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: "orders", Group: "g", Lease: time.Second},
		func(ctx context.Context, m *lanemq.Delivery) error { return dieIf("after", handle(ctx, m)) })
	require.NoError(t, err)
	<-time.After(sqltest.Patience)
	log.Fatal("still alive")
}

func TestKilledGuardedHandlerRunsAgainWithTheSameKey(t *testing.T) {
	if args := strings.Split(os.Getenv(doomedWorkerVar), "\n"); len(args) == 4 {
		runDoomedWorker(t, args[0], args[1], args[2], args[3])
	}
	name := t.Name()
	eachServer(t, func(t *testing.T, p place) {
		b := brokertest.Start(t, broker.Config{})
		client := b.Client()
		publish(t, client, "1")
		var calls []string
		for _, when := range []string{"before", "after"} {
			worker := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+name+"$")
			worker.Env = append(os.Environ(), doomedWorkerVar+"="+strings.Join([]string{b.Addr(), p.driver, p.url, when}, "\n"))
			output, err := worker.Output()
			require.ErrorContains(t, err, "killed", "%s", output)
			calls = append(calls, strings.Fields(string(output))...)
		}
		require.Len(t, calls, 2)
		assert.Equal(t, calls[0], calls[1])

		drain(t, client, p.guard(t, dedup.GuardConfig{}).Handler(func(context.Context, *lanemq.Delivery) error {
			t.Error("the handler ran after its entry was done")
			return nil
		}))
	})
}
