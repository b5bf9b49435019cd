package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
)

var drills = []drill{
	{name: "failover", run: failover},
	{name: "rolling", run: rolling},
	{name: "outage", stopsPostgres: true, run: outage},
}

// drill does something to a cluster that is under steady load.
type drill struct {
	name string
	// stopsPostgres means that it cannot use the user's server.
	stopsPostgres bool
	run           func(ctx context.Context, c *cluster, load *steadyLoad, t timing) ([]reading, error)
}

func (d drill) String() string { return d.name }

// reading is one figure of one run.
type reading struct {
	name, target string
	value        float64
}

// finding is one figure of every run.
type finding struct {
	drill, name, target string
	values              []float64
}

func (p plan) runDrills(ctx context.Context, progress io.Writer) (findings []finding, err error) {
	for round := 1; round <= p.repeats; round++ {
		for _, d := range p.drills {
			readings, err := p.runDrill(ctx, d)
			if err != nil {
				return nil, fmt.Errorf("%v: %w", d, err)
			}
			for _, r := range readings {
				i := slices.IndexFunc(findings, func(f finding) bool { return f.drill == d.name && f.name == r.name })
				if i < 0 {
					i, findings = len(findings), append(findings, finding{drill: d.name, name: r.name, target: r.target})
				}
				findings[i].values = append(findings[i].values, r.value)
				fmt.Fprintf(progress, "%d/%d  %-52s %9s\n", round, p.repeats, d.name+", "+r.name, count(r.value))
			}
		}
	}
	return findings, nil
}

func (p plan) runDrill(ctx context.Context, d drill) (readings []reading, err error) {
	if d.stopsPostgres {
		p.postgres = ""
	}
	db, err := openDatabase(ctx, p.postgres, p.dir)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.close()) }()
	c, err := startCluster(ctx, db)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.close()) }()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	load, err := startSteadyLoad(ctx, c.nodes[0].addr, fail)
	if err != nil {
		return nil, err
	}
	if err = load.settle(ctx, p.timing); err == nil {
		load.startTiming()
		readings, err = d.run(ctx, c, load, p.timing)
	}
	if err != nil {
		fail(err)
	}
	err = load.finish(ctx)
	// A violation is the cause of whatever else went wrong.
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	return append(readings, reading{name: "messages handled again", value: float64(load.replays.Load())}), err
}

// failover kills each node, and starts it again once the others have taken over.
func failover(ctx context.Context, c *cluster, load *steadyLoad, t timing) ([]reading, error) {
	err := c.restartEach(ctx, (*brokerProcess).kill, func() error { return load.settle(ctx, t) })
	return load.pauses("5,000", ""), err
}

// rolling drains each node, and starts it again.
func rolling(ctx context.Context, c *cluster, load *steadyLoad, t timing) ([]reading, error) {
	err := c.restartEach(ctx, (*brokerProcess).stop, func() error { return load.settle(ctx, t) })
	return load.pauses("500", "0"), err
}
