package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func region(name, text string) string {
	return "<!-- bench:" + name + " -->\n" + text + "<!-- /bench:" + name + " -->\n"
}

func writePage(t *testing.T, text string) (path string, read func() string) {
	path = filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path, func() string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
}

func TestOnlyMeasuredRegionsAreReplaced(t *testing.T) {
	const prose = "A region starts at `<!-- bench:NAME -->`.\n"
	path, read := writePage(t, prose+region("machine", "")+region("targets", "old\n")+region("batch", "old\n")+
		region("hot", "old\n")+region("retail", "failed\n")+region("dedup", "not run\n")+"The end")
	o := planned(t, "-workloads=targets")
	o.ran(t, "batch", "lanemq", "", []float64{7})
	o.noted("hot", figure{name: "wait", format: count}, 5)
	want := prose + region("machine", "\n"+o.intro("Machine")+"\n") + region("targets", "old\n") +
		region("batch", "\n| Workload | System | Figure |\n| --- | --- | --- |\n| batch, handled a second | LaneMQ on Pebble, Watermill | 7 |\n\n") +
		region("hot", "\n| What | Figure |\n| --- | --- |\n| wait | 5 |\n\n") + region("retail", "failed\n") + region("dedup", "not run\n") + "The end"
	for range 2 {
		require.NoError(t, updatePage(path, o.regions("Machine"), io.Discard))
		assert.Equal(t, want, read())
	}
}

func TestABadPageIsRefusedBeforeAnythingRuns(t *testing.T) {
	good := region("machine", "") + region("targets", "")
	for text, want := range map[string]string{
		"":                                    "no region from <!-- bench:machine --> to <!-- /bench:machine -->",
		good:                                  "no region from <!-- bench:comparison -->",
		good + "<!-- bench:hot -->\n":         "region hot has no <!-- /bench:hot -->",
		good + "<!-- /bench:hot -->\n":        "line 5: region hot is not open",
		good + region("targets", ""):          "line 5: there is already a region targets",
		region("hot", good):                   "line 2: region hot is still open",
		good + "<!--bench:hot-->\n":           "line 5: a marker is",
		good + "Figures <!-- bench:hot -->\n": "line 5: a marker is",
	} {
		path, read := writePage(t, text)
		var progress strings.Builder
		assert.ErrorContains(t, bench(t.Context(), []string{"-workloads=targets", "-docs", path}, io.Discard, &progress), want)
		assert.Empty(t, progress.String())
		assert.Equal(t, text, read())
	}
	path, _ := writePage(t, good)
	assert.ErrorContains(t, planned(t, "-workloads=delays", "-docs", path).checkPages(), "no region from <!-- bench:delays -->")
}

func TestTheSixWorkloadsFillThePage(t *testing.T) {
	path, read := writePage(t, region("machine", "")+region("targets", "")+region("comparison", ""))
	args := []string{"-workloads=targets", "-systems=lanemq", "-duration=50ms", "-scale=0.0005", "-repeats=1", "-dir", t.TempDir(), "-docs", path}
	require.NoError(t, bench(t.Context(), args, io.Discard, io.Discard))
	for _, want := range []string{`fsync [\d.]+ ms`, `no hot key \| .*× \| At most 1×: `, `keys stuck \| 0 \| 0: met`, `Watermill( \| (at least )?[\d,.]+){7} \|\n`} {
		assert.Regexp(t, want, read())
	}
}

func TestAPageWithNoNewFigureKeepsItsMachine(t *testing.T) {
	untouched := region("machine", "Another\n") + region("cost", "Old\n")
	other, readOther := writePage(t, untouched)
	path, read := writePage(t, region("machine", "")+region("poison", ""))
	args := []string{"-workloads=poison", "-systems=lanemq", "-repeats=1", "-dir", t.TempDir(), "-docs", other + "," + path}
	require.NoError(t, bench(t.Context(), args, io.Discard, io.Discard))
	assert.Equal(t, untouched, readOther())
	assert.Contains(t, read(), "healthy keys stuck")
}
