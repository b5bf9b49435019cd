//go:build unix

package integration

import (
	"context"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
)

const (
	restarts = 4
	// betweenRestarts is more than the consumers can have in hand, so that
	// each process of the server gets to deliver.
	betweenRestarts = 3000
)

// underLoad keeps sending while it stops and restarts the server several
// times, and returns how many messages it sent.
func underLoad(t *testing.T, s *server, delivered *audit, stop func(), send func(lanemq.Message) error) (sent int) {
	t.Helper()
	ctx, enough := context.WithCancel(t.Context())
	defer enough()
	var sender errgroup.Group
	sender.Go(func() error {
		for ctx.Err() == nil {
			if sent-delivered.count() > maxAhead {
				time.Sleep(time.Millisecond)
				continue
			}
			if err := send(event(sent)); err != nil {
				return err
			}
			sent++
		}
		return nil
	})
	for range restarts {
		delivered.await(t, delivered.count()+betweenRestarts)
		stop()
		s.restart()
	}
	delivered.await(t, delivered.count()+betweenRestarts)
	enough()
	require.NoError(t, sender.Wait())
	return sent
}

func TestKilledServerLosesAndRepeatsNothing(t *testing.T) {
	s := serve(t)
	var delivered audit
	var consumers []*lanemq.Consumer
	for range 2 {
		consumer, err := s.client().Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "g"},
			func(_ context.Context, d *lanemq.Delivery) error {
				delivered.note(d.Payload)
				return nil
			})
		require.NoError(t, err)
		consumers = append(consumers, consumer)
	}
	client := s.client()
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)

	var results []*lanemq.Result
	sent := underLoad(t, s, &delivered, func() { s.kill() }, func(m lanemq.Message) error {
		results = append(results, producer.PublishAsync(t.Context(), m))
		return nil
	})
	for n, result := range results {
		acks, err := result.Wait()
		require.NoError(t, err)
		require.EqualValues(t, n, acks[0].Offset)
	}
	delivered.await(t, sent)
	eventually(t, "all is confirmed", func() bool { return status(t, client).Groups["g"].Backlog == 0 })
	for _, consumer := range consumers {
		require.NoError(t, consumer.Close())
	}

	s.kill()
	s.restart()
	require.Zero(t, status(t, client).Groups["g"].Backlog, "confirms were durable when Close returned")
	requireStoredOnce(t, s, sent)
	t.Logf("%d messages, %d replayed", sent, delivered.replays)
}

// throughThePrograms runs the load through one publish and two consumes.
func throughThePrograms(t *testing.T, stop func(*server)) {
	s := serve(t)
	// One pipe for both, which keeps the order in which they printed.
	var delivered audit
	printed, stdout := pipe(t)
	consumers := []*process{s.consume(stdout, "g", "--concurrency", "8"), s.consume(stdout, "g")}
	require.NoError(t, stdout.Close())
	var reader errgroup.Group
	reader.Go(func() error {
		_, err := io.Copy(&delivered, printed)
		return err
	})
	client := s.client()
	eventually(t, "both have joined", func() bool { return status(t, client).Groups["g"].Consumers == 2 })

	stdin, feed := pipe(t)
	publisher := s.publish(stdin, keyFlags...)
	require.NoError(t, stdin.Close())
	sent := underLoad(t, s, &delivered, func() { stop(s) }, func(m lanemq.Message) error {
		_, err := feed.Write(append(m.Payload, '\n'))
		return err
	})
	require.NoError(t, feed.Close())
	publisher.succeeds()
	require.Equal(t, strconv.Itoa(sent)+" messages stored\n", publisher.stderr.String())

	delivered.await(t, sent)
	for _, consumer := range consumers {
		consumer.signal(syscall.SIGTERM)
		consumer.succeeds()
	}
	require.NoError(t, reader.Wait())
	requireStoredOnce(t, s, sent)
	t.Logf("%d messages, %d replayed", sent, delivered.replays)
}

func TestPublishAndConsumeRideOutKills(t *testing.T) {
	throughThePrograms(t, func(s *server) { s.kill() })
}

func TestSIGTERMDrainsUnderLoad(t *testing.T) {
	throughThePrograms(t, func(s *server) {
		s.signal(syscall.SIGTERM)
		s.succeeds()
		require.Contains(t, s.stderr.String(), "msg=drained")
	})
}

func TestKilledConsumerHandsOverWhatItHeld(t *testing.T) {
	const count = 20_000 // far more than a pipe holds
	s := serve(t)
	s.publish(strings.NewReader(events(count)), keyFlags...).succeeds()

	// It cannot finish while nobody reads, so it dies holding messages.
	printed, stdout := pipe(t)
	first := s.consume(stdout, "g", "--concurrency", "8")
	require.NoError(t, stdout.Close())
	var delivered audit
	require.NoError(t, printed.SetReadDeadline(time.Now().Add(patience)))
	_, err := io.CopyN(&delivered, printed, 10_000)
	require.NoError(t, err)
	first.kill()
	_, err = io.Copy(&delivered, printed)
	require.NoError(t, err)
	require.Less(t, delivered.count(), count)

	// Its lease outlasts this --idle.
	s.consume(&delivered, "g", "--idle", "500ms").succeeds()
	require.Empty(t, delivered.faults)
	require.Equal(t, count, delivered.count())
}
