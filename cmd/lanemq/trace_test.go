package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func TestTraceLeadsFromAnOrderToItsFix(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g --max-attempts 1")
	o.publish(keyed(awkward, "536365", "placed "+awkward), keyed(awkward, "536365", "paid"))
	o.failUntil("declined "+awkward, func(g lanemq.GroupStatus) bool { return g.Held == 1 })
	t.Log(o.run("trace 536365").succeeds(t))
	shown := o.prints("trace 536365")
	requireInert(t, shown)
	require.Regexp(t, `(?s)at 0:1\n.*payload: paid\n.*OWED, behind 1 message in its lane. The first, at 0:0, is:\n HELD .*at 0:0\n.*g attempt 1 failed: declined`, shown)

	printed := o.prints("trace --sub-key 536365 --topic t --payload-bytes 2 --limit 1 --json")
	requireInert(t, printed)
	require.Len(t, objects(t, printed), 1)
	require.Subset(t, objects(t, printed)[0], map[string]any{"at": "0:1", "key": awkward, "payload": "pa", "payload_size": 4.0, "state": "stored"})

	o.follow(shown, "to skip:").succeeds(t)
	o.follow(o.prints("trace 536365"), "to redrive:").succeeds(t)
	o.prints("group pause t --group g --key", awkward)
	o.follow(o.follow(o.prints("trace 536365"), "whole group:").succeeds(t), `"  `).succeeds(t)
	o.says("nothing is paused", "group paused t --group g")
	o.prints("consume t --group g --count 2")
	require.Regexp(t, `(?s)redriven, from 0:0.*Group g: confirmed at .*redriven, and goes on at 0:2`, o.prints("trace 536365"))

	o.run("trace 53636").fails(t, "no message matches")
	o.run("trace").fails(t, "say what to look for")
	o.run("trace a --payload-bytes 70000").fails(t, "--payload-bytes")
}

func TestAHalfIsDecidedOnlyAfterAYes(t *testing.T) {
	o := newOperator(t)
	o.says("no half is undecided", "halves list")
	producer, err := o.client.NewProducer(lanemq.ProducerConfig{Group: "checkout"})
	require.NoError(t, err)
	prepare := func(payload string) string {
		tx, err := producer.NewTransaction(t.Context(), keyed(awkward, "", payload))
		require.NoError(t, err)
		require.NoError(t, producer.Prepare(t.Context(), tx))
		return tx.ID.String()
	}
	undone, done := prepare("undone"), prepare("done")
	shown := o.prints("halves list")
	requireInert(t, shown)
	require.Regexp(t, undone+` checkout t 0:0 1 .*\n`+done, shown)
	require.Contains(t, o.follow(o.prints("trace", awkward), "check-backs:").succeeds(t), done)

	t.Setenv("LANEMQ_YES", "true")
	for _, answer := range []string{"", "n\n", "yes please\n"} {
		c := execute(t, answer, "halves", "rollback", done, "--addr", o.addr)
		receive(t, c.done)
		require.Equal(t, 1, c.status)
		require.Contains(t, c.stderr.String(), "nothing was decided")
	}
	require.Len(t, objects(t, o.prints("halves list --json")), 2)
	execute(t, "y\n", "halves", "rollback", undone, "--addr", o.addr).succeeds(t)
	o.says("transaction "+done+" committed in 1 partition", "halves commit --yes", done)
	o.run("halves rollback --yes", done).fails(t, "has been committed")
	o.run("halves commit 12").fails(t, "expected a UUID")
	require.Equal(t, "done\n", o.prints("consume t --group g --count 1"))
}
