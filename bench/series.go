package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// series is the runs of one workload on one system in one mode.
type series struct {
	workload workload
	system   system
	mode     mode
	rounds   [][]float64 // each has a value for each of the workload's gauges
}

func (s *series) String() string {
	return strings.TrimSuffix(s.workload.name+"-"+s.system.name+"-"+s.mode.name, "-")
}

// values are one gauge's, by round.
func (s *series) values(gauge int) []float64 {
	values := make([]float64, len(s.rounds))
	for round, figures := range s.rounds {
		values[round] = figures[gauge]
	}
	return values
}

// best returns the mode that has the best median of a gauge, or nil if none ran.
func best(results []*series, workload, system string, gauge int) (found *series) {
	for _, r := range results {
		if r.workload.name != workload || r.system.name != system {
			continue
		}
		if r.workload.gauges[gauge].isCheck {
			gauge = 0
		}
		if found == nil || r.workload.isRate == (median(r.values(gauge)) > median(found.values(gauge))) {
			found = r
		}
	}
	return found
}

// run gives every series one run in each round, so that a machine whose speed
// drifts treats them alike. It goes on after a failure, and leaves out that
// system's figures for that workload, in every mode.
func (p plan) run(ctx context.Context, progress io.Writer) (all []*series, failures error) {
	for _, w := range p.workloads {
		for _, s := range p.systems {
			modes, err := p.chooseModes(ctx, w, s, progress)
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			all, failures = append(all, modes...), errors.Join(failures, err)
		}
	}
	order := slices.Clone(all)
	for round := 1; round <= p.repeats; round++ {
		for _, s := range order {
			if s.workload.handlersWait && !s.system.waitsIn(round) || !slices.Contains(all, s) {
				continue
			}
			if err := p.addRound(ctx, s, round, progress); ctx.Err() != nil {
				return nil, context.Cause(ctx)
			} else if err != nil {
				fmt.Fprintf(progress, "FAILED, so its figures do not count: %v\n", err)
				failures = errors.Join(failures, err)
				all = slices.DeleteFunc(all, func(other *series) bool {
					return other.workload.name == s.workload.name && other.system.name == s.system.name
				})
			}
		}
		slices.Reverse(order)
	}
	return all, failures
}

// chooseModes keeps every mode, except that a brief peer keeps those that do
// best in a short trial, unless a target depends on it.
func (p plan) chooseModes(ctx context.Context, w workload, s system, progress io.Writer) (chosen []*series, err error) {
	if w.handlersWait && !s.waitsIn(1) {
		return nil, nil
	}
	var all []*series
	for _, m := range s.modes(w) {
		all = append(all, &series{workload: w, system: s, mode: m})
	}
	if len(all) == 1 || !s.brief || isYardstick(w, s) {
		return all, nil
	}
	p.duration /= 4
	for _, candidate := range all {
		if err := p.addRound(ctx, candidate, 0, progress); err != nil {
			return nil, err
		}
	}
	for gauge := range w.gauges {
		if winner := best(all, w.name, s.name, gauge); !slices.Contains(chosen, winner) {
			chosen = append(chosen, winner)
		}
	}
	for _, winner := range chosen {
		winner.rounds = nil // a trial is too short to count
	}
	return chosen, nil
}

// addRound runs s once. Round 0 is a trial.
func (p plan) addRound(ctx context.Context, s *series, round int, progress io.Writer) error {
	figures, err := p.runOnce(ctx, s, round)
	if err != nil {
		return fmt.Errorf("%v: %w", s, err)
	}
	s.rounds = append(s.rounds, figures)
	line := fmt.Sprintf("%d/%d  %-60v", round, p.repeats, s)
	for i, g := range s.workload.gauges {
		line += fmt.Sprintf(" %9s", g.format(figures[i]))
	}
	fmt.Fprintln(progress, line)
	return nil
}

func (p plan) runOnce(ctx context.Context, s *series, round int) (figures []float64, err error) {
	profile := func(process string) string {
		if p.profiles == "" {
			return ""
		}
		return filepath.Join(p.profiles, fmt.Sprintf("%v-%d-%s.prof", s, round, process))
	}
	at, remove, err := p.newSite(ctx, s.system)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, remove()) }()
	process, err := startBroker(s.system, at, profile("broker"))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, process.stop()) }()
	c, err := s.mode.connect(ctx, process.addr)
	if err != nil {
		return nil, err
	}
	runtime.GC() // the last run's garbage is not this one's cost
	err = profiled(profile("client"), func() (err error) {
		figures, err = s.workload.measure(ctx, c, p.timing)
		return err
	})
	return figures, err
}
