package broker_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestALookupThatHangsHoldsUpNoOtherProducer(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Dedup: testenv.Postgres(t)}
	b := brokertest.Start(t, cfg)
	waiting, other := connect(t, b.Addr()), connect(t, b.Addr())
	plain := lanemq.Message{Topic: topic, Key: "B"}
	other.send(plain)
	// On a machine that stalls, a lookup may run out of its time before the other is through.
	round := 0
	await(t, "a message passes a lookup that then succeeds", func() bool {
		round++
		waiting.publishAll(withIDs(fmt.Sprint("before", round), 1))
		awaitIndexed(t, b, cfg, 2*round-1)
		release := holdLock(t, cfg.Dedup, "LOCK lanemq_broker.window_marks")
		held, answer := withIDs(fmt.Sprint("held", round), 1), make(chan error, 1)
		go func() {
			_, err := waiting.Publish(t.Context(), held...)
			answer <- err
		}()
		await(t, "the lookup waits", func() bool { return countSQL(t, cfg.Dedup, lockWaitersSQL) != 0 || len(answer) > 0 })
		other.send(plain)
		release()
		err := <-answer
		if err != nil {
			require.ErrorIs(t, err, lanemq.ErrUnavailable)
			waiting.publishAll(held)
		}
		return err == nil
	})
}
