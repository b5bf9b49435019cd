package broker_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/requeuer"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/txn"
)

// shaky is a broker with a topic of one partition, whose primary can be replaced twice.
type shaky struct {
	user
	addrs          []string
	replacePrimary func()
}

func newShaky(t *testing.T, addrs ...string) *shaky {
	client := brokertest.NewClient(t, lanemq.Config{Addrs: addrs, Timeout: patience})
	s := &shaky{user: user{client, must(client.NewProducer(lanemq.ProducerConfig{})), t}, addrs: addrs}
	s.create(topic, 1)
	return s
}

func (s *shaky) primaryAddr() (addr string) {
	require.Eventually(s.t, func() bool {
		owner, nodes := s.placements(topic)[0].Node, s.cluster().Nodes
		if i := slices.IndexFunc(nodes, func(n lanemq.NodeStatus) bool { return n.ID == owner }); i >= 0 {
			addr = nodes[i].Addr
		}
		return addr != ""
	}, patience, poll)
	return addr
}

// acrossPrimaries runs a scenario on a lone node that restarts, and on a cluster
// whose primary is cut off from its store, and so hands nothing over.
func acrossPrimaries(t *testing.T, scenario func(*testing.T, *shaky)) {
	t.Parallel()
	t.Run("restart", func(t *testing.T) {
		t.Parallel()
		b := brokertest.Start(t, broker.Config{CheckAfter: 50 * time.Millisecond})
		s := newShaky(t, b.Addr())
		s.replacePrimary = b.Restart
		scenario(t, s)
	})
	t.Run("failover", func(t *testing.T) {
		t.Parallel()
		store, faults := testenv.Postgres(t), map[string]*proxy.Proxy{}
		var addrs []string
		for range 3 {
			cut, fault := behindProxy(t, store)
			addr := startNode(t, broker.Config{Stores: []string{cut}, NodeLease: 2 * time.Second}).Addr()
			addrs, faults[addr] = append(addrs, addr), fault
		}
		s := newShaky(t, addrs...)
		s.replacePrimary = func() {
			old := s.primaryAddr()
			faults[old].Refuse()
			for deadline := time.Now().Add(patience); s.primaryAddr() == old; time.Sleep(poll) {
				require.True(t, time.Now().Before(deadline), "no node took over")
			}
		}
		scenario(t, s)
	})
}

func (u user) group() *lanemq.Group { return u.Admin().Group(topic, "g") }

func (u user) status() lanemq.TopicStatus { return must(u.Admin().Topic(u.t.Context(), topic)) }

func (u user) awaitGroup(what string, test func(lanemq.GroupStatus) bool) {
	u.t.Helper()
	require.Eventually(u.t, func() bool { return test(u.status().Groups["g"]) }, patience, poll, what)
}

func (u user) awaitDrained() {
	u.t.Helper()
	u.awaitGroup("no backlog", func(g lanemq.GroupStatus) bool { return g.Backlog == 0 })
}

func (u user) dead() (dead []lanemq.DeadMessage) {
	for m, err := range u.group().Dead(u.t.Context()) {
		require.NoError(u.t, err)
		dead = append(dead, m)
	}
	return dead
}

func keyed(key, id string) lanemq.Message { return lanemq.Message{Topic: topic, Key: key, ID: id} }

func TestTransactionalKeyedDelayedAndDeduplicatedComesOnceAndNotEarly(t *testing.T) {
	acrossPrimaries(t, func(t *testing.T, s *shaky) {
		pool := must(pgxpool.New(t.Context(), testenv.Postgres(t)))
		defer pool.Close()
		// The commit is left to a check-back.
		start := func() *txn.Producer[pgx.Tx] {
			return must(txn.NewPgx(t.Context(), s.Client, pool, txn.Config{
				Group: "shop", AfterCommit: func(context.Context, uuid.UUID) error { return assert.AnError },
			}))
		}
		const delay = 6 * time.Second // longer than a failover
		cancelOrder := func(ctx context.Context, _ pgx.Tx, out *txn.Messages) error {
			return out.Add(lanemq.Message{Topic: topic, Key: "A", ID: "cancel", DedupID: "order 7", Delay: delay})
		}
		began := time.Now()
		ids, consumer := s.subscribe(func(_ context.Context, d *lanemq.Delivery) error {
			assert.False(t, d.ID == "cancel" && time.Since(began) < delay, "it is early")
			return nil
		})
		s.send(keyed("A", "before"))
		first := start()
		require.NoError(t, txn.Run(t.Context(), first, cancelOrder))
		require.NoError(t, first.Close())

		s.replacePrimary()
		second := start()
		defer second.Close()
		require.Eventually(t, func() bool { return s.status().Undecided == 0 }, patience, poll)
		require.ErrorIs(t, txn.Run(t.Context(), second, cancelOrder), lanemq.ErrDuplicate)
		require.Equal(t, []string{"before", "cancel"}, take(t, ids, 2))

		s.replacePrimary()
		require.ErrorIs(t, txn.Run(t.Context(), second, cancelOrder), lanemq.ErrDuplicate)
		s.send(keyed("A", "after"))
		require.Equal(t, []string{"after"}, take(t, ids, 1))
		require.NoError(t, consumer.Close())
		status := s.status()
		assert.Equal(t, []uint64{3, 0, 0}, []uint64{status.Stored, status.Delayed, status.Groups["g"].Backlog})
	})
}

func TestJoiningAGroupWithAnotherFilterIsRefusedAndLosesNothing(t *testing.T) {
	acrossPrimaries(t, func(t *testing.T, s *shaky) {
		ids := make(chan string, 10)
		join := func(filter lanemq.Filter) error {
			cfg := lanemq.ConsumerConfig{Topic: topic, Group: "g", Filter: filter}
			_, err := s.Consume(t.Context(), cfg, func(_ context.Context, d *lanemq.Delivery) error {
				ids <- d.ID
				return nil
			})
			return err
		}
		filter := lanemq.Filter{KeyPattern: "eu-*", Expression: `id != "skipped"`}
		s.send(keyed("eu-fr", "1"), keyed("us", "far"))
		require.NoError(t, s.group().Create(t.Context(), lanemq.GroupConfig{Filter: filter}))
		s.send(keyed("eu-fr", "skipped"), keyed("eu-fr", "2"))
		s.replacePrimary()

		for _, other := range []lanemq.Filter{{}, {KeyPattern: "us"}, {KeyPattern: filter.KeyPattern}} {
			err := join(other)
			require.ErrorIs(t, err, lanemq.ErrExists)
			require.ErrorContains(t, err, `another filter, which cannot change: key pattern "eu-*"`)
		}
		s.send(keyed("us", "far"), keyed("eu-fr", "3"))
		require.NoError(t, join(filter))
		require.Equal(t, []string{"1", "2", "3"}, take(t, ids, 3))
		s.awaitDrained()
		assert.Empty(t, ids)
	})
}

func TestTheFinalNackSentTwiceMakesOneDeadMessage(t *testing.T) {
	acrossPrimaries(t, func(t *testing.T, s *shaky) {
		policy := lanemq.FailurePolicy{MaxAttempts: 1, OnLimit: lanemq.Dead}
		require.NoError(t, s.group().Create(t.Context(), lanemq.GroupConfig{FailurePolicy: policy}))
		s.send(keyed("A", "poison"), keyed("A", "next"))
		id, generation := uuid.New(), uint64(0)
		var last *wire.ConsumeResponse
		attach := func(window uint32, reclaims ...*wire.Reclaim) (stream wire.BrokerService_ConsumeClient) {
			require.Eventually(t, func() bool {
				conn := must(link.Transport{}.Dial(s.primaryAddr(), new(wire.Codec)))
				t.Cleanup(func() { _ = conn.Close() })
				var err error
				if stream, err = wire.NewBrokerServiceClient(conn).Consume(t.Context()); err != nil {
					return false
				}
				generation++
				response, err := link.RoundTrip(stream, &wire.ConsumeRequest{Sequence: 1, Window: window, RunLength: 2, CreditBytes: 1 << 20, Attach: &wire.Attach{
					Partition: &wire.Partition{Topic: topic}, Group: "g", Consumer: id[:], Generation: generation, LeaseMs: 60_000,
					Term: last.GetTerm(), Incarnation: last.GetIncarnation(), Reclaims: reclaims,
				}})
				if err == nil {
					last = response
				}
				return err == nil
			}, patience, poll)
			return stream
		}
		requireOneDead := func() {
			t.Helper()
			dead := s.dead()
			require.Len(t, dead, 1)
			require.Equal(t, []any{"poison", 1}, []any{dead[0].ID, dead[0].Attempts})
			require.EqualValues(t, 1, s.status().Groups["g"].Backlog)
		}

		stream := attach(1)
		require.Len(t, last.GetRuns(), 1)
		nack := &wire.Nack{Attempt: 1, Reason: "declined"}
		report := &wire.Report{Token: last.GetRuns()[0].GetToken(), End: true, Nack: nack}
		for sequence := uint64(2); sequence <= 3; sequence++ {
			response := must(link.RoundTrip(stream, &wire.ConsumeRequest{Sequence: sequence, Await: true, Reports: []*wire.Report{report}}))
			for response.GetDurable() < sequence {
				response = must(stream.Recv())
			}
			requireOneDead()
		}
		repeat := &wire.Reclaim{State: wire.Reclaim_STATE_FAILED, Incarnation: last.GetIncarnation(), Key: "A", Nack: nack}
		attach(0, repeat)
		requireOneDead()
		s.replacePrimary()
		attach(1, repeat)
		requireOneDead()
		require.Len(t, last.GetRuns(), 1)
		assert.Equal(t, []uint64{1}, last.GetRuns()[0].GetOffsets())
		assert.EqualValues(t, 1, last.GetRuns()[0].GetAttempt())
	})
}

func TestRedriveReplayAndRequeueDeliverInsideTheWindow(t *testing.T) {
	acrossPrimaries(t, func(t *testing.T, s *shaky) {
		m := lanemq.Message{Topic: topic, Key: "A", ID: "paid", DedupID: "order 7"}
		require.NoError(t, s.group().Create(t.Context(), lanemq.GroupConfig{FailurePolicy: lanemq.FailurePolicy{OnLimit: lanemq.Dead}}))
		s.send(m)
		var calls atomic.Int32
		ids, consumer := s.subscribe(func(context.Context, *lanemq.Delivery) error {
			if calls.Add(1) == 1 {
				return lanemq.Permanent(errors.New("declined"))
			}
			return nil
		})
		s.awaitGroup("the dead message", func(g lanemq.GroupStatus) bool { return g.Dead == 1 })
		s.replacePrimary()
		require.Equal(t, 1, must(s.group().Redrive(t.Context(), lanemq.Selection{All: true})))
		require.Equal(t, []string{"paid"}, take(t, ids, 1), "redriven")
		s.awaitDrained()

		s.replacePrimary()
		must(s.group().Seek(t.Context(), lanemq.Earliest()))
		require.Equal(t, []string{"paid"}, take(t, ids, 1), "replayed")

		// Its copy has the same topic, key and ID, and is itself left alone.
		var requeued atomic.Bool
		publisher := must(lanemill.NewPublisher(lanemill.PublisherConfig{Addrs: s.addrs}, nil))
		defer publisher.Close()
		subscriber := must(lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: s.addrs, ConsumerGroup: "requeuer"}, nil))
		defer subscriber.Close()
		r := must(requeuer.NewRequeuer(requeuer.Config{
			Subscriber: subscriber, SubscribeTopic: topic, Publisher: publisher,
			GeneratePublishTopic: func(requeuer.GeneratePublishTopicParams) (string, error) {
				if requeued.Swap(true) {
					return "elsewhere", nil
				}
				return topic, nil
			},
		}, watermill.NopLogger{}))
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- r.Run(ctx) }()
		require.Equal(t, []string{"paid"}, take(t, ids, 1), "requeued")
		stop()
		require.NoError(t, take(t, ended, 1)[0])

		require.True(t, must(s.Publish(t.Context(), m))[0].Duplicate, "all that was inside the window")
		s.awaitDrained()
		require.NoError(t, consumer.Close())
		assert.Empty(t, ids)
	})
}
