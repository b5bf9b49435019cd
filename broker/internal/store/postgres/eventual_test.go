package postgres_test

import (
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/postgres"
	"github.com/lanemq/lanemq/internal/testenv"
)

func eventual(w store.Write) store.Write {
	w.Eventual = true
	return w
}

// failOver lets a call that is no partition's find the old server dead.
func failOver(t *testing.T, servers *testenv.Replicas, s store.Store) {
	servers.KillPrimary()
	servers.Promote()
	_, err := s.Now(t.Context())
	require.Error(t, err)
}

func TestOnlyAWhollyEventualTransactionSkipsTheStandby(t *testing.T) {
	t.Parallel()
	servers := testenv.ReplicatedPostgres(t, 1)
	s, db := open(t, servers.URL(), 1, 2, 3, 4, 5, 6, 7, 8), connect(t, servers.URL())
	servers.StallStandbys()
	partition := uint64(2)
	for _, shape := range shapes {
		partition++
		write(t, s, eventual(shape(partition)))
		assert.Contains(t, read(t, s, partition), "late")
	}

	// On the same connection, so the setting must have ended with its transaction.
	ctx, cancel := context.WithCancel(t.Context())
	written := start(func() error {
		_, err := s.Write(ctx, []store.Write{eventual(appending(1, 1, "mixed")), appending(2, 1, "mixed")})
		return err
	})
	db.await(1, "SELECT count(*)"+waitingForStandby)
	cancel()
	require.ErrorIs(t, written(), context.Canceled)
}

func TestNothingIsBuiltOnEventualWritesThatAFailoverLost(t *testing.T) {
	t.Parallel()
	const appended, checkpointed, strong = 1, 2, 3
	servers, ctx := testenv.ReplicatedPostgres(t, 1), t.Context()
	s := open(t, servers.URL(), appended, checkpointed, strong)
	write(t, s, appending(appended, 1, "kept"), appending(checkpointed, 1, "kept"), appending(strong, 1, "kept"))
	servers.StallStandbys()
	write(t, s, eventual(appending(appended, 2, "lost")))
	write(t, s, store.Write{Partition: checkpointed, Epoch: 1, Eventual: true, Chunks: []store.Chunk{{Key: "a", Data: []byte("lost")}}})
	failOver(t, servers, s)

	trim := store.Write{Partition: checkpointed, Epoch: 1, Deletes: []store.Range{{To: at(2)}}}
	for _, w := range []store.Write{appending(appended, 3, "after a hole"), trim} {
		for _, w.Eventual = range []bool{true, false} {
			fenced, err := s.Write(ctx, []store.Write{w})
			require.NoError(t, err)
			assert.Equal(t, []bool{true}, fenced)
		}
		_, batchesErr := s.ReadBatches(ctx, w.Partition, at(2), math.MaxInt)
		_, chunksErr := s.ReadChunks(ctx, w.Partition, "")
		for _, err := range []error{batchesErr, chunksErr} {
			assert.ErrorContains(t, err, "may lack the partition's last eventual writes")
			assert.NotErrorIs(t, err, store.ErrCorrupt)
		}
	}
	fenced, err := s.Write(ctx, []store.Write{trim, appending(strong, 2, "goes on"), appending(appended, 3, "after a hole")})
	require.NoError(t, err)
	assert.Equal(t, []bool{true, false, true}, fenced)
	assert.Equal(t, []string{"kept", "goes on"}, read(t, s, strong))

	for _, partition := range []uint64{appended, checkpointed} {
		require.NoError(t, s.Claim(ctx, partition, 1))
		next := eventual(appending(partition, 2, "new"))
		next.Epoch = 2
		write(t, s, next)
		assert.Equal(t, []string{"kept", "new"}, read(t, s, partition))
	}
}

func TestPartitionsAtRiskAreForgottenOnceTheStandbyHasThem(t *testing.T) {
	t.Parallel()
	servers := testenv.ReplicatedPostgres(t, 1)
	s, db := open(t, servers.URL()), connect(t, servers.URL())
	db.exec(fmt.Sprintf("INSERT INTO lanemq_broker.partitions SELECT generate_series(1, %d), 1", postgres.MaxNewRisks))
	var all []store.Write
	for partition := range uint64(postgres.MaxNewRisks) {
		all = append(all, eventual(appending(partition+1, 1, "kept")))
	}
	write(t, s, all...)
	write(t, s, eventual(appending(1, 2, "waits for the standby")))
	servers.StallStandbys()
	write(t, s, eventual(appending(2, 2, "lost")))
	failOver(t, servers, s)

	fenced, err := s.Write(t.Context(), []store.Write{appending(1, 3, "new"), appending(2, 3, "new"), appending(3, 2, "new")})
	require.NoError(t, err)
	assert.Equal(t, []bool{false, true, false}, fenced)
	assert.Equal(t, []string{"kept", "waits for the standby", "new"}, read(t, s, 1))
}
