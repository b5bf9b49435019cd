package broker_test

import (
	"bytes"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestEverythingMovesBetweenStores(t *testing.T) {
	t.Parallel()
	// More than one write of an import, with full pages of dedup IDs.
	bulk := withIDs("bulk", 600)
	for i := range bulk {
		bulk[i].Topic, bulk[i].Payload = "bulk", bytes.Repeat([]byte{byte(i)}, 16<<10)
	}
	from := inFolder(t)
	node := startNode(t, nodeOn(from))
	u := connect(t, node.Addr())
	tx := u.fillWithEverything(bulk)
	want, aged := u.describeAll(), u.status()
	require.NoError(t, node.Close())

	for _, to := range []broker.Storage{inDatabases(t, 2), inDatabases(t, 1), inFolder(t)} {
		require.NoError(t, node.Close())
		importInto(t, to, exportOf(t, from))
		from, node = to, startNode(t, nodeOn(to))
		u = connect(t, node.Addr())
		require.Equal(t, want, u.describeAll())
		assert.GreaterOrEqual(t, u.status().OldestUndecided, aged.OldestUndecided)
		assert.GreaterOrEqual(t, u.status().Groups["late"].Oldest, aged.Groups["late"].Oldest)
		assert.True(t, awaitCheck(t, u.checks(), tx).Restored)
		u.requireDuplicates(bulk, 0)
		if len(to.Stores) == 2 {
			for _, database := range to.Stores {
				assert.Equal(t, 3, countSQL(t, database, "SELECT count(*) FROM lanemq_broker.partitions"))
			}
			ids, consumer := u.subscribe(nil)
			u.send(keyed("d", "new"))
			require.Equal(t, []string{"new"}, take(t, ids, 1), "the rest is confirmed, dead, delayed, or behind the half")
			require.NoError(t, consumer.Close())
			want = u.describeAll()
		}
		require.NoError(t, u.Client.Close())
	}

	u = connect(t, node.Addr())
	require.NoError(t, u.Commit(t.Context(), tx))
	assert.Equal(t, []string{"half", "waiting"}, u.drain(topic, "g"))
	must(u.group().Redrive(t.Context(), lanemq.Selection{All: true}))
	assert.Equal(t, []string{"dead"}, u.drain(topic, "g"))
	retained, _ := u.listen(lanemq.SubscriptionConfig{Topic: topic})
	assert.Equal(t, []string{"retained"}, idsOf(take(t, retained, 1)))
	deliveries, _ := u.read(lanemq.ConsumerConfig{Topic: "bulk", Group: "g"})
	payloads := map[string][]byte{}
	for _, d := range take(t, deliveries, len(bulk)) {
		payloads[d.ID] = d.Payload
	}
	for _, m := range bulk {
		require.True(t, bytes.Equal(m.Payload, payloads[m.ID]), m.ID)
	}
}

func TestUsersAndARoutesPositionMove(t *testing.T) {
	t.Parallel()
	start := func(s broker.Storage) (*broker.Node, guarded) {
		cfg := nodeOn(s)
		cfg.RootToken = rootToken
		node := startNode(t, cfg)
		g := guarded{addr: node.Addr()}
		g.t = t
		g.user = g.with(rootToken)
		return node, g
	}
	from, to := inFolder(t), inDatabases(t, 1)
	node, g := start(from)
	grant := lanemq.Grant{Domain: "default", Topics: topic, Publish: true}
	kept, revoked := g.token("checkout", grant), g.token("gone", grant)
	require.NoError(t, g.Admin().DeleteUser(t.Context(), "gone"))
	g.create(topic, 1)
	g.create("copies", 1)
	require.NoError(t, g.Admin().PutRoute(t.Context(), lanemq.Route{Name: "tap", From: topic, To: "copies"}))
	g.send(keyed("k", "before"))
	g.awaitTopic("copies", func(s lanemq.TopicStatus) bool { return s.Stored == 1 })
	users := must(g.Admin().Users(t.Context()))
	require.NoError(t, node.Close())

	importInto(t, to, exportOf(t, from))
	_, g = start(to)
	assert.Equal(t, users, must(g.Admin().Users(t.Context())))
	assert.ErrorIs(t, g.with(revoked).try(keyed("k", "refused")), lanemq.ErrUnauthenticated)
	assert.ErrorIs(t, g.with(kept).try(lanemq.Message{Topic: "copies"}), lanemq.ErrDenied)
	g.with(kept).send(keyed("k", "after"))
	copies, _ := g.read(lanemq.ConsumerConfig{Topic: "copies", Group: "g"})
	assert.Equal(t, []string{"before", "after"}, idsOf(take(t, copies, 2)))
}

// meddler acts when the first bytes of an export reach it.
type meddler struct {
	bytes.Buffer
	act func()
}

func (m *meddler) Write(p []byte) (int, error) {
	if m.Len() == 0 {
		m.act()
	}
	return m.Buffer.Write(p)
}

func TestARunningBrokerIsExportedAsOfOneInstant(t *testing.T) {
	t.Parallel()
	for name, way := range map[string]struct {
		from            broker.Storage
		direct, proxied bool
	}{
		"from its store":  {from: inDatabases(t, 1), direct: true},
		"by a lone node":  {from: inFolder(t)},
		"through a proxy": {from: inDatabases(t, 1), proxied: true},
	} {
		t.Run(name, func(t *testing.T) {
			addr := startNode(t, nodeOn(way.from)).Addr()
			if way.proxied {
				addr = startNode(t, broker.Config{Proxy: []string{addr}}).Addr()
			}
			u := connect(t, addr)
			u.send(lanemq.Message{Topic: "first", Payload: make([]byte, 1<<20)}) // which fills the export's buffer
			u.send(keyed("k", "1"), keyed("k", "2"))
			u.send(lanemq.Message{Topic: "doomed", ID: "3"})
			file := &meddler{act: func() {
				u.send(keyed("k", "after"))
				u.drain(topic, "g")
				require.NoError(t, u.Admin().DeleteTopic(t.Context(), "doomed"))
			}}
			if way.direct {
				must(broker.Export(t.Context(), way.from, file))
			} else {
				require.NoError(t, u.Admin().Export(t.Context(), file))
			}

			to := inFolder(t)
			importInto(t, to, file.Bytes())
			u = connect(t, startNode(t, nodeOn(to)).Addr())
			assert.Equal(t, []string{"1", "2"}, u.drain(topic, "g"))
			assert.Equal(t, []string{"3"}, u.drain("doomed", "g"))
		})
	}
}

func TestAStalledExportKeepsOutASecondAndDoesNotKeepItsNodeUp(t *testing.T) {
	t.Parallel()
	node := startNode(t, nodeOn(inFolder(t)))
	u := connect(t, node.Addr())
	for sent := 0; sent < 2*wire.StreamWindowBytes; sent += 1 << 20 {
		u.send(lanemq.Message{Topic: topic, Payload: make([]byte, 1<<20)})
	}
	file := &meddler{act: func() {
		assert.ErrorIs(t, u.Admin().Export(t.Context(), io.Discard), lanemq.ErrFull)
		assert.NoError(t, node.Close())
	}}
	require.ErrorIs(t, u.Admin().Export(t.Context(), file), lanemq.ErrUnavailable)
	_, err := broker.CheckExport(t.Context(), file)
	assert.ErrorContains(t, err, "truncated")
}

func TestClientsAndASharedDedupIndexOutliveARestore(t *testing.T) {
	t.Parallel()
	from, to := inFolder(t), inFolder(t)
	cfg := broker.Config{Dir: from.Dir, Dedup: testenv.Redis(t)}
	old := brokertest.Start(t, cfg)
	u := connect(t, old.Addr())
	kept, lost, fresh := withIDs("kept", 3), withIDs("lost", 3), withIDs("fresh", 3)
	ids, _ := u.subscribe(nil)
	u.requireNew(kept)
	take(t, ids, 3)
	u.awaitDrained()
	old.Stop()
	file := exportOf(t, from)
	old.Restart()
	u.requireNew(lost)
	take(t, ids, 3)
	awaitIndexed(t, old, cfg, 6)
	old.Stop()

	importInto(t, to, file)
	cfg.Dir, cfg.Listen = to.Dir, old.Addr()
	brokertest.Start(t, cfg)
	// These get the lost messages' offsets, which the consumer has once confirmed.
	u.requireNew(fresh)
	u.requireNew(lost)
	u.requireDuplicates(kept, 0)
	var want []string
	for _, m := range append(fresh, lost...) {
		want = append(want, m.ID)
	}
	assert.Equal(t, want, take(t, ids, len(want)))
	require.NoError(t, u.Client.Close())
}

func TestOnlyARestoreFlagsHalves(t *testing.T) {
	t.Parallel()
	servers := testenv.ReplicatedPostgres(t, 1)
	storage := broker.Storage{Stores: []string{servers.URL()}}
	node := startNode(t, nodeOn(storage))
	before := connect(t, node.Addr()).prepare(keyed("a", "before"))
	require.ErrorContains(t, broker.MarkRestored(t.Context(), storage), "a node is running")
	require.NoError(t, node.Close())

	runSQL(t, servers.URL(), "VACUUM (FULL, FREEZE) lanemq_broker.catalog")
	servers.KillPrimary()
	servers.Promote()
	node = startNode(t, nodeOn(storage))
	assert.False(t, awaitCheck(t, connect(t, node.Addr()).checks(), before).Restored)
	require.NoError(t, node.Close())

	require.NoError(t, broker.MarkRestored(t.Context(), storage))
	node = startNode(t, nodeOn(storage))
	after := connect(t, node.Addr()).prepare(keyed("b", "after"))
	require.NoError(t, node.Close())
	checks := connect(t, startNode(t, nodeOn(storage)).Addr()).checks()
	assert.True(t, awaitCheck(t, checks, before).Restored)
	assert.False(t, awaitCheck(t, checks, after).Restored)
}

func TestNoNodeStartsOnAnImportThatFailed(t *testing.T) {
	t.Parallel()
	file := smallExport(t)
	cut := file[:len(file)-1]
	for _, to := range []broker.Storage{inFolder(t), inDatabases(t, 2)} {
		cfg := broker.ImportConfig{Storage: to}
		// What can be checked first leaves the stores empty.
		_, err := broker.Import(t.Context(), cfg, bytes.NewReader(cut))
		require.ErrorContains(t, err, "truncated")
		_, err = broker.Import(t.Context(), cfg, piped([]byte("orders.jsonl")))
		require.ErrorContains(t, err, "not a LaneMQ export")

		_, err = broker.Import(t.Context(), cfg, piped(cut))
		require.ErrorContains(t, err, "truncated")
		require.ErrorContains(t, err, "before you import again")
		const unfinished = "an import that has not finished"
		node := nodeOn(to)
		node.Listen = "127.0.0.1:0"
		_, err = broker.Start(t.Context(), node)
		require.ErrorContains(t, err, unfinished)
		_, err = broker.Export(t.Context(), to, io.Discard)
		require.ErrorContains(t, err, unfinished)
		require.ErrorContains(t, broker.MarkRestored(t.Context(), to), unfinished)
		_, err = broker.Import(t.Context(), cfg, piped(file))
		require.ErrorContains(t, err, unfinished)

		if to.Dir == "" {
			for _, database := range to.Stores {
				runSQL(t, database, "DROP SCHEMA lanemq_broker CASCADE")
			}
			importInto(t, to, file)
		}
	}
}

func TestTheWrongStoresAreRefused(t *testing.T) {
	t.Parallel()
	file, pair, empty := smallExport(t), inDatabases(t, 2), testenv.Postgres(t)
	importInto(t, pair, file)
	first, second := pair.Stores[0], pair.Stores[1]
	for want, stores := range map[string][]string{
		"was not given":     {first},
		"not its cluster's": {second, first},
		"listed twice":      {first, second, second},
		"no LaneMQ store":   {first, second, empty},
		"exactly one of":    nil,
	} {
		_, err := broker.Export(t.Context(), broker.Storage{Stores: stores}, io.Discard)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, broker.MarkRestored(t.Context(), broker.Storage{Stores: stores}), want)
	}
	assert.Zero(t, countSQL(t, empty, "SELECT count(*) FROM pg_namespace WHERE nspname = 'lanemq_broker'"))

	_, err := broker.Import(t.Context(), broker.ImportConfig{Storage: broker.Storage{Stores: []string{empty, second}}}, piped(file))
	require.ErrorContains(t, err, "not empty")
	clone := must(broker.Import(t.Context(), broker.ImportConfig{Storage: broker.Storage{Stores: []string{empty}}, NewID: true}, piped(file)))
	original := must(broker.CheckExport(t.Context(), piped(file)))
	assert.NotEqual(t, original.Broker, clone.Broker)
	assert.Equal(t, clone.Broker, must(connect(t, startNode(t, on(empty)).Addr()).Admin().BrokerID(t.Context())))

	admin := connect(t, startNode(t, nodeOn(pair)).Addr()).Admin()
	assert.ErrorIs(t, admin.Export(t.Context(), io.Discard), lanemq.ErrInvalid)
	_, err = broker.Export(t.Context(), pair, io.Discard)
	assert.ErrorContains(t, err, "a node is running")
}

func TestACorruptPartitionIsNamedAndKeepsNoOtherFromItsBackup(t *testing.T) {
	t.Parallel()
	from, to := inDatabases(t, 1), inFolder(t)
	importInto(t, from, smallExport(t))
	runSQL(t, from.Stores[0], `UPDATE lanemq_broker.batches SET data = data || '\x00'::bytea
		WHERE partition_id = (SELECT min(id) FROM lanemq_broker.partitions)`)
	var file bytes.Buffer
	summary := must(broker.Export(t.Context(), from, &file))
	require.Len(t, summary.Damaged, 1)
	var index int
	must(fmt.Sscanf(summary.Damaged[0], "partition %d of topic orders", &index))
	assert.Equal(t, summary.Damaged, must(broker.Import(t.Context(), broker.ImportConfig{Storage: to}, &file)).Damaged)
	connect(t, startNode(t, nodeOn(to)).Addr()).send(in(1-index, 2, "sound"))
}
