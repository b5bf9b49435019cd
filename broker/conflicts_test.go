package broker_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

func TestSettingsThatATopicCannotFollowAreRefused(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		ctx, admin := t.Context(), u.Admin()
		const orders, wide = "lane://shop~dev/orders", "lane://shop/wide"
		u.create(orders, 2)
		require.NoError(t, admin.Group(orders, "g").Create(ctx, lanemq.GroupConfig{}))
		require.NoError(t, admin.CreateTopic(ctx, wide, lanemq.TopicConfig{Partitions: 2, Spread: true}))
		require.NoError(t, admin.PutRoute(ctx, lanemq.Route{Name: "tap", From: "lane://shop2/in", To: orders}))
		declare := func(name string, cfg lanemq.GroupConfig) lanemq.Settings {
			return lanemq.Settings{Groups: []lanemq.DeclaredGroup{{Name: name, GroupConfig: cfg}}}
		}
		strict := lanemq.GroupConfig{Strict: true}
		for cause, settings := range map[string]lanemq.Settings{
			"is in route tap":                {Mode: lanemq.Broadcast},
			"priority mode allows no second": {Mode: lanemq.Priority, Groups: declared("h")},
			"has another filter":             declare("g", lanemq.GroupConfig{Filter: lanemq.Filter{KeyPattern: "a*"}}),
		} {
			for _, err := range []error{admin.ConfigureTopic(ctx, orders, settings), admin.ConfigureDomain(ctx, "shop~dev", settings), admin.ConfigureDomain(ctx, "shop", settings)} {
				assert.ErrorIs(t, err, lanemq.ErrInvalid, cause)
				assert.ErrorContains(t, err, cause)
			}
		}
		assert.ErrorContains(t, admin.ConfigureTopic(ctx, orders, declare("g", strict)), "is not strict")
		assert.ErrorContains(t, admin.ConfigureDomain(ctx, "shop", declare("h", strict)), "is spread")
		assert.Zero(t, must(admin.Domain(ctx, "shop")).Settings)

		// What is inherited counts, also for topics that have yet to be made.
		u.configure("new", declare("a", strict))
		assert.ErrorContains(t, admin.CreateTopic(ctx, "lane://new/wide", lanemq.TopicConfig{Partitions: 2, Spread: true}), "is spread")
		assert.ErrorContains(t, admin.ConfigureDomain(ctx, "new~dev", lanemq.Settings{Mode: lanemq.Priority, Groups: declared("b")}), "2 declared groups")

		// A topic that is exempt stops nothing.
		require.NoError(t, admin.ConfigureTopic(ctx, orders, lanemq.Settings{Mode: lanemq.FanOut, Groups: declared("g")}))
		u.configure("shop", lanemq.Settings{Mode: lanemq.Broadcast})
	})
}

func TestRefusalsNameNoTopicOfAnother(t *testing.T) {
	t.Parallel()
	g, ctx := startGuarded(t, broker.Config{}), t.Context()
	require.NoError(t, g.Admin().PutRoute(ctx, lanemq.Route{Name: "out", From: "lane://shop/a", To: "lane://shop~secret/x"}))
	require.NoError(t, g.Admin().PutRoute(ctx, lanemq.Route{Name: "back", From: "lane://shop~secret/x", To: "lane://shop/b"}))
	admin := g.with(g.token("team", lanemq.Grant{Domain: "shop", Topics: "*", Admin: true})).Admin()
	for _, name := range []string{"lane://shop/a", "lane://shop/b"} {
		require.NoError(t, admin.ConfigureTopic(ctx, name, lanemq.Settings{Mode: lanemq.FanOut}))
	}
	for cause, err := range map[string]error{
		"both topics of route out": admin.DeleteRoute(ctx, "out"),
		"would close a cycle":      admin.PutRoute(ctx, lanemq.Route{Name: "loop", From: "lane://shop/b", To: "lane://shop/a"}),
		"a tier that inherits":     admin.ConfigureDomain(ctx, "shop", lanemq.Settings{Mode: lanemq.Broadcast}),
	} {
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "secret")
	}
}
