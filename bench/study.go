package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

var studies = []study{
	{name: "dedup", run: dedupRates},
	{name: "dedup-memory", run: dedupMemory},
	{name: "commit", onPostgres: true, run: commitToHandler},
	{name: "relay-drain", onPostgres: true, run: relayDrain},
	{name: "relay-open", onPostgres: true, run: relayBesideOpenTransaction},
	{name: "hot", run: hot},
	{name: "retail", run: retail},
	{name: "deep-key", run: deepKey},
	{name: "deep-wide", run: deepWide},
	{name: "delays", run: delays},
	{name: "overload", run: overload},
	{name: "mqtt-devices", run: mqttDevices},
	{name: "mqtt-unmatched", run: mqttUnmatched},
	{name: "mqtt-rate", run: mqttRate},
	{name: "acks", onStores: true, run: acks},
	{name: "store-rate", onStores: true, run: storeRate},
	{name: "payloads", onStores: true, run: payloads},
	{name: "groups", onStores: true, run: groups},
	{name: "quiet", onStores: true, run: quiet},
	{name: "growth", onStores: true, run: growth},
	{name: "cost", onStores: true, run: cost},
}

// study makes several trials, and notes their figures and the ratios between them.
type study struct {
	name string
	// onPostgres means that it has a service's database, whatever the broker's store.
	onPostgres bool
	// onStores means that it measures [plan.stores].
	onStores bool
	run      func(ctx context.Context, n *notebook) error
}

func (s study) String() string { return s.name }

// stores are the selected nodes on Pebble and on PostgreSQL, each with LaneMQ's own client.
func (p plan) stores() (all []system) {
	for _, s := range p.systems {
		if s.name == "lanemq" || s.name == clusterNode.name {
			s.modes = nativeModes
			all = append(all, s)
		}
	}
	return all
}

// figure is one number from one round of a study.
type figure struct {
	name, target string
	value        float64
	format       func(float64) string
	// atLeast means that the trial was cut short, and the true value is higher.
	atLeast bool
}

func (f figure) prefix() string {
	if f.atLeast {
		return "at least "
	}
	return ""
}

// result is one figure from every round.
type result struct {
	figure
	study  string
	values []float64
}

// notebook keeps a study's figures, and prints each as it comes.
type notebook struct {
	plan
	study    string
	round    int
	progress io.Writer
	results  []*result
}

func (n *notebook) note(name string, value float64, format func(float64) string, target string) {
	n.add(figure{name: name, value: value, format: format, target: target})
}

func (n *notebook) add(f figure) {
	r := n.find(f.name)
	if r == nil {
		r = &result{figure: f, study: n.study}
		n.results = append(n.results, r)
	}
	r.values, r.atLeast = append(r.values, f.value), r.atLeast || f.atLeast
	line := fmt.Sprintf("%d/%d  %-88s %14s", n.round, n.repeats, n.study+", "+f.name, f.prefix()+f.format(f.value))
	if f.target != "" {
		line += "  (target: " + f.target + ")"
	}
	fmt.Fprintln(n.progress, line)
}

// find is nil for a figure that has not been noted.
func (n *notebook) find(name string) *result {
	if i := slices.IndexFunc(n.results, func(r *result) bool { return r.name == name }); i >= 0 {
		return n.results[i]
	}
	return nil
}

// runStudies goes on after a study fails, and leaves that one's figures out.
func (p plan) runStudies(ctx context.Context, progress io.Writer) (results []*result, failures error) {
	for _, s := range p.studies {
		n, start := &notebook{plan: p, study: s.name, progress: progress}, time.Now()
		var err error
		for n.round = 1; n.round <= p.repeats && err == nil; n.round++ {
			err = s.run(ctx, n)
		}
		if err == nil {
			results = append(results, n.results...)
			fmt.Fprintf(progress, "%v took %v\n", s, time.Since(start).Round(time.Second))
			continue
		}
		fmt.Fprintf(progress, "%v FAILED, so its figures do not count: %v\n", s, err)
		failures = errors.Join(failures, fmt.Errorf("%v: %w", s, err))
		if ctx.Err() != nil {
			break
		}
	}
	return results, failures
}
