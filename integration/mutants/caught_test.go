//go:build mutants

package mutants

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachMutantIsCaught(t *testing.T) {
	sound := map[[2]string]bool{}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			// A test that fails anyway would catch everything.
			if test := [2]string{m.pkg, m.test}; !sound[test] {
				m.expect(t, "PASS", "the test does not pass on the sound product")
				sound[test] = true
			}
			m.expect(t, "FAIL", "the mutant survived", "-overlay", m.overlay(t))
		})
	}
}

// expect runs the mutant's test. Only its own verdict counts: a build error or
// a timeout has caught nothing.
func (m mutant) expect(t *testing.T, verdict, otherwise string, flags ...string) {
	args := append([]string{"test", "-v", "-vet=off", "-count=1", "-failfast", "-timeout=5m", "-run=^" + m.test + "$"}, flags...)
	cmd := exec.CommandContext(t.Context(), "go", append(args, m.pkg)...)
	cmd.Dir = root
	out, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, "go did not start: %v", err)
	if !strings.Contains(string(out), "--- "+verdict+": "+m.test+" ") {
		t.Fatalf("%s:\n%s", otherwise, out)
	}
}

// overlay writes the broken files, and the file that tells the compiler of them.
func (m mutant) overlay(t *testing.T) string {
	dir := t.TempDir()
	replace := map[string]string{}
	for path, source := range m.sources(t) {
		replace[path] = filepath.Join(dir, strconv.Itoa(len(replace))+".go")
		require.NoError(t, os.WriteFile(replace[path], []byte(source), 0o600))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replace})
	require.NoError(t, err)
	path := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(path, overlay, 0o600))
	return path
}
