package lanemq_test

import (
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func pullOne(t *testing.T, client *lanemq.Client, seat lanemq.Seat) (*lanemq.Puller, *lanemq.Run) {
	t.Helper()
	cfg := lanemq.ConsumerConfig{Topic: message("", 0).Topic, Group: "g", Lease: time.Minute, Grace: time.Millisecond, Seat: seat}
	puller, err := client.NewPuller(t.Context(), cfg)
	require.NoError(t, err)
	pulled := make(chan []*lanemq.Run, 1)
	go func() {
		runs, _ := puller.Pull(t.Context(), 1) // an error shows as none
		pulled <- runs
	}()
	runs := receive(t, pulled)
	require.Len(t, runs, 1)
	return puller, runs[0]
}

func TestASuccessorTakesItsSeatWithoutWaitingForTheLease(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	publish(t, client, message("k", 0))
	cutOff, link := through(t, b, time.Second)
	id := uuid.New()
	_, held := pullOne(t, cutOff, lanemq.Seat{ID: id, Term: 1})
	link.Refuse()

	_, run := pullOne(t, client, lanemq.Seat{ID: id, Term: 2})
	require.Equal(t, held.Deliveries[0].ID, run.Deliveries[0].ID)
	require.Equal(t, 1, status(t, client).Groups["g"].Consumers)
}

func TestFlushWaitsForTheBrokerToHaveTheConfirms(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	publish(t, client, message("k", 0))
	cutOff, link := through(t, b, time.Minute)
	puller, run := pullOne(t, cutOff, lanemq.Seat{})
	link.Refuse()
	require.NoError(t, run.Confirm())

	flushed := make(chan error, 1)
	go func() { flushed <- puller.Flush(t.Context()) }()
	select {
	case err := <-flushed:
		t.Fatalf("Flush returned %v while the broker was out of reach", err)
	case <-time.After(100 * time.Millisecond):
	}
	link.Restore()
	require.NoError(t, receive(t, flushed))
	require.Zero(t, status(t, client).Groups["g"].Backlog)
}
