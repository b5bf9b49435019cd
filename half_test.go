package lanemq_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

var shop = lanemq.ProducerConfig{Group: "shop"}

func startImpatientBroker(t *testing.T) *brokertest.Broker {
	t.Parallel()
	return brokertest.Start(t, broker.Config{CheckAfter: 10 * time.Millisecond, MaxCheckInterval: 20 * time.Millisecond})
}

func prepare(t *testing.T, producer *lanemq.Producer, messages ...lanemq.Message) *lanemq.Transaction {
	t.Helper()
	tx, err := producer.NewTransaction(t.Context(), messages...)
	require.NoError(t, err)
	require.NoError(t, producer.Prepare(t.Context(), tx))
	return tx
}

func addChecker(t *testing.T, client *lanemq.Client, checker lanemq.Checker) {
	newProducer(t, client, lanemq.ProducerConfig{Group: shop.Group, Checker: checker})
}

func always(verdict lanemq.Verdict) lanemq.Checker {
	return func(context.Context, lanemq.Check) (lanemq.Verdict, error) { return verdict, nil }
}

func TestAHalfHoldsItsPlaceAndBlocksOnlyItsLane(t *testing.T) {
	client := startBroker(t).Client()
	producer := newProducer(t, client, shop)
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{}, got.handle)
	first := prepare(t, producer, message("A", 1), message("A", 2))
	dropped := prepare(t, producer, message("A", 0), message("", 0))
	require.NoError(t, producer.Commit(t.Context(), prepare(t, producer, message("A", 3))))
	publish(t, client, message("A", 4), message("B", 1))
	assert.Equal(t, []string{"B1"}, got.await(t, 1))

	require.NoError(t, producer.Commit(t.Context(), first))
	assert.Equal(t, []string{"B1", "A1", "A2"}, got.await(t, 3))
	require.NoError(t, producer.Rollback(t.Context(), dropped))
	assert.Equal(t, []string{"B1", "A1", "A2", "A3", "A4"}, got.await(t, 5))
	assert.ElementsMatch(t, got.payloads(), drain(t, client, "late"))
}

func TestRepeatedCommitsGiveOneDeliveryAndOneAnswer(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	tx := prepare(t, newProducer(t, client, shop), message("A", 1))
	stored := &lanemq.Transaction{ID: tx.ID, Partitions: tx.Partitions}
	for range 2 {
		var commits sync.WaitGroup
		for range 10 {
			producer := newProducer(t, client, shop)
			commits.Go(func() { assert.NoError(t, producer.Commit(t.Context(), stored)) })
		}
		commits.Wait()
		producer := newProducer(t, client, shop)
		assert.ErrorIs(t, producer.Rollback(t.Context(), stored), lanemq.ErrDecided)
		assert.ErrorIs(t, producer.Prepare(t.Context(), tx), lanemq.ErrDecided)
		b.Restart()
	}
	assert.Equal(t, []string{"A1"}, drain(t, client, "g"))
}

func TestACommitAfterARollbackByCheckBackFails(t *testing.T) {
	client := startImpatientBroker(t).Client()
	producer := newProducer(t, client, lanemq.ProducerConfig{Group: shop.Group, Checker: always(lanemq.VerdictRollback)})
	tx := prepare(t, producer, message("A", 1))
	eventually(t, "the check-back", func() bool { return status(t, client).Undecided == 0 })
	err := producer.Commit(t.Context(), tx)
	require.ErrorIs(t, err, lanemq.ErrDecided)
	assert.ErrorContains(t, err, "rolled back")
	assert.Empty(t, drain(t, client, "g"))
}

func TestAHalfStaysInDoubtUntilItsProducerGroupReturns(t *testing.T) {
	b := startImpatientBroker(t)
	gone := b.Client()
	producer := newProducer(t, gone, shop)
	tx, err := producer.NewTransaction(t.Context(),
		lanemq.Message{Topic: topic, Key: "A", SubKey: "1", Payload: []byte("A1")}, lanemq.Message{Topic: "invoices"})
	require.NoError(t, err)
	tx.Database = uuid.New()
	require.NoError(t, producer.Prepare(t.Context(), tx))
	require.NoError(t, gone.Close())

	client := b.Client()
	newProducer(t, client, lanemq.ProducerConfig{Group: "another", Checker: always(lanemq.VerdictRollback)})
	b.Restart()
	eventually(t, "doubt", func() bool { return status(t, client).InDoubt == 1 })

	checks := make(chan lanemq.Check, 16)
	addChecker(t, client, func(_ context.Context, check lanemq.Check) (lanemq.Verdict, error) {
		checks <- check
		return lanemq.VerdictCommit, nil
	})
	assert.ElementsMatch(t, []lanemq.Check{
		{Transaction: tx.ID, Database: tx.Database, Topic: topic, Key: "A", SubKey: "1"},
		{Transaction: tx.ID, Database: tx.Database, Topic: "invoices"},
	}, []lanemq.Check{receive(t, checks), receive(t, checks)})
	assert.Equal(t, []string{"A1"}, drain(t, client, "g"))
	assert.Zero(t, status(t, client).InDoubt)
}

func TestOneBrokenCheckAmongTenThousandStaysInDoubtAlone(t *testing.T) {
	client := startImpatientBroker(t).Client()
	producer := newProducer(t, client, shop)
	const halves, writers = 10_000, 100
	var prepares sync.WaitGroup
	for w := range writers {
		prepares.Go(func() {
			for i := w; i < halves; i += writers {
				tx, err := producer.NewTransaction(t.Context(), message(fmt.Sprint(i), 0))
				if assert.NoError(t, err) {
					assert.NoError(t, producer.Prepare(t.Context(), tx))
				}
			}
		})
	}
	prepares.Wait()

	var failures atomic.Int32
	addChecker(t, client, func(_ context.Context, check lanemq.Check) (lanemq.Verdict, error) {
		if check.Key != "0" {
			return lanemq.VerdictCommit, nil
		}
		if failures.Add(1)%2 == 0 {
			panic("no such order")
		}
		return lanemq.VerdictRollback, errors.New("the error counts, not the verdict")
	})
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{}, got.handle)
	assert.NotContains(t, got.await(t, halves-1), "00")
	eventually(t, "more check-backs", func() bool { return failures.Load() > 4 })
	s := status(t, client)
	assert.Equal(t, []uint64{1, 1}, []uint64{s.Undecided, s.InDoubt})
}

func TestAnotherMemberIsAskedWhenOneCannotTell(t *testing.T) {
	client := startImpatientBroker(t).Client()
	asked := make(chan struct{}, 1)
	addChecker(t, client, func(context.Context, lanemq.Check) (lanemq.Verdict, error) {
		select {
		case asked <- struct{}{}:
		default:
		}
		return lanemq.VerdictUnknown, nil
	})
	prepare(t, newProducer(t, client, shop), message("A", 1))
	receive(t, asked)
	addChecker(t, client, always(lanemq.VerdictCommit))
	assert.Equal(t, []string{"A1"}, drain(t, client, "g"))
}

func TestATransactionsMistakesAreNamed(t *testing.T) {
	client := startBroker(t).Client()
	_, err := newProducer(t, client, lanemq.ProducerConfig{}).NewTransaction(t.Context(), message("A", 1))
	assert.ErrorContains(t, err, "ProducerConfig.Group")

	producer := newProducer(t, client, shop)
	large := lanemq.Message{Topic: topic, Payload: make([]byte, lanemq.MaxPayloadBytes)}
	_, err = producer.NewTransaction(t.Context(), large, large)
	assert.ErrorIs(t, err, lanemq.ErrTooLarge)

	tx, err := producer.NewTransaction(t.Context(), large)
	require.NoError(t, err)
	assert.ErrorIs(t, producer.Commit(t.Context(), tx), lanemq.ErrNotFound)
	assert.ErrorIs(t, producer.Prepare(t.Context(), &lanemq.Transaction{ID: tx.ID, Partitions: tx.Partitions}), lanemq.ErrInvalid)
}
