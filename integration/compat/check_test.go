package compat

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

// opened is a node on a copy of a fixture's broker.
type opened struct {
	*node
	// restored is set if the copy came by a dump or an import.
	restored bool
	// aged is set if the store's clock is years past writtenAt.
	aged bool
}

// check finds all that layOut and fill wrote, and uses it.
func (o opened) check(t *testing.T) {
	t.Run("catalog", o.checkCatalog)
	t.Run("users", o.checkUsers)
	t.Run("groups", o.checkGroups)
	t.Run("halves", o.checkHalves)
	t.Run("failures", o.checkFailures)
	t.Run("delays", o.checkDelays)
	t.Run("retained", o.checkRetained)
	t.Run("dedup", o.checkDedup)
	t.Run("loans", o.checkLoans)
	t.Run("TTLs", o.checkTTLs)
	t.Run("MQTT", o.checkMQTT)
	// Last, because it waits for the leases of consumers that are long gone.
	t.Run("members and the route", o.checkMembers)
}

func (o opened) checkCatalog(t *testing.T) {
	ctx := t.Context()
	id, err := o.admin.BrokerID(ctx)
	require.NoError(t, err)
	assert.Equal(t, o.recall(t, "broker"), id.String())

	listed, err := o.admin.Topics(ctx)
	require.NoError(t, err)
	var names []string
	for _, info := range listed {
		names = append(names, info.Name)
	}
	assert.ElementsMatch(t, append(slices.Collect(maps.Keys(topics)), mqtt.DefaultTopic, mqtt.StateTopic), names)
	for name, cfg := range topics {
		info, err := o.admin.TopicInfo(ctx, name)
		require.NoError(t, err)
		cfg.Partitions = max(cfg.Partitions, 1)
		assert.Equal(t, cfg, lanemq.TopicConfig{Partitions: len(info.Partitions), Spread: info.Spread, Settings: info.Settings}, name)
	}
	for name, settings := range domains {
		info, err := o.admin.Domain(ctx, name)
		require.NoError(t, err)
		assert.Equal(t, settings, info.Settings, name)
	}
	_, err = o.producer.Publish(ctx, message("lane://shop~dev/unmade", "k", "m"))
	assert.ErrorIs(t, err, lanemq.ErrNotFound, "the tier inherits AutoCreate")

	routes, err := o.admin.Routes(ctx)
	require.NoError(t, err)
	assert.Equal(t, []lanemq.Route{tap}, routes)
	o.publish(t, message("deleted", "k", "m"))
	o.makeGroup(t, "deleted", mainGroup, lanemq.GroupConfig{})
	o.drain(t, "deleted", mainGroup, message("deleted", "k", "m"))
}

func (o opened) checkUsers(t *testing.T) {
	user, err := o.client.WithToken(o.recall(t, "token/"+scanner.Name)).Admin().Identity(t.Context())
	require.NoError(t, err)
	assert.Equal(t, scanner, user)
	token := o.recall(t, "token/deleted")
	require.NotEmpty(t, token)
	_, err = o.client.WithToken(token).Admin().Identity(t.Context())
	assert.ErrorIs(t, err, lanemq.ErrUnauthenticated)
}

func (o opened) checkGroups(t *testing.T) {
	ctx, groups := t.Context(), o.topic(t, orders).Groups
	assert.ElementsMatch(t, []string{mainGroup, "eu-paid", "audit", "route:tap", "sought-" + checkpointed, "sought-" + tail},
		slices.Collect(maps.Keys(groups)))

	stuck := []string{sellers(checkpointed)[0], sellers(tail)[0]}
	paused, err := o.admin.Group(orders, mainGroup).PausedKeys(ctx)
	require.NoError(t, err)
	assert.ElementsMatch(t, stuck, paused)
	o.receive(t, orders, mainGroup, eachStage(func(s string) []lanemq.Message { return events(sellers(s)[1:], "shipped") })...)
	for _, key := range stuck {
		require.NoError(t, o.admin.Group(orders, mainGroup).ResumeKey(ctx, key))
	}
	o.drain(t, orders, mainGroup, allEvents(stuck)...)

	assert.Equal(t, euPaid, groups["eu-paid"].Filter)
	o.drain(t, orders, "eu-paid", eachStage(func(s string) []lanemq.Message { return events(sellers(s)[:2], "paid") })...)

	assert.EqualValues(t, 8, groups["sought-"+checkpointed].Dropped)
	o.drain(t, orders, "sought-"+checkpointed, append(events(sellers(checkpointed), "shipped"), allEvents(sellers(tail))...)...)
	assert.EqualValues(t, 20, groups["sought-"+tail].Dropped)
	o.drain(t, orders, "sought-"+tail, events(sellers(tail), "shipped")...)

	assert.True(t, groups["audit"].Paused)
	assert.True(t, groups["audit"].Strict)
	assert.Equal(t, &lanemq.GroupLimits{Messages: 500}, groups["audit"].Limits)
	require.NoError(t, o.admin.Group(orders, "audit").Resume(ctx))
	// A key's new message must find the partition that has its old ones.
	keys := slices.Concat(sellers(checkpointed)[2:], sellers(tail)[2:])
	for i, ack := range o.publish(t, events(keys, "returned")...) {
		traced, err := o.admin.Trace(ctx, lanemq.TraceQuery{Topic: orders, ID: keys[i] + "/placed"})
		require.NoError(t, err)
		require.Len(t, traced.Messages, 1)
		assert.Equal(t, traced.Messages[0].Partition, ack.Partition)
		assert.WithinDuration(t, writtenAt, traced.Messages[0].StoredAt, day)
	}
	o.drain(t, orders, "audit", append(eachStage(func(s string) []lanemq.Message { return allEvents(sellers(s)) }), events(keys, "returned")...)...)
}

func (o opened) checkHalves(t *testing.T) {
	ctx := t.Context()
	page, err := o.admin.Halves(ctx, lanemq.HalvesQuery{Topic: halves})
	require.NoError(t, err)
	require.Len(t, page.Halves, 4)
	for _, h := range page.Halves {
		require.Len(t, h.Lanes, 1)
		assert.Equal(t, o.recall(t, "undecided/"+h.Lanes[0].Key), h.Transaction.String())
		assert.Equal(t, producerGroup, h.ProducerGroup)
		assert.Equal(t, checkoutDatabase, h.Database)
		assert.Equal(t, o.restored, h.Restored)
	}
	for _, stage := range stages {
		_, err := o.producer.Publish(ctx, half(stage, willCommit))
		assert.ErrorIs(t, err, lanemq.ErrUndecided, "an undecided half keeps its dedup ID")
		if !o.aged {
			_, err = o.admin.RollbackHalves(ctx, halves, uuid.MustParse(o.recall(t, "committed/"+stage)))
			assert.ErrorIs(t, err, lanemq.ErrDecided)
			assert.True(t, o.publish(t, half(stage, committed))[0].Duplicate)
		}
	}
	o.receive(t, halves, mainGroup, half(checkpointed, committed), half(checkpointed, crossing), half(tail, committed))

	checker, err := o.client.NewProducer(lanemq.ProducerConfig{
		Group: producerGroup,
		Checker: func(_ context.Context, check lanemq.Check) (lanemq.Verdict, error) {
			if strings.HasPrefix(check.Key, willCommit) {
				return lanemq.VerdictCommit, nil
			}
			return lanemq.VerdictRollback, nil
		},
	})
	require.NoError(t, err)
	defer checker.Close()
	o.drain(t, halves, mainGroup, eachStage(func(s string) []lanemq.Message {
		return []lanemq.Message{half(s, willCommit), follower(s, willCommit), follower(s, willRollBack)}
	})...)
}

func (o opened) checkFailures(t *testing.T) {
	ctx, all := t.Context(), lanemq.Selection{All: true}
	for name, policy := range policies {
		assert.Equal(t, policy, o.topic(t, failing).Groups[name].FailurePolicy, name)
	}
	var dead []lanemq.Message
	for m, err := range o.admin.Group(failing, mainGroup).Dead(ctx) {
		require.NoError(t, err)
		assert.Equal(t, 1, m.Attempts)
		assert.Contains(t, m.LastError, "no stock")
		m.Topic = strings.TrimPrefix(m.Topic, "lane://default/")
		dead = append(dead, m.Message)
	}
	assert.Equal(t, byLane(eachStage(poison)), byLane(dead))
	_, err := o.admin.Group(failing, mainGroup).Redrive(ctx, all)
	require.NoError(t, err)

	blocked := map[string]lanemq.BlockReason{"holding": lanemq.BlockedHeld}
	if !o.aged {
		blocked["retrying"] = lanemq.BlockedRetry
	}
	for name, reason := range blocked {
		report, err := o.admin.Group(failing, name).Lanes(ctx, lanemq.LanesQuery{})
		require.NoError(t, err)
		require.Len(t, report.Blocked, len(stages))
		for _, lane := range report.Blocked {
			assert.Equal(t, reason, lane.Reason)
			assert.Contains(t, lane.LastError, "no stock")
		}
		_, err = o.admin.Group(failing, name).Retry(ctx, all)
		require.NoError(t, err)
	}
	for name := range policies {
		o.drain(t, failing, name, eachStage(poison)...)
	}
}

func (o opened) checkDelays(t *testing.T) {
	due, waiting := []lanemq.Message{timer(checkpointed, time.Millisecond), timer(tail, time.Millisecond)}, 2
	if o.aged {
		due, waiting = append(due, timer(checkpointed, 100*day), timer(tail, 100*day)), 0
	}
	o.drain(t, timers, mainGroup, due...)
	assert.EqualValues(t, waiting, o.topic(t, timers).Delayed)
}

func (o opened) checkRetained(t *testing.T) {
	var retained []lanemq.Message
	require.NoError(t, o.client.Retained(t.Context(), prices, lanemq.Filter{}, func(d *lanemq.Delivery) { retained = append(retained, d.Message) }))
	assert.Equal(t, byLane([]lanemq.Message{price(checkpointed, "new"), price(tail, "new")}), byLane(retained))
	assert.Zero(t, o.topic(t, prices).Groups[mainGroup].Backlog)
}

func (o opened) checkDedup(t *testing.T) {
	for n, ack := range o.publishWhenIndexed(t, eachStage(paymentsOf)) {
		want := lanemq.Ack{ID: ack.ID, Offset: uint64(n), Duplicate: true}
		if o.aged {
			want.Offset, want.Duplicate = allPayments+want.Offset, false
		}
		require.Equal(t, want, ack)
	}
}

// publishWhenIndexed outwaits a dedup index that is being filled.
func (o opened) publishWhenIndexed(t *testing.T, messages []lanemq.Message) (acks []lanemq.Ack) {
	t.Helper()
	var err error
	sqltest.Until(t, "the dedup index", func() bool {
		acks, err = o.producer.Publish(t.Context(), messages...)
		return !lanemq.Retryable(err)
	})
	require.NoError(t, err)
	return acks
}

func (o opened) checkLoans(t *testing.T) {
	owed := eachStage(func(s string) []lanemq.Message { return loanOf(s)[1:] })
	require.EqualValues(t, len(owed), o.topic(t, lent).Groups[mainGroup].Backlog)
	if !o.aged {
		for _, stage := range stages {
			require.NoError(t, o.client.Confirm(t.Context(), lanemq.Receipt(o.recall(t, "receipt/"+stage))))
		}
		owed = nil
	}
	o.drain(t, lent, mainGroup, owed...)
}

func (o opened) checkTTLs(t *testing.T) {
	all := eachStage(cartsOf)
	for _, group := range []string{mainGroup, "pricing"} {
		if o.aged {
			sqltest.Until(t, "the carts to expire", func() bool { return o.topic(t, carts).Groups[group].Expired == uint64(len(all)) })
		} else {
			o.drain(t, carts, group, all...)
		}
	}
	for _, stage := range stages {
		if o.aged {
			sqltest.Until(t, "a record to expire", func() bool { return o.recall(t, "brief/"+stage) == "" })
		} else {
			assert.Equal(t, stage, o.recall(t, "brief/"+stage))
		}
	}
}

func (o opened) checkMQTT(t *testing.T) {
	o.withScanner(t, func(device paho.Client, sessionPresent bool, payloads <-chan string) {
		require.True(t, sessionPresent)
		await(t, device.Publish("scanners/17/config", 1, false, "today"))
		for _, want := range []string{checkpointed, tail, "today"} {
			assert.Equal(t, want, sqltest.Next(t, payloads))
		}
	})
}

func (o opened) checkMembers(t *testing.T) {
	fresh := events(sellers(tail)[:1], "returned")
	o.publish(t, append(fresh, message(notes, "k", "m"))...)
	o.drain(t, notes, mainGroup, message(notes, "k", "m"))

	copies := append(eachStage(func(s string) []lanemq.Message { return allEvents(sellers(s)[:2]) }), fresh...)
	for i := range copies {
		copies[i].Topic = archive
	}
	o.drain(t, archive, mainGroup, copies...)
}
