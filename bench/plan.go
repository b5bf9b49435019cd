package main

import (
	"context"
	"math"
	"os"
	"slices"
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
	docs      []string
}

func (p plan) usesPostgres() bool {
	return len(p.drills) > 0 ||
		slices.ContainsFunc(p.systems, func(s system) bool { return s.onPostgres }) ||
		slices.ContainsFunc(p.studies, func(s study) bool { return s.onPostgres })
}

// subjects are the systems that are LaneMQ through Watermill.
func (p plan) subjects() []system {
	return slices.DeleteFunc(slices.Clone(p.systems), func(s system) bool { return s.isPeer() || s.native })
}

// selected names the workloads, drills and studies.
func (p plan) selected() (all []string) {
	for _, w := range p.workloads {
		all = append(all, w.name)
	}
	for _, d := range p.drills {
		all = append(all, d.name)
	}
	for _, s := range p.studies {
		all = append(all, s.name)
	}
	return all
}

func (p plan) hasSixWorkloads() bool {
	return !slices.ContainsFunc(sixWorkloads, func(name string) bool { return !slices.Contains(p.selected(), name) })
}

// scaled shrinks a study's size.
func (p plan) scaled(size int) int { return max(1, int(math.Round(float64(size)*p.scale))) }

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
