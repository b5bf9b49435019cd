package filter_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/internal/seeded"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestMain(m *testing.M) { seeded.Main(m, 500, 30) }

func message(key string, metadata map[string]string) *filter.Message {
	view, _ := wire.ViewMessage(wire.AppendMessage(nil, "7", key, "", metadata, nil))
	return &filter.Message{View: view}
}

func TestIndexedPatternsAgreeWithRegularExpressions(t *testing.T) {
	asRegexp := strings.NewReplacer(`\*`, `\*`, "*", ".*")
	rapid.Check(t, func(t *rapid.T) {
		var index filter.Index[string]
		key := rapid.StringMatching(`[ab*]{0,5}`).Draw(t, "key")
		var want, got []string
		for _, pattern := range rapid.SliceOf(rapid.StringMatching(`(a|b|\*|\\\*){1,5}`)).Draw(t, "patterns") {
			f, err := filter.Compile(&wire.Filter{KeyPattern: pattern})
			require.Nil(t, err)
			index.Add(f, pattern)
			if regexp.MustCompile("^" + asRegexp.Replace(pattern) + "$").MatchString(key) {
				want = append(want, pattern)
			}
		}
		index.Match(message(key, nil), func(pattern string) { got = append(got, pattern) })
		require.ElementsMatch(t, want, got)
	})
}

func TestExpressions(t *testing.T) {
	wide := map[string]string{}
	for n := range 200 {
		wide[fmt.Sprint(n)] = "x"
	}
	paid := map[string]string{"type": "paid", "total": "120", "raw": "\xff"}
	for _, c := range []struct {
		expression string
		metadata   map[string]string
		want       bool
	}{
		{`metadata.type == "paid" && int(metadata.total) > 100 && key == "uk" && id == "7" && sub_key == ""`, paid, true},
		{`metadata.type == "placed"`, paid, false},
		{`metadata.type == "paid"`, nil, false},
		{`!has(metadata.type)`, nil, true},
		{`["placed", "paid"].exists(t, metadata.type == t) && "raw" in metadata && size(metadata) == 3`, paid, true},
		{`int(metadata.type) > 0`, paid, false},
		{`metadata.raw.matches("^a")`, paid, false},
		{`metadata.exists(a, metadata.exists(b, a == b + "?"))`, paid, false},
		{`metadata.exists(a, metadata.exists(b, a == b + "?"))`, wide, true}, // out of cost
	} {
		f, err := filter.Compile(&wire.Filter{Expression: c.expression})
		require.Nil(t, err)
		assert.Equal(t, c.want, f.Match(message("uk", c.metadata)), c.expression)
	}
}

func TestBadFilterIsRefusedWithItsCause(t *testing.T) {
	for cause, source := range map[string]*wire.Filter{
		"ends in":           {KeyPattern: `a\`},
		"Syntax error":      {Expression: `key ==`},
		"'payload'":         {Expression: `payload == ""`},
		"not true or false": {Expression: `key`},
		"missing closing":   {Expression: `key.matches("(")`},
		"may go only over":  {Expression: `[key].map(a, [a, a]).map(a, [a, a]) == []`},
		"list of constants": {Expression: `metadata.all(a, [{a: a}].all(b, b == b))`},
		"the limit is 4096": {Expression: strings.Repeat(" ", 5000)},
	} {
		_, err := filter.Compile(source)
		assert.Contains(t, err.GetReason(), cause)
	}
}

// A replay of the journal asks the filter again, and must get the same answer.
func TestExpressionAlwaysSeesTheMetadataInOneOrder(t *testing.T) {
	f, err := filter.Compile(&wire.Filter{Expression: `metadata.map(name, name) == ["a", "b", "c", "d"]`})
	require.Nil(t, err)
	for range 100 {
		require.True(t, f.Match(message("", map[string]string{"a": "", "b": "", "c": "", "d": ""})))
	}
}
