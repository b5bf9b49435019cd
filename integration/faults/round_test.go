//go:build faults && linux

package faults

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/integration/faults/history"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

var (
	faultsFlag = flag.Int("faults", 0, "how many faults to draw (default: each kind once)")
	seedFlag   = flag.Uint64("seed", 1, "what the faults are drawn from; 0 draws a seed")
)

// round is one run of the shop under faults.
type round struct {
	*site
	random  *rand.Rand
	db      *database
	cluster *cluster
	shop    *shop
}

// step is the faults that are in force together, in the order of their layers.
type step struct {
	kinds  []kind
	length time.Duration
}

func TestFaults(t *testing.T) {
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Logf("seed %d", seed)
	r := &round{site: newSite(t), random: rand.New(rand.NewPCG(seed, 0))}
	steps := r.eachKindOnce()
	if *faultsFlag > 0 {
		steps = r.draw(*faultsFlag)
	}
	r.db = r.startDatabase(384 + 2*len(steps))
	// A small cache sends consumers that are behind to the store.
	r.cluster = r.startCluster(r.db, lanemq.TopicConfig{Partitions: 6}, "--cache-bytes", "1MiB")
	file := r.create("history.jsonl")
	r.shop = openShop(&r.cluster.broker, r.db, newRecorder(file), shopConfig{
		name: "shop", seed: seed, payloadBytes: 64,
	})
	t.Cleanup(r.mendLinks) // After a failure, the clients could not close otherwise.
	r.shop.awaitProgress(r.site)

	count := 0
	for _, s := range steps {
		count += len(s.kinds)
		r.suffer(count, s)
	}
	r.shop.drain()
	r.readTables()
	r.readStore()
	r.judge(file.Name(), count)
}

// eachKindOnce has every fault outlast the leases.
func (r *round) eachKindOnce() (steps []step) {
	for _, i := range r.random.Perm(len(kinds)) {
		steps = append(steps, step{kinds[i : i+1], *leaseFlag + time.Second})
	}
	return steps
}

// draw has faults end on either side of a lease's end, and a third of them meet a second.
func (r *round) draw(count int) (steps []step) {
	var urn []kind
	for _, k := range kinds {
		urn = append(urn, slices.Repeat([]kind{k}, k.weight)...)
	}
	for count > 0 {
		s := step{[]kind{pick(r.random, urn)}, time.Duration(r.random.Int64N(2 * int64(*leaseFlag)))}
		if second := pick(r.random, urn); count > 1 && second.layer != s.kinds[0].layer && r.random.IntN(2) == 0 {
			s.kinds = append(s.kinds, second)
		}
		slices.SortFunc(s.kinds, func(a, b kind) int { return cmp.Compare(a.layer, b.layer) })
		steps, count = append(steps, s), count-len(s.kinds)
	}
	return steps
}

func (r *round) suffer(number int, s step) {
	var faults []fault
	var names []string
	began := time.Now()
	for _, k := range s.kinds {
		f := k.plan(r)
		faults, names = append(faults, f), append(names, k.name+": "+f.target)
		r.shop.record(history.Event{Kind: history.Broken, Note: k.name + ": " + f.target})
	}
	what := strings.Join(names, "; ")
	defer func() {
		if r.t.Failed() {
			r.t.Logf("that was in fault %d, %s", number, what)
		}
	}()
	for _, f := range faults {
		f.begin()
	}
	time.Sleep(s.length)
	for _, f := range slices.Backward(faults) {
		if f.heal != nil {
			f.heal()
		}
	}
	healed := time.Now()
	r.shop.awaitProgress(r.site)
	r.cluster.awaitSpread()
	for _, relay := range r.shop.relays {
		require.True(r.t, relay.running(), "%s has ended by itself", relay.name)
	}
	// Only now do silently dropped connections close, so the product got no hint.
	r.mendLinks()
	r.t.Logf("%3d %s  %4.1f s, and %4.1f s to recover  %s",
		number, began.UTC().Format(time.TimeOnly), healed.Sub(began).Seconds(), time.Since(healed).Seconds(), what)
}

func (r *round) mendLinks() {
	for _, p := range r.paths(true) {
		p.links.each((*proxy.Proxy).Restore)
	}
}

// readTables records what the shop's database has in the end.
func (r *round) readTables() {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	for table, kind := range map[string]history.Kind{"orders": history.Committed, "invoices": history.Effect} {
		require.NoError(r.t, r.db.with(ctx, r.shop.name, func(conn *pgx.Conn) error {
			var id string
			rows, _ := conn.Query(ctx, "SELECT message FROM "+table) // ForEachRow has the error
			_, err := pgx.ForEachRow(rows, []any{&id}, func() error {
				r.shop.record(history.Event{Kind: kind, ID: id})
				return nil
			})
			return err
		}))
	}
}

// readStore records what a new group gets from nodes that remember nothing.
func (r *round) readStore() {
	for _, n := range r.cluster.nodes {
		n.end("KILL")
	}
	for _, n := range r.cluster.nodes {
		n.start()
	}
	r.cluster.awaitSpread()
	const group = "audit"
	consumer, err := r.cluster.client.Consume(r.t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: group},
		func(_ context.Context, d *lanemq.Delivery) error {
			r.shop.record(delivery(history.Stored, group, d))
			return nil
		})
	require.NoError(r.t, err)
	r.cluster.awaitHandled(group, billing, shipping)
	require.NoError(r.t, consumer.Close())
}

func (r *round) judge(path string, faults int) {
	require.NoError(r.t, r.shop.err)
	file, err := os.Open(path)
	require.NoError(r.t, err)
	defer file.Close()
	events, err := history.Read(file)
	require.NoError(r.t, err)

	violations := history.Check(r.shop.plan, events)
	const mostShown = 30
	for _, v := range violations[:min(len(violations), mostShown)] {
		r.t.Error(v)
	}
	kinds, ways, outcomes := map[history.Kind]int{}, map[string]history.Way{}, map[string]int{}
	for _, e := range events {
		kinds[e.Kind]++
		switch e.Kind {
		case history.Sent:
			ways[e.ID] = e.Way
		case history.Answered:
			outcomes[fmt.Sprintf("%s/%s", ways[e.ID], e.Outcome)]++
		}
	}
	r.t.Logf("events: %v", kinds)
	r.t.Logf("answers: %v", outcomes)
	r.t.Logf("%d faults, %d messages sent, %d violations", faults, kinds[history.Sent], len(violations))
}
