package broker_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
)

// samples are by name and labels, without the prefix.
type samples = map[string]float64

func getMetrics(node *broker.Node, authorization string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", authorization)
	must(node.MetricsHandler()).ServeHTTP(response, request)
	return response
}

// sumMetrics adds up those of the nodes.
func sumMetrics(authorization string, nodes ...*broker.Node) samples {
	all := samples{}
	for _, node := range nodes {
		for line := range strings.Lines(getMetrics(node, authorization).Body.String()) {
			if sample, ours := strings.CutPrefix(strings.TrimSpace(line), "lanemq_"); ours {
				name, value, _ := strings.Cut(sample, " ")
				all[name] += must(strconv.ParseFloat(value, 64))
			}
		}
	}
	return all
}

func awaitMetrics(t *testing.T, want samples, nodes ...*broker.Node) (got samples) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		got = sumMetrics("", nodes...)
		for name, value := range want {
			if assert.Contains(t, got, name) {
				assert.Equal(t, value, got[name], name)
			}
		}
	}, patience, poll)
	return got
}

func TestMetricsFollowATopicAndItsGroup(t *testing.T) {
	cfg := broker.Config{Dir: t.TempDir()}
	node := startNode(t, cfg)
	u, ctx := connect(t, node.Addr()), t.Context()
	require.NoError(t, u.Admin().CreateTopic(ctx, topic, lanemq.TopicConfig{Partitions: 2, Settings: lanemq.Settings{TopicQuota: lanemq.Quota{Messages: 100}}}))
	require.NoError(t, u.Admin().Group(topic, "g").Create(ctx, lanemq.GroupConfig{}))
	once := lanemq.Message{Topic: topic, Key: "a", DedupID: "1"}
	u.send(once, lanemq.Message{Topic: topic, Key: "a"}, lanemq.Message{Topic: topic, Key: "b", ID: "bad"})
	u.send(once)
	u.prepare(lanemq.Message{Topic: topic, Key: "c"})
	const ofTopic, ofGroup = `{topic="orders"}`, `{group="g",topic="orders"}`
	awaitMetrics(t, samples{
		"ready": 1, "leader": 1, `partitions{state="serving"}`: 2, "received_total": 5,
		"topic_published_total" + ofTopic: 4, "topic_duplicates_total" + ofTopic: 1, "topic_undecided_halves" + ofTopic: 1,
		"group_backlog" + ofGroup: 4, "group_ready_lanes" + ofGroup: 2,
		`quota_used{name="orders",scope="topic",unit="messages"}`: 4, `quota_limit{name="orders",scope="topic",unit="messages"}`: 100,
	}, node)

	consumer := must(u.Consume(ctx, lanemq.ConsumerConfig{Topic: topic, Group: "g", Lease: time.Minute, MaxAttempts: 3, OnLimit: lanemq.Dead, MinBackoff: time.Millisecond},
		func(_ context.Context, d *lanemq.Delivery) error {
			if d.ID == "bad" {
				return errors.New("no stock")
			}
			return nil
		}))
	got := awaitMetrics(t, samples{
		"group_confirmed_total" + ofGroup: 2, "group_failed_attempts_total" + ofGroup: 3, "group_dead" + ofGroup: 1,
		"group_backlog" + ofGroup: 1, "group_ready_lanes" + ofGroup: 0, "topic_in_doubt_halves" + ofTopic: 1,
	}, node)
	for _, name := range []string{"group_oldest_seconds" + ofGroup, "publish_seconds_count", "store_write_seconds_count", "disk_free_bytes", "connections"} {
		assert.Positive(t, got[name], name)
	}
	assert.Less(t, got["group_oldest_seconds"+ofGroup], 2*patience.Seconds())

	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(node.Collector()))
	assert.Empty(t, must(promlint.NewWithMetricFamilies(must(registry.Gather())).Lint()))

	// What a node finds in the journal is not counted as new.
	require.NoError(t, consumer.Close())
	require.NoError(t, node.Close())
	awaitMetrics(t, samples{"topic_published_total" + ofTopic: 0, "group_backlog" + ofGroup: 1, "group_dead" + ofGroup: 1}, startNode(t, cfg))
}

func TestMetricsNameWhyMessagesAreShed(t *testing.T) {
	for cause, cfg := range map[string]broker.Config{"disk": {MinFreeBytes: 1 << 62}, "rate": {}} {
		t.Run(cause, func(t *testing.T) {
			cfg.Dir = t.TempDir()
			node := startNode(t, cfg)
			u := connect(t, node.Addr())
			require.NoError(t, u.Admin().ConfigureDomain(t.Context(), "default", lanemq.Settings{DomainRate: lanemq.Rate{Bytes: 1}}))
			for range 2 {
				u.PublishAsync(t.Context(), lanemq.Message{Topic: topic, Payload: make([]byte, 1<<20)})
			}
			var got samples
			require.Eventually(t, func() bool {
				got = sumMetrics("", node)
				return got[`shed_total{cause="`+cause+`"}`] > 0 && got[`refused_total{code="full"}`] > 0
			}, patience, poll)
			assert.Equal(t, got[`shed_total{cause="`+cause+`"}`], got[`shed_total{cause="disk"}`]+got[`shed_total{cause="rate"}`]+got[`shed_total{cause="in_flight"}`])
		})
	}
}

func TestMetricsOfAClusterAddUp(t *testing.T) {
	store := testenv.Postgres(t)
	first := startNode(t, on(store))
	u := connect(t, first.Addr())
	u.create(topic, 2)
	u.send(in(0, 2, "a"), in(1, 2, "b"))
	want := samples{`topic_published_total{topic="orders"}`: 2, `topic_unconfirmed{topic="orders"}`: 2, `partitions{state="serving"}`: 2, "leader": 1}
	awaitMetrics(t, want, first)

	// A partition that moves takes its gauges along, and no counter falls or counts twice.
	second := startNode(t, on(store))
	awaitMetrics(t, samples{`partitions{state="serving"}`: 1, "nodes": 2, "ownerless_partitions": 0}, second)
	awaitMetrics(t, want, first, second)
}

func TestMetricsOfANodeThatIsCutOff(t *testing.T) {
	store, fault := behindProxy(t, testenv.Postgres(t))
	node := startNode(t, broker.Config{Stores: []string{store}, NodeLease: time.Second})
	connect(t, node.Addr()).create(topic, 1)
	awaitMetrics(t, samples{"lease_held": 1, `topic_unconfirmed{topic="orders"}`: 0}, node)
	fault.Refuse()
	defer fault.Restore()
	got := awaitMetrics(t, samples{"ready": 0, "lease_held": 0, "leader": 0, `partitions{state="no_primary"}`: 1}, node)
	assert.NotContains(t, got, `topic_unconfirmed{topic="orders"}`, "zero would say that all is well")
}

func TestMetricsNeedARightOnEveryTopic(t *testing.T) {
	const rootToken = "the-root-token-of-a-test"
	node := startNode(t, broker.Config{Dir: t.TempDir(), RootToken: rootToken})
	proxy := startNode(t, broker.Config{Proxy: []string{node.Addr()}})
	client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{node.Addr()}, Token: rootToken})
	bearer := func(name string, grant lanemq.Grant) string {
		return "Bearer " + must(client.Admin().CreateUser(t.Context(), lanemq.User{Name: name, Grants: []lanemq.Grant{grant}}))
	}
	revoked := bearer("revoked", lanemq.Grant{Domain: "*", Topics: "*", Admin: true})
	require.NoError(t, client.Admin().DeleteUser(t.Context(), "revoked"))
	for authorization, want := range map[string]int{
		"": http.StatusUnauthorized, "Bearer wrong": http.StatusUnauthorized, "Bearer é": http.StatusUnauthorized,
		"Basic " + rootToken: http.StatusUnauthorized, revoked: http.StatusUnauthorized,
		bearer("domain", lanemq.Grant{Domain: "shop", Topics: "*", Admin: true}):           http.StatusForbidden,
		bearer("topic", lanemq.Grant{Domain: "*", Topics: "orders", Admin: true}):          http.StatusForbidden,
		bearer("keys", lanemq.Grant{Domain: "*", Topics: "*", Keys: "a/#", Consume: true}): http.StatusForbidden,
		bearer("all", lanemq.Grant{Domain: "*", Topics: "*", Consume: true}):               http.StatusOK,
		"bearer " + rootToken: http.StatusOK,
	} {
		for _, n := range []*broker.Node{node, proxy} {
			response := getMetrics(n, authorization)
			assert.Equal(t, want, response.Code, response.Body.String())
			assert.Equal(t, want == http.StatusOK, strings.Contains(response.Body.String(), "lanemq_ready 1"))
		}
	}

	const refused = `refused_calls_total{cause="unauthenticated"}`
	before := sumMetrics("Bearer "+rootToken, node)[refused]
	_, err := client.WithToken("wrong").Admin().Identity(t.Context())
	require.ErrorIs(t, err, lanemq.ErrUnauthenticated)
	assert.Equal(t, before+1, sumMetrics("Bearer "+rootToken, node)[refused])

	require.NoError(t, node.Close())
	assert.Equal(t, http.StatusServiceUnavailable, getMetrics(proxy, "Bearer "+rootToken).Code)
}
