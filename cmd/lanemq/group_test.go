package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func TestAGroupIsMadeChangedListedAndDeleted(t *testing.T) {
	o := newOperator(t)
	o.prints("topic create t --partitions 3")
	require.Contains(t, o.prints("group list t"), noGroups)
	o.publish(keyed("A", "", "old"))
	const create = "group create t --group g --start latest --strict --key-pattern A* --max-attempts 3 --min-backoff 1s"
	o.says("group g created", create)
	later := keyed("A", "", "later")
	later.Delay = time.Hour
	o.publish(keyed("A", "", "1"), keyed("A2", "", "2"), keyed("B", "", "3"), later)
	o.says("group g exists, and stays where it is", create)
	o.says("group g changed; backoff 1s to 1m0s, dead after 3 attempts", "group set t --group g --on-limit dead --max-backoff 1m")
	o.says("group g changed; backoff 1s to 1m0s, dead after a permanent error", "group set t --group g --max-attempts none")
	require.Equal(t, "Topic t: 3 partitions, 5 stored, 1 delayed, 0 undecided\n\n"+
		"GROUP BACKLOG FAILING HELD DEAD DROPPED EXPIRED CONSUMERS PAUSED\ng 2 0 0 0 0 0 0 no\n\n"+
		"GROUP ON FAILURE STRICT LIMITS FILTER\ng backoff 1s to 1m0s, dead after a permanent error true none --key-pattern 'A*'\n", o.prints("group list t"))
	o.says("2 messages given up by deleting group g", "group delete t --group g")
	require.Empty(t, topicStatus(t, o.client, "t").Groups)
}

func TestSeek(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g")
	o.publish(keyed("A", "", "1"), keyed("A", "", "2"))
	between := time.Now().Format(time.RFC3339Nano)
	o.publish(keyed("A", "", "3"))
	o.says("2 messages given up by moving group g", "group seek t --group g --to", between)
	require.Equal(t, "3\n", o.prints("consume t --group g --count 1"))
	for _, to := range []string{"earliest", "2d", "1h ago"} {
		o.says("0 messages given up by moving group g", "group seek t --group g --to", to)
		require.EqualValues(t, 3, o.group().Backlog)
		o.says("3 messages given up by moving group g", "group seek t --group g --to latest")
	}
	require.Contains(t, o.prints("group list t"), "g 0 0 0 0 11 0 0 no")
	require.Equal(t, "3\n", o.prints("consume t --group h --count 1 --start", between))
}

func TestPausesEndOneByOne(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g")
	o.publish(keyed("", "", "keyless"), keyed("A", "", "a"), keyed("B", "", "b"))
	o.says(`group g has key "A" paused; paused now: 1 key`, "group pause t --group g --key A")
	o.says("group g has the keyless messages paused; paused now: 2 keys", "group pause t --group g --key=")
	o.says("group g paused; paused now: group and 2 keys", "group pause t --group g")
	o.says("group g resumed; paused now: 2 keys", "group resume t --group g")
	require.Equal(t, "b\n", o.prints("consume t --group g --count 1"))
	o.prints("group resume t --group g --key A")
	require.Equal(t, "a\n", o.prints("consume t --group g --count 1"))
	o.says("group g has the keyless messages resumed; nothing is paused now", "group resume t --group g --key=")
	require.Equal(t, "keyless\n", o.prints("consume t --group g --count 1"))
}

func TestConsumeIsToldItsGroupsFilter(t *testing.T) {
	o := newOperator(t)
	o.publish(keyed("B", "x", "1"), keyed("A", "y", "2"), keyed("A", "x", "3"), keyed("A", "z", "4"))
	filter := lanemq.Filter{KeyPattern: "A*", Expression: "sub_key == 'x' ||\n  sub_key == \"z\""}
	require.Equal(t, "3\n", o.prints("consume t --group g --count 1 --strict --key-pattern", filter.KeyPattern, "--filter", filter.Expression))
	require.Equal(t, filter, o.group().Filter)
	require.True(t, o.group().Strict)

	c := o.run("consume t --group g --count 1")
	c.fails(t, "group g has a filter")
	require.Equal(t, "4\n", o.prints("consume t --group g --count 1", o.pasted(c.stderr.String(), "this one:")...))
}
