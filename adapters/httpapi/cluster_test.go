package httpapi_test

import (
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/httpapi"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// outlive gets a receipt and handles from before, and uses them at after once the primary has been replaced.
func outlive(t *testing.T, before, after *api, replacePrimary func()) {
	before.publishAll("lent", "1", "2", "3")
	lent := before.next("&batch_size=2")
	before.ok(lent.at("confirm?handled=1"), "")
	before.publishAll("done", "confirmed")
	confirmed := before.next("")
	before.publishAll("free", "free")
	handle := before.ok("/v1/transactions", halves("", keyed("half", "decided"))).Handle
	forgotten := before.ok("/v1/transactions", halves("", keyed("doubt", "checked"))).ID
	before.ok(confirmed.at("confirm"), "")

	replacePrimary()
	assert.Equal(t, []string{"free"}, after.ready(), "only the lent lane waits, and no confirm is lost")
	after.ok(confirmed.at("confirm"), "")
	after.ok(lent.at("extend?timeout=1h"), "")
	after.ok(lent.at("confirm"), "")
	after.ok(decision(handle, "commit"), "")
	checks := after.ok(checkBacks+"?wait=1m", "").CheckBacks
	require.Len(t, checks, 1)
	assert.Equal(t, forgotten, checks[0].ID)
	after.ok(decision(checks[0].Handle, "commit"), "")
	assert.ElementsMatch(t, []string{"3", "free", "decided", "checked"}, after.ready())
}

func TestReceiptsAndHandlesOutliveARestart(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, broker.Config{CheckAfter: 50 * time.Millisecond})
	outlive(t, serve(t, b.Addr(), httpapi.Config{}), serve(t, b.Addr(), httpapi.Config{}), b.Restart)
}

// member is a node of a cluster, with an API and a way to its store that can be cut.
type member struct {
	*api
	addr  string
	store *proxy.Proxy
}

func startCluster(t *testing.T, n int, lease time.Duration) (members []member) {
	store := testenv.Postgres(t)
	for range n {
		way := must(url.Parse(store))
		fault := proxy.Start(t, way.Host)
		way.Host = fault.Addr()
		cfg := broker.Config{Stores: []string{way.String()}, Listen: "127.0.0.1:0", NodeLease: lease, CheckAfter: 50 * time.Millisecond}
		node := must(broker.Start(t.Context(), cfg))
		t.Cleanup(func() { assert.NoError(t, node.Close()) })
		members = append(members, member{serve(t, node.Addr(), httpapi.Config{}), node.Addr(), fault})
	}
	return members
}

func TestReceiptsAndHandlesOutliveTheirNode(t *testing.T) {
	t.Parallel()
	members := startCluster(t, 3, 2*time.Second)
	members[0].createOrders(1)
	admin, owner := members[0].client.Admin(), -1
	require.Eventually(t, func() bool {
		id := must(admin.Topics(t.Context()))[0].Partitions[0].Node
		for _, node := range must(admin.Cluster(t.Context())).Nodes {
			if node.ID == id {
				owner = slices.IndexFunc(members, func(m member) bool { return m.addr == node.Addr })
			}
		}
		return owner >= 0
	}, patience, poll)
	// Cut off from its store, it hands nothing over.
	outlive(t, members[owner].api, members[(owner+1)%3].api, members[owner].store.Refuse)
}

func TestAnyNodeOrProxyTakesAnyRequest(t *testing.T) {
	t.Parallel()
	members := startCluster(t, 2, 10*time.Second)
	front := brokertest.Start(t, broker.Config{Proxy: []string{members[0].addr, members[1].addr}})
	apis, turn := []*api{members[0].api, members[1].api, serve(t, front.Addr(), httpapi.Config{})}, 0
	balanced := func() *api {
		turn++
		return apis[turn%len(apis)]
	}
	require.NoError(t, apis[0].client.Admin().CreateTopic(t.Context(), "orders", lanemq.TopicConfig{Partitions: 4}))
	answered := apis[2].waiting("")
	balanced().ok(orders+"?key=first", "x")
	balanced().ok(receive(t, answered).Runs[0].at("confirm"), "")

	const keys = 8
	for _, text := range []string{"1", "2"} {
		var messages []string
		for key := range keys {
			messages = append(messages, keyed(fmt.Sprint(key), text))
		}
		handle := balanced().ok("/v1/transactions", halves("", messages...)).Handle
		balanced().ok(decision(handle, "commit"), "")
	}
	got := map[string][]string{}
	for range 2 * keys {
		r := balanced().next("")
		got[r.Messages[0].Key] = append(got[r.Messages[0].Key], r.texts()...)
		balanced().ok(r.at("confirm"), "")
	}
	for key := range keys {
		assert.Equal(t, []string{"1", "2"}, got[fmt.Sprint(key)])
	}
	assert.Zero(t, apis[0].group().Backlog)
}
