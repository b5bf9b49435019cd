package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	serveIfAsked()
	// Under -race each broker would sleep for a second as it exits.
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE")); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// storeDir is t.TempDir, but open to the user that PostgreSQL runs as under root.
func storeDir(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o711))
	require.NoError(t, os.Chmod(dir, 0o711))
	return dir
}

func TestEachWorkloadRunsOnEachSystem(t *testing.T) {
	server, err := newPostgresServer(t.Context(), storeDir(t))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.remove()) })
	for _, w := range workloads {
		for _, s := range systems {
			if w.handlersWait && s.neverWaits {
				continue
			}
			t.Run(w.name+"/"+s.name, func(t *testing.T) {
				if s.brief || w.name == "latency" {
					// One mode will do, and the last is never the plainest.
					modes := s.modes(w)
					s.modes = func(workload) []mode { return modes[len(modes)-1:] }
				}
				p := plan{workloads: []workload{w}, systems: []system{s}, repeats: 1, dir: storeDir(t), postgres: server.url()}
				p.timing = timing{duration: 50 * time.Millisecond, stuckAfter: 100 * time.Millisecond}
				hasLanes := !s.isPeer()
				if hasLanes {
					p.stuckAfter = patience // the run ends as soon as no key is stuck
				}
				results, err := p.run(t.Context(), io.Discard)
				require.NoError(t, err)
				require.NotEmpty(t, results)
				for _, r := range results {
					if w.name == "poison" && hasLanes {
						assert.Zero(t, r.rounds[0][0])
					} else {
						assert.Positive(t, r.rounds[0][0], "%v", r)
					}
				}
				left, err := os.ReadDir(p.dir)
				require.NoError(t, err)
				assert.Empty(t, left)
			})
		}
	}
}

func TestCommandPrintsAReportAndWritesProfiles(t *testing.T) {
	var out strings.Builder
	profiles := filepath.Join(t.TempDir(), "profiles")
	args := []string{"-workloads=single", "-systems=lanemq", "-duration=50ms", "-repeats=1", "-dir", t.TempDir(), "-cpuprofile", profiles}
	require.NoError(t, bench(t.Context(), args, &out, io.Discard))
	assert.Regexp(t, `(?s)cores.*fsync [\d.]+ ms.*\| single, handled a second \| LaneMQ on Pebble, Watermill \| [\d,]+ `, out.String())
	for _, process := range []string{"client", "broker"} {
		profile, err := os.ReadFile(filepath.Join(profiles, "single-lanemq-1-"+process+".prof"))
		require.NoError(t, err)
		assert.NotEmpty(t, profile)
	}
}

func TestBadFlagsAreRefused(t *testing.T) {
	for arg, want := range map[string]string{
		"-workloads=single,x":    `"x" is not one of single,`,
		"-systems=":              `"" is not one of lanemq,`,
		"-repeats=0":             "must be positive",
		"single":                 "unexpected argument",
		"-scale=0":               "above 0",
		"-systems=lanemq-native": "needs a LaneMQ through Watermill",
		"-systems=jetstream":     "needs a LaneMQ",
	} {
		_, err := parseFlags([]string{arg}, io.Discard)
		assert.ErrorContains(t, err, want)
	}
}

func TestTargetsStandsForTheSixWorkloads(t *testing.T) {
	p, err := parseFlags([]string{"-workloads=batch,targets,delays"}, io.Discard)
	require.NoError(t, err)
	assert.ElementsMatch(t, append([]string{"delays"}, sixWorkloads...), p.selected())
}
