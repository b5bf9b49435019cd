package broker_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestAFailoverThatLosesEventualMessagesLeavesNoHoleAndNoDedupID(t *testing.T) {
	t.Parallel()
	// The lease and the dedup IDs are elsewhere, so nothing tells the primary of the failover.
	servers := testenv.ReplicatedPostgres(t, 1)
	cfg := broker.Config{Stores: []string{testenv.Postgres(t), servers.URL()}, Dedup: testenv.Redis(t), NodeLease: patience}
	node := startNode(t, cfg)
	u := connect(t, node.Addr())
	replicatedIsUp := func() bool { return u.cluster().Stores[1].Problem == "" }
	await(t, "both stores are open", replicatedIsUp)
	for n := 0; u.cluster().Stores[0].Partitions <= u.cluster().Stores[1].Partitions; n++ {
		require.Less(t, n, 10)
		u.create(fmt.Sprint("filler", n), 1)
	}
	require.NoError(t, u.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{
		Partitions: 1, Settings: lanemq.Settings{Consistency: lanemq.Eventual},
	}))
	require.Equal(t, u.cluster().Stores[1].ID, u.placements(topic)[0].Store)

	kept, lost, later := withIDs("kept", someIDs), withIDs("lost", someIDs), withIDs("later", 1)
	u.requireNew(kept)
	runSQL(t, servers.URL(), "CREATE TABLE waits_for_the_standby ()")
	servers.StallStandbys()
	u.requireNew(lost)
	awaitIndexed(t, nil, cfg, 2*someIDs)
	servers.KillPrimary()
	servers.Promote()
	await(t, "a status call has found the new server", replicatedIsUp)

	u.requireNew(lost)
	u.requireDuplicates(kept, 0)
	u.requireNew(later)
	require.NoError(t, node.Close())
	connect(t, startNode(t, cfg).Addr()).requireHolds(kept, lost, later)
}
