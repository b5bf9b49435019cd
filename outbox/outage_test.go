package outbox_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/outbox"
)

func keyIn(partition, partitions int) string {
	all := keys(100)
	return all[slices.IndexFunc(all, func(key string) bool { return wire.PartitionOf([]byte(key), partitions) == partition })]
}

func TestLostAcksParkNothingAndStoreNothingTwice(t *testing.T) {
	t.Parallel()
	d, node := sqltest.New(t, sqltest.Pgx), brokertest.Start(t, broker.Config{})
	link, got, b := proxy.Start(t, node.Addr()), receive(t, node.Client(), topic), open(t, d)
	client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{link.Addr()}})
	first := b.relay(outbox.RelayConfig{Client: client})
	b.send(event("k", "0"))
	d.Await(0, countRows)

	link.DropReplies()
	b.send(event("k", "1"))
	got.expect("k", "0", "1")
	require.NoError(t, first.Close())
	b.send(event("k", "2"))
	assert.EqualValues(t, 2, b.status().Backlog)

	b.relay(outbox.RelayConfig{Client: client})
	link.Restore()
	d.Await(0, countRows)
	got.expect("k", "0", "1", "2")
	assert.Equal(t, 3, got.stored())
}

func TestAFullTopicHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const backlog = 7000
	sqltest.Only(t, func(t *testing.T, d *sqltest.Database) {
		b, client := open(t, d), brokertest.Start(t, broker.Config{MaxBacklog: 2000}).Client()
		b.send(numbered("full", backlog, "k")...)
		b.relay(outbox.RelayConfig{Client: client})
		got := receive(t, client, topic)
		b.send(event("k", "0"))
		got.expect("k", "0")
		d.Await(backlog-2000, countRows)
		assert.Zero(t, b.status().Parked)

		receive(t, client, "full").expect("k", numbers(backlog)...)
	}, sqltest.Pgx, sqltest.SQLite)
}

func TestATopicThatHangsHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	d := sqltest.New(t, sqltest.Pgx)
	b, client := open(t, d), brokertest.Start(t, broker.Config{}).Client()
	d.Exec(insertSeries, "hung", "k", 0, 7000)
	b.send(event("k", "0"))
	producer, resume := newProducer(t, client), make(chan struct{})
	b.relay(outbox.RelayConfig{Sink: sinkFunc(func(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error) {
		if messages[0].Topic == "hung" {
			select {
			case <-resume:
			case <-t.Context().Done():
			}
		}
		return producer.Publish(ctx, messages...)
	})})
	receive(t, client, topic).expect("k", "0")
	close(resume)
	receive(t, client, "hung").expect("k", numbers(7000)...)
}

func TestAPartitionThatIsDownHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	second, link := sqltest.New(t, sqltest.Pgx).Proxied()
	client := brokertest.Start(t, broker.Config{Stores: []string{sqltest.New(t, sqltest.Pgx).URL, second.URL}}).Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 2}))
	cluster, err := client.Admin().Cluster(t.Context())
	require.NoError(t, err)
	topics, err := client.Admin().Topics(t.Context())
	require.NoError(t, err)
	catalog := cluster.Stores[0].ID
	up := slices.IndexFunc(topics[0].Partitions, func(p lanemq.PartitionInfo) bool { return p.Store == catalog })
	require.NotEqual(t, catalog, topics[0].Partitions[1-up].Store)

	d := sqltest.New(t, sqltest.Pgx)
	b, got := open(t, d), receive(t, client, topic)
	link.Freeze()
	d.Exec(insertSeries, topic, keyIn(1-up, 2), 0, 7000)
	d.Exec(insertSeries, topic, keyIn(up, 2), 0, 3000)
	b.relay(outbox.RelayConfig{Client: client})
	got.expect(keyIn(up, 2), numbers(3000)...)
	d.Await(7000, countRows)
	assert.Zero(t, b.status().Parked)

	link.Restore()
	got.expect(keyIn(1-up, 2), numbers(7000)...)
}

func TestARelayGoesOnAfterItsTopicIsDeleted(t *testing.T) {
	t.Parallel()
	d, client := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, broker.Config{}).Client()
	b := open(t, d)
	b.relay(outbox.RelayConfig{Client: client})
	b.send(event("k", "deleted"))
	d.Await(0, countRows)
	require.NoError(t, client.Admin().DeleteTopic(t.Context(), topic))
	b.send(numbered(topic, 3, "k")...)
	receive(t, client, topic).expect("k", numbers(3)...)
}

func TestARelayRidesOutTheLossOfItsDatabase(t *testing.T) {
	t.Parallel()
	sqltest.EachPostgres(t, func(t *testing.T, d *sqltest.Database) {
		behind, link := d.Proxied()
		_, got := relayed(t, behind)
		b := open(t, d)
		b.send(event("k", "0"))
		got.expect("k", "0")
		link.Refuse()
		b.send(event("k", "1"))
		link.Restore()
		got.expect("k", "0", "1")
	})
}
