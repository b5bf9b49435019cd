//go:build unix

package integration

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// The traffic is paced, so that it leaves the nodes time to renew their leases.
	eventsPerTick, eventTick = 12, 10 * time.Millisecond
	tellers, transferTick    = 2, 40 * time.Millisecond
)

// traffic is keyed and transactional load on every partition, with two
// consumers. Its clients know only the first node's address.
type traffic struct {
	t        *testing.T
	cluster  *trio
	producer *lanemq.Producer
	bank     *bank
	live     *witness

	senders errgroup.Group
	ended   chan struct{} // closed when no more is to be sent
	end     func()
	failure atomic.Pointer[error]

	sent    atomic.Int64
	results []*lanemq.Result // the sender's, until it ends
	// probes are the payloads that the test itself has had acked. No others may be stored.
	probes []string
}

// underTraffic runs faults, and then checks that no publish failed and that a
// running group and a fresh one each got exactly what was sent, in order.
func (c *trio) underTraffic(faults func(*traffic)) {
	t, seed := c.t, c.nodes[0]
	require.NoError(t, c.admin.CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: topicPartitions}))
	c.awaitSpread()

	// Deferred, because cleanups would kill a restarted node before the clients have left it.
	tr := &traffic{t: t, cluster: c, live: newWitness("live"), ended: make(chan struct{})}
	for range 2 {
		client := seed.client()
		defer func() { assert.NoError(t, client.Close()) }()
		tr.live.join(t, client)
	}
	client := seed.client()
	defer func() { assert.NoError(t, client.Close()) }()
	var err error
	tr.producer, err = client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	tr.bank = openBank(t, client)
	defer func() { assert.NoError(t, tr.bank.producer.Close()) }()

	ctx, abort := context.WithCancel(t.Context())
	tr.end = sync.OnceFunc(func() { close(tr.ended) })
	defer func() {
		tr.end()
		abort()
		_ = tr.senders.Wait() // the test has its verdict
	}()
	tr.every(ctx, eventTick, tr.publish)
	for range tellers {
		tr.every(ctx, transferTick, tr.bank.transfer)
	}

	tr.awaitProgress()
	faults(tr)
	tr.awaitProgress()
	tr.verify()
}

func (tr *traffic) every(ctx context.Context, interval time.Duration, send func(context.Context) error) {
	tr.senders.Go(func() error {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-tr.ended:
				return nil
			case <-ticker.C:
			}
			if err := send(ctx); err != nil {
				tr.failure.CompareAndSwap(nil, &err)
				return err
			}
		}
	})
}

// publish does not wait for acks, so a fault finds several of a lane's messages under way.
func (tr *traffic) publish(ctx context.Context) error {
	if len(tr.results)-tr.live.events.count() > maxAhead {
		return nil
	}
	for range eventsPerTick {
		result := tr.producer.PublishAsync(ctx, event(len(tr.results)))
		tr.results = append(tr.results, result)
		tr.sent.Add(1)
		// After an earlier failure its key is paused, which shows at once.
		select {
		case <-result.Done():
			if _, err := result.Wait(); err != nil {
				return err
			}
		default:
		}
	}
	return nil
}

// awaitProgress waits until every lane delivers events that are yet to be sent,
// and enough new transfers that some were rolled back and some checked back.
func (tr *traffic) awaitProgress() {
	tr.t.Helper()
	events, transfers := int(tr.sent.Load())+2*lanes, int(tr.bank.committed.Load())+2*lostCommitEvery
	eventually(tr.t, "new messages are delivered in every lane", func() bool {
		if err := tr.failure.Load(); err != nil {
			require.NoError(tr.t, *err)
		}
		return tr.live.has(tr.t, events, transfers)
	})
}

func (tr *traffic) verify() {
	t := tr.t
	tr.end()
	require.NoError(t, tr.senders.Wait())
	acked := map[position]string{}
	partitions := map[int]bool{}
	for n, result := range tr.results {
		acks, err := result.Wait()
		require.NoError(t, err, "message %d", n)
		acked[position{acks[0].Partition, acks[0].Offset}] = string(event(n).Payload)
		partitions[acks[0].Partition] = true
	}
	require.Equal(t, len(tr.results), len(acked), "two messages were acked with one offset")
	require.Len(t, partitions, topicPartitions)

	fresh := newWitness("fresh")
	consumer := fresh.join(t, tr.cluster.nodes[0].client())
	defer func() { assert.NoError(t, consumer.Close()) }()
	statements, transfers := tr.bank.statements(t), int(tr.bank.committed.Load())
	for _, w := range []*witness{tr.live, fresh} {
		// With no backlog, nothing that should not be there is still to come.
		eventually(t, "group "+w.group+" has confirmed everything", func() bool {
			status, err := tr.cluster.admin.Topic(t.Context(), topic)
			require.NoError(t, err)
			return w.has(t, len(acked), transfers) && status.Undecided == 0 && status.Groups[w.group].Backlog == 0
		})
		w.requireExactly(t, acked, statements, tr.probes)
	}
	t.Logf("%d events and %d transfers, %d of them by check-back; %d rolled back",
		len(acked), transfers, tr.bank.requireLostCommitsChecked(t), int(tr.bank.prepared.Load())-transfers)
}

// probeFor makes a message for the given partition.
func probeFor(partition int, what string) lanemq.Message {
	for n := 0; ; n++ {
		if key := probePrefix + strconv.Itoa(n); wire.PartitionOf([]byte(key), topicPartitions) == partition {
			return lanemq.Message{Topic: topic, Key: key, Payload: fmt.Appendf(nil, "%s, to partition %d", what, partition)}
		}
	}
}
