package mutants

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../.."

// mutant is a fault put into the product, and the test that must catch it.
type mutant struct {
	name      string
	edits     []edit
	pkg, test string
}

// edit replaces the one place in a file where old stands.
type edit struct{ file, old, new string }

// sources returns the broken files by their absolute paths.
func (m mutant) sources(t *testing.T) map[string]string {
	t.Helper()
	sources := map[string]string{}
	for _, e := range m.edits {
		path, err := filepath.Abs(filepath.Join(root, e.file))
		require.NoError(t, err)
		if _, read := sources[path]; !read {
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			sources[path] = string(source)
		}
		require.Equal(t, 1, strings.Count(sources[path], e.old), "%s must have this once; bring the mutant up to date:\n%s", e.file, e.old)
		sources[path] = strings.Replace(sources[path], e.old, e.new, 1)
	}
	return sources
}

// This needs no compiler, so it runs with every test.
func TestEachMutantStillFitsTheCode(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) { require.NotEmpty(t, m.sources(t)) })
	}
}
