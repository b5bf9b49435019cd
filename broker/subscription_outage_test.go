package broker_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestASubscriptionStartsWhileAPartitionIsDown(t *testing.T) {
	t.Parallel()
	first := testenv.Postgres(t)
	second, fault := behindProxy(t, testenv.Postgres(t))
	old := startNode(t, on(first, second))
	u := connect(t, old.Addr())
	u.create(topic, 2)
	catalog := u.cluster().ID
	up := slices.IndexFunc(u.placements(topic), func(p lanemq.PartitionInfo) bool { return p.Store == catalog })
	require.NotEqual(t, catalog, u.placements(topic)[1-up].Store)
	kept := in(1-up, 2, "retained")
	kept.Retain, kept.Payload = true, []byte("1")
	u.send(kept)
	require.NoError(t, old.Close())

	fault.Refuse()
	u = connect(t, startNode(t, on(first, second)).Addr())
	ids := make(chan string, 2)
	_, err := u.Subscribe(t.Context(), lanemq.SubscriptionConfig{Topic: topic}, func(_ context.Context, d *lanemq.Delivery) { ids <- d.ID })
	require.NoError(t, err)
	u.send(in(up, 2, "flowing"))
	assert.Equal(t, []string{"flowing"}, take(t, ids, 1))
	fault.Restore()
	assert.Equal(t, []string{"retained"}, take(t, ids, 1))
}
