package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func (o operator) waitForSubscriber() {
	eventually(o.t, func() bool { return topicStatus(o.t, o.client, "t").Subscribers == 1 })
}

func TestRoutesAreAddedListedAndDeleted(t *testing.T) {
	o := newOperator(t)
	for range 2 {
		o.says("route tap copies t to audit", "route add tap --from lane://default/t --to audit --key-pattern A*")
	}
	o.run("route add tap --from t --to audit").fails(t, "its key-pattern cannot change")
	o.run("route add back --from audit --to t").fails(t, "cycle: audit -> t -> audit")
	o.run("route add half --from t").fails(t, "--to are required")
	o.run("route add bad --from t --to new --filter nope").fails(t, "undeclared reference")
	o.run("topic show new").fails(t, "not found")

	o.prints("group pause t --group route:tap")
	o.publish(keyed("A", "", "1"), keyed("B", "", "2"), keyed("A", "", "3"))
	require.Equal(t, "ROUTE FROM TO BACKLOG FAILING PAUSED FILTER\ntap t audit 2 0 group --key-pattern 'A*'\n", o.prints("route list"))
	require.Subset(t, objects(t, o.prints("route list --json"))[0]["group"], map[string]any{"backlog": 2.0})
	o.prints("group resume t --group route:tap")
	require.Equal(t, "1\n3\n", o.prints("consume audit --group g --count 2"))

	o.says("route tap deleted", "route delete tap")
	o.run("route delete tap").fails(t, `no route "tap"`)
	require.Empty(t, o.prints("route list --json"))
}

func TestBroadcastGetsTheRetainedAndThenTheLive(t *testing.T) {
	o := newOperator(t)
	publish := func(lines string, flags ...string) *command {
		return execute(t, lines, append([]string{"publish", "t", "--key-field", "k", "--addr", o.addr}, flags...)...)
	}
	publish(`{"k":"a/1","n":1}`+"\n"+`{"k":"a/1","n":2}`+"\n"+`{"k":"a/2"}`+"\n"+`{"k":"b/1"}`, "--retain").succeeds(t)
	publish(`{"k":"a/2"}`, "--clear-retained").succeeds(t)
	publish(`{"k":"a/3"}`).succeeds(t)

	c := o.run("consume t --broadcast --mqtt-filter a/+ --count 2 --json")
	o.waitForSubscriber()
	o.publish(keyed("b/2", "", "other"), keyed("a/4", "", "live"), keyed("a/4", "", "past the count"))
	got := objects(t, c.succeeds(t))
	require.Len(t, got, 2)
	require.Subset(t, got[0], map[string]any{"topic": "t", "key": "a/1", "retained": true, "payload": `{"k":"a/1","n":2}`})
	require.Subset(t, got[1], map[string]any{"key": "a/4", "retained": false, "payload": "live"})
	require.Empty(t, o.prints("consume t --broadcast --skip-retained --idle 50ms"))
	require.Empty(t, topicStatus(t, o.client, "t").Groups)

	o.run("consume t --broadcast --group g").fails(t, "--group does not apply")
	o.run("consume t --broadcast --priority 1").fails(t, "--priority does not apply")
	o.run("publish t --retain").fails(t, "need --key-field")
}

func TestAnInterruptEndsABroadcastThatNobodyReads(t *testing.T) {
	o := newOperator(t)
	o.prints("topic create t")
	r, w := stdoutPipe(t)
	c := start(t, nil, w, "consume", "t", "--broadcast", "--addr", o.addr)
	o.waitForSubscriber()
	o.publish(keyed("A", "", "more than one byte"))
	_, err := io.ReadFull(r, make([]byte, 1))
	require.NoError(t, err)
	c.interrupt()
	c.fails(t, "standard output was blocked")
}

func TestAStandbyPrintsOnlyOnceTheTopConsumerHasLeft(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g")
	standby, top := consumeInto(t, nil, o.addr), consumeInto(t, nil, o.addr, "--priority", "5", "--count", "20")
	eventually(t, func() bool { return o.group().Consumers == 2 })
	for i := range 20 {
		o.publish(keyed(strings.Repeat("k", i+1), "", "first"))
	}
	require.Equal(t, strings.Repeat("first\n", 20), top.succeeds(t))
	o.publish(keyed("k", "", "second"))
	eventually(t, func() bool { return standby.stdout.String() != "" })
	standby.interrupt()
	require.Equal(t, "second\n", standby.succeeds(t))
}

func TestConsumeReadsAPattern(t *testing.T) {
	o := newOperator(t)
	named := func(topic string) lanemq.Message { return lanemq.Message{Topic: topic, Payload: []byte(topic)} }
	o.publish(named("orders.eu"), named("orders.us"), named("stock"), named("lane://shop/orders.eu"))
	require.ElementsMatch(t, []string{"orders.eu", "orders.us"}, strings.Fields(o.prints("consume orders.* --group g --idle 100ms")))

	c := o.run("consume orders.* --group g --count 1 --json")
	o.publish(named("orders.later"))
	require.Equal(t, "orders.later", objects(t, c.succeeds(t))[0]["topic"])
	o.run("consume lane://*/orders --group g").fails(t, "domain")
	o.run("publish orders.*").fails(t, `has '*'`)
}
