// Package manual_test holds the README and docs/ to the code.
package manual_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../.."

var goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```$")

// pages returns the manual's text by file name, from the root.
func pages(t *testing.T) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/*/README.md"} {
		paths, err := filepath.Glob(filepath.Join(root, pattern))
		require.NoError(t, err)
		require.NotEmpty(t, paths, pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			texts[strings.TrimPrefix(path, root+"/")] = string(text)
		}
	}
	return texts
}

// compiler type-checks snippets against the packages as they are built.
type compiler struct {
	files    *token.FileSet
	importer types.Importer
}

func newCompiler(t *testing.T) compiler {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-export", "-f", "{{.ImportPath}}\t{{.Export}}"}, imports...)...)
	list.Stderr = t.Output()
	out, err := list.Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "\t")
		exports[path] = file
	}
	files := token.NewFileSet()
	return compiler{files, importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
}

// check takes declarations or statements, which begin at that line of the page.
func (c compiler) check(page string, line int, snippet string) error {
	var source strings.Builder
	source.WriteString("package snippet\n")
	for _, path := range imports {
		fmt.Fprintf(&source, "import %q\n", path)
	}
	source.WriteString(givens)
	body := fmt.Sprintf("\n//line %s:%d\n%s", page, line, snippet)
	if !strings.HasPrefix(snippet, "func ") {
		body = fmt.Sprintf("func _(%s) {{%s}}", pageGivens[page], body)
	}
	file, err := parser.ParseFile(c.files, "givens", source.String()+body, 0)
	if err != nil {
		return err
	}
	var faults []error
	config := types.Config{Importer: c.importer, Error: func(err error) {
		// A snippet may leave a result for the reader to use.
		if text := err.Error(); !strings.Contains(text, "and not used") {
			faults = append(faults, err)
		}
	}}
	_, _ = config.Check("snippet", c.files, []*ast.File{file}, nil) // Error has had them all.
	return errors.Join(faults...)
}

func TestSnippetsCompile(t *testing.T) {
	c := newCompiler(t)
	checked := 0
	for page, text := range pages(t) {
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			assert.NoError(t, c.check(page, 1+strings.Count(text[:at[2]], "\n"), text[at[2]:at[3]]))
			checked++
		}
	}
	require.NotZero(t, checked)

	require.ErrorContains(t, c.check("page.md", 7, "client.Close()\nclient.Shut()\n"), "page.md:8: client.Shut undefined")
	require.ErrorContains(t, c.check("page.md", 7, "m := lanemq.Message{Key: 7}\n"), "cannot use 7")
}
