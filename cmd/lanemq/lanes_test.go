package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func TestLanesSaysWhenThereIsNothingToShow(t *testing.T) {
	o := newOperator(t)
	o.prints("topic create t")
	require.Contains(t, o.prints("lanes t"), noGroups)
	o.prints("group create t --group g")
	o.prints("group create t --group h")
	require.Regexp(t, `(?s)^Topic t: .*Group g: .*Nothing is waiting\..*Group h: .*Nothing is waiting\.\n$`, o.prints("lanes t"))
	o.publish(keyed("A", "", "1"))
	shown := o.prints("lanes t --group h")
	require.NotContains(t, shown, "Group g")
	require.Contains(t, shown, "No consumer is connected")
	require.Contains(t, shown, "No lane is blocked.")
	require.Contains(t, o.prints("lanes t --key B"), `Nothing is waiting in key "B".`)
	require.Regexp(t, `No lane of key "A" is blocked.\n\n KEY BACKLOG .*\n A 1 \S+ 1 0\n$`, o.prints("lanes t --group g --key A"))
}

func TestLanesLeadsFromAFailureToItsFix(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g --min-backoff 1h --max-backoff 1h")
	o.publish(keyed(awkward, "", "bad"), keyed(awkward, "", "good"))
	o.failUntil("card declined "+awkward, func(g lanemq.GroupStatus) bool { return g.Failing == 1 })
	shown := o.prints("lanes t")
	requireInert(t, shown)
	require.Regexp(t, `: 2 messages, next at 0:0\n RETRYING after 1 failed attempt; the next is in \w+\n last error: card declined .*\n to retry`, shown)

	o.prints("group set t --group g --max-attempts 1")
	o.follow(shown, "to retry:").succeeds(t)
	o.failUntil("card stolen", func(g lanemq.GroupStatus) bool { return g.Held == 1 })
	shown = o.prints("lanes t")
	require.Regexp(t, `HELD for \S+ after 2 failed attempts, .*\n last error: card stolen\n`, shown)

	o.follow(shown, "to skip:").succeeds(t)
	o.follow(shown, "to skip:").fails(t, "no held or failing message matches")
	require.Equal(t, "good\n", o.prints("consume t --group g --count 1"))
	require.Contains(t, o.follow(o.prints("lanes t"), "To see the dead:").succeeds(t), "card stolen")
}

func TestLanesLeadsFromAPauseToItsEnd(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g")
	o.publish(keyed(awkward, "", "1"))
	o.prints("group pause t --group g --key", awkward)
	o.prints("group pause t --group g")
	shown := o.prints("lanes t")
	require.Contains(t, shown, "PAUSED with the whole group")
	o.follow(shown, "The group is paused:").succeeds(t)
	shown = o.prints("lanes t")
	requireInert(t, shown)
	o.follow(shown, "to resume:").succeeds(t)
	require.Equal(t, "1\n", o.prints("consume t --group g --count 1"))
}

func TestLanesShowsHoldersBarriersHalvesAndHotKeys(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g")
	o.publish(keyed("hot", "x", "0"), keyed("hot", "y", "1"), keyed("hot", "", "2"), keyed("hot", "z", "3"))
	producer, err := o.client.NewProducer(lanemq.ProducerConfig{Group: "checkout"})
	require.NoError(t, err)
	tx, err := producer.NewTransaction(t.Context(), keyed("half", "", "4"))
	require.NoError(t, err)
	require.NoError(t, producer.Prepare(t.Context(), tx))
	started := make(chan struct{}, 5)
	_, err = o.client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: "t", Group: "g", Name: "worker-1"}, func(context.Context, *lanemq.Delivery) error {
		select {
		case started <- struct{}{}:
		case <-t.Context().Done(): // Its messages come again until the client closes.
		}
		<-t.Context().Done()
		return lanemq.ErrNotHandled
	})
	require.NoError(t, err)
	receive(t, started)
	receive(t, started)

	t.Log(o.run("lanes t").succeeds(t))
	shown := o.prints("lanes t")
	for _, want := range []string{
		`key "half": 1 message, next at 0:4\n UNDECIDED for \d[\w.]+: .*` + tx.ID.String() + `, from producer group "checkout"`,
		`key "hot", sub-key "x": .*\n RUNNING in consumer "worker-1" for \d`,
		`key "hot": .* 0:2\n BARRIER: `,
		`sub-key "z": .*\n BEHIND THE BARRIER at 0:2`,
		`KEYS BY BACKLOG BACKLOG PUBLISHED/S LANES WORKERS\n hot 4 \S+ \d 2\n half 1 \S+ 1 0\n`,
	} {
		require.Regexp(t, want, shown)
	}
	require.NotContains(t, shown, "More lanes")
	require.NotContains(t, o.prints("lanes t --key half"), "hot")
	shown = o.prints("lanes t --limit 1")
	require.Equal(t, 1, strings.Count(shown, "next at"))
	require.Contains(t, shown, "More lanes may be blocked")
}

func TestAKeyWithNoBacklogShowsByItsRate(t *testing.T) {
	o := newOperator(t)
	o.prints("group create t --group g")
	execute(t, strings.Repeat(`{"k":"busy"}`+"\n", 2000), "publish", "t", "--key-field", "k", "--addr", o.addr).succeeds(t)
	o.prints("group seek t --group g --to latest")
	require.Regexp(t, `Nothing is waiting.\n\n KEYS BY RATE .*\n busy 0 [1-9][\d.]+ 0 0\n$`, o.prints("lanes t"))
}
