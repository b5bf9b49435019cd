package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// patience bounds a wait for what should take a moment.
const patience = time.Minute

// plan is what to measure.
type plan struct {
	timing
	workloads []workload
	drills    []drill
	studies   []study
	systems   []system
	repeats   int
	dir       string
	profiles  string // a folder, or empty for none
	postgres  string // a URL, or empty for a server of each run's own
	scale     float64
	retail    string // a file, or empty for generated lines
	plot      string // a file, or empty for none
}

func (p plan) usesPostgres() bool {
	return len(p.drills) > 0 ||
		slices.ContainsFunc(p.systems, func(s system) bool { return s.onPostgres }) ||
		slices.ContainsFunc(p.studies, func(s study) bool { return s.onPostgres })
}

// subjects are the systems that are LaneMQ.
func (p plan) subjects() []system { return slices.DeleteFunc(slices.Clone(p.systems), system.isPeer) }

// scaled shrinks a study's size.
func (p plan) scaled(size int) int { return max(1, int(math.Round(float64(size)*p.scale))) }

// series is the runs of one workload on one system in one mode.
type series struct {
	workload workload
	system   system
	mode     mode
	figures  []float64 // by round
}

func (s *series) String() string {
	return strings.TrimSuffix(s.workload.name+"-"+s.system.name+"-"+s.mode.name, "-")
}

// run gives every series one run in each round, so that a machine whose speed
// drifts treats them alike.
func (p plan) run(ctx context.Context, progress io.Writer) ([]*series, error) {
	var all []*series
	for _, w := range p.workloads {
		for _, s := range p.systems {
			for _, m := range s.modes(w) {
				all = append(all, &series{workload: w, system: s, mode: m})
			}
		}
	}
	order := slices.Clone(all)
	for round := 1; round <= p.repeats; round++ {
		for _, s := range order {
			figure, err := p.runOnce(ctx, s, round)
			if err != nil {
				return nil, fmt.Errorf("%v: %w", s, err)
			}
			s.figures = append(s.figures, figure)
			fmt.Fprintf(progress, "%d/%d  %-52v %9s\n", round, p.repeats, s, count(figure))
		}
		slices.Reverse(order)
	}
	return all, nil
}

// newSite makes an empty store for one run.
func (p plan) newSite(ctx context.Context, s system) (at site, remove func() error, err error) {
	if s.onPostgres {
		db, err := openDatabase(ctx, p.postgres, p.dir)
		if err != nil {
			return at, nil, err
		}
		return db.site, db.close, nil
	}
	at.Dir, err = os.MkdirTemp(p.dir, "lanemq-bench-")
	return at, func() error { return os.RemoveAll(at.Dir) }, err
}

func (p plan) runOnce(ctx context.Context, s *series, round int) (figure float64, err error) {
	profile := func(process string) string {
		if p.profiles == "" {
			return ""
		}
		return filepath.Join(p.profiles, fmt.Sprintf("%v-%d-%s.prof", s, round, process))
	}
	at, remove, err := p.newSite(ctx, s.system)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, remove()) }()
	process, err := startBroker(s.system, at, profile("broker"))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, process.stop()) }()
	c, err := s.mode.connect(ctx, process.addr)
	if err != nil {
		return 0, err
	}
	runtime.GC() // the last run's garbage is not this one's cost
	err = profiled(profile("client"), func() (err error) {
		figure, err = s.workload.measure(ctx, c, p.timing)
		return err
	})
	return figure, err
}
