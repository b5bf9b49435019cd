package compat

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

// layOut makes the catalog, and writes to every partition, which so gets the store's time.
func (n *node) layOut(t *testing.T) {
	ctx := t.Context()
	for name, settings := range domains {
		require.NoError(t, n.admin.ConfigureDomain(ctx, name, settings))
	}
	for name, cfg := range topics {
		require.NoError(t, n.admin.CreateTopic(ctx, name, cfg))
		if name != failing {
			n.makeGroup(t, name, mainGroup, lanemq.GroupConfig{})
		}
	}
	for name, policy := range policies {
		n.makeGroup(t, failing, name, lanemq.GroupConfig{FailurePolicy: policy})
	}
	n.makeGroup(t, orders, "eu-paid", lanemq.GroupConfig{Filter: euPaid})
	n.makeGroup(t, orders, "audit", lanemq.GroupConfig{Strict: true, Limits: &lanemq.GroupLimits{Messages: 500}})
	require.NoError(t, n.admin.Group(orders, "audit").Pause(ctx))
	require.NoError(t, n.admin.PutRoute(ctx, tap))
	require.NoError(t, n.admin.CreateTopic(ctx, "deleted", lanemq.TopicConfig{}))
	require.NoError(t, n.admin.DeleteTopic(ctx, "deleted"))

	id, err := n.admin.BrokerID(ctx)
	require.NoError(t, err)
	n.remember(t, "broker", id.String(), 0)
	for _, user := range []lanemq.User{scanner, {Name: "deleted"}} {
		token, err := n.admin.CreateUser(ctx, user)
		require.NoError(t, err)
		n.remember(t, "token/"+user.Name, token, 0)
	}
	require.NoError(t, n.admin.DeleteUser(ctx, "deleted"))
	n.withScanner(t, func(device paho.Client, _ bool, _ <-chan string) {
		await(t, device.Subscribe("scanners/17/#", 1, nil))
	})
}

func (n *node) makeGroup(t *testing.T, topic, name string, cfg lanemq.GroupConfig) {
	t.Helper()
	require.NoError(t, n.admin.Group(topic, name).Create(t.Context(), cfg))
}

// fill writes both stages, and leaves the node running with no checkpoint after the second.
func (n *node) fill(t *testing.T) {
	// This consumer is still a member when the fixture is taken.
	_, err := n.client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: notes, Group: mainGroup, Lease: time.Second, Name: "member"},
		func(context.Context, *lanemq.Delivery) error { return nil })
	require.NoError(t, err)

	n.fillStage(t, checkpointed)
	crossed := n.prepare(t, half(checkpointed, crossing))
	n.Restart()
	require.NoError(t, n.producer.Commit(t.Context(), crossed))
	n.fillStage(t, tail)
	for _, key := range slices.Concat(sellers(checkpointed)[1:], sellers(tail)[1:]) {
		require.NoError(t, n.admin.Group(orders, mainGroup).ResumeKey(t.Context(), key))
	}
}

func (n *node) fillStage(t *testing.T, stage string) {
	ctx := t.Context()
	n.fillOrders(t, stage)
	n.fillHalves(t, stage)

	n.publish(t, poison(stage)...)
	for group := range policies {
		cause := errors.New("no stock")
		if group == "retrying" {
			cause = lanemq.RetryAfter(100*day, cause)
		}
		require.NoError(t, n.client.Nack(ctx, n.borrow(t, failing, group), cause))
	}

	waiting := n.topic(t, timers).Delayed
	n.publish(t, timer(stage, time.Millisecond), timer(stage, 100*day))
	sqltest.Until(t, "a timer", func() bool { return n.topic(t, timers).Delayed == waiting+1 })

	changes := []lanemq.Message{price(stage, "old"), price(stage, "new"), price("cleared", "old"), price("cleared", "")}
	n.publish(t, changes...)
	n.drain(t, prices, mainGroup, changes...)

	n.publish(t, loanOf(stage)...)
	receipt := n.borrow(t, lent, mainGroup)
	require.NoError(t, n.client.ConfirmFirst(ctx, receipt, 1))
	n.remember(t, "receipt/"+stage, string(receipt), 0)

	n.remember(t, "brief/"+stage, stage, day)
	n.publish(t, paymentsOf(stage)...)
	n.publish(t, cartsOf(stage)...)
	n.publish(t, message(mqtt.DefaultTopic, "scanners/17/config", stage))
}

// fillOrders leaves mainGroup with gaps among its confirms, and with every key of the stage paused.
func (n *node) fillOrders(t *testing.T, stage string) {
	ctx, keys, group := t.Context(), sellers(stage), n.admin.Group(orders, mainGroup)
	require.NoError(t, group.PauseKey(ctx, keys[0]))
	n.publish(t, events(keys, "placed", "paid")...)
	n.receive(t, orders, mainGroup, events(keys[1:], "placed", "paid")...)
	for _, key := range keys[1:] {
		require.NoError(t, group.PauseKey(ctx, key))
	}

	n.makeGroup(t, orders, "sought-"+stage, lanemq.GroupConfig{})
	_, err := n.admin.Group(orders, "sought-"+stage).Seek(ctx, lanemq.Latest())
	require.NoError(t, err)
	n.makeGroup(t, orders, "deleted-"+stage, lanemq.GroupConfig{})
	_, err = n.admin.Group(orders, "deleted-"+stage).Delete(ctx)
	require.NoError(t, err)

	n.publish(t, events(keys, "shipped")...)
	sqltest.Until(t, "the route", func() bool { return n.topic(t, orders).Groups["route:"+tap.Name].Backlog == 0 })
}

func (n *node) fillHalves(t *testing.T, stage string) {
	tx := n.prepare(t, half(stage, committed))
	require.NoError(t, n.producer.Commit(t.Context(), tx))
	n.remember(t, "committed/"+stage, tx.ID.String(), 0)
	require.NoError(t, n.producer.Rollback(t.Context(), n.prepare(t, half(stage, rolledBack))))
	for _, fate := range []string{willCommit, willRollBack} {
		n.remember(t, "undecided/"+half(stage, fate).Key, n.prepare(t, half(stage, fate)).ID.String(), 0)
		n.publish(t, follower(stage, fate))
	}
}

var checkoutDatabase = uuid.MustParse("00000000-0000-4000-8000-0000000000db")

func (n *node) prepare(t *testing.T, m lanemq.Message) *lanemq.Transaction {
	t.Helper()
	return prepare(t, n.producer, checkoutDatabase, m)
}

func prepare(t *testing.T, producer *lanemq.Producer, database uuid.UUID, m lanemq.Message) *lanemq.Transaction {
	t.Helper()
	tx, err := producer.NewTransaction(t.Context(), m)
	require.NoError(t, err)
	tx.Database = database
	require.NoError(t, producer.Prepare(t.Context(), tx))
	return tx
}
