// Package filter decides which messages a group selects. It does no I/O.
package filter

import (
	"bytes"
	"errors"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/interpreter"

	"github.com/lanemq/lanemq/internal/wire"
)

// costLimit ends an evaluation, in CEL's units: about one for each operation,
// and for every ten bytes of text that it goes through.
const costLimit = 10_000

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("id", cel.StringType), cel.Variable("key", cel.StringType), cel.Variable("sub_key", cel.StringType),
		cel.Variable("metadata", cel.MapType(cel.StringType, cel.StringType)),
	)
})

// Filter is a compiled key pattern, MQTT topic filter and expression.
type Filter struct {
	// parts are the pattern's text between its stars. Without a pattern there are none.
	parts [][]byte
	// levels are the MQTT filter's, if there is one.
	levels  []string
	program cel.Program
}

// Compile returns nil for a filter that selects everything.
func Compile(source *wire.Filter) (*Filter, *wire.Error) {
	pattern, mqtt, expression := source.GetKeyPattern(), source.GetMqtt(), source.GetExpression()
	if pattern == "" && mqtt == "" && expression == "" {
		return nil, nil
	}
	if size := max(len(pattern), len(mqtt), len(expression)); size > wire.MaxFilterBytes {
		return nil, wire.Errorf(wire.Code_CODE_TOO_LARGE, "the filter has %d bytes; the limit is %d", size, wire.MaxFilterBytes)
	}
	f := &Filter{}
	var err error
	if pattern != "" {
		f.parts, err = splitPattern(pattern)
	}
	if err == nil && mqtt != "" {
		f.levels, err = splitLevels(mqtt)
	}
	if err == nil && expression != "" {
		f.program, err = compileExpression(expression)
	}
	if err != nil {
		return nil, wire.Errorf(wire.Code_CODE_INVALID, "the filter: %v", err)
	}
	return f, nil
}

func splitPattern(pattern string) ([][]byte, error) {
	parts := [][]byte{nil}
	for i := 0; i < len(pattern); i++ {
		if pattern[i] == '*' {
			parts = append(parts, nil)
			continue
		}
		if pattern[i] == '\\' {
			if i++; i == len(pattern) {
				return nil, errors.New(`the key pattern ends in \; write \\ for a backslash`)
			}
		}
		parts[len(parts)-1] = append(parts[len(parts)-1], pattern[i])
	}
	return parts, nil
}

func compileExpression(expression string) (cel.Program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	tree, issues := env.Parse(expression)
	if err := issues.Err(); err != nil {
		return nil, err
	}
	if err := checkLoops(tree.NativeRep()); err != nil {
		return nil, err
	}
	if tree, issues = env.Check(tree); issues.Err() != nil {
		return nil, issues.Err()
	}
	if !tree.OutputType().IsExactType(cel.BoolType) {
		return nil, errors.New("the expression gives a " + tree.OutputType().String() + ", not true or false")
	}
	// Optimizing also refuses a broken regular expression now, not at each message.
	return env.Program(tree, cel.CostLimit(costLimit), cel.EvalOptions(cel.OptOptimize))
}

// Match reports whether the filter selects a message. An expression that fails,
// as it does on a name that the metadata lacks, selects nothing. One that runs
// out of cost has not said no, so it selects the message rather than lose it.
func (f *Filter) Match(m *Message) bool {
	if !f.MatchKey(m.Key) {
		return false
	}
	if f == nil || f.program == nil {
		return true
	}
	value, _, err := f.program.Eval(m)
	_, cancelled := errors.AsType[interpreter.EvalCancelledError](err)
	return cancelled || value == types.True
}

// MatchKey reports whether the filter could select a message with the key.
func (f *Filter) MatchKey(key []byte) bool {
	return f == nil || f.matchPattern(key) && (f.levels == nil || matchLevels(f.levels, key))
}

// Prefix starts every key that the filter could select.
func (f *Filter) Prefix() string {
	switch {
	case f == nil:
		return ""
	case f.levels != nil:
		return literalPrefix(f.levels)
	case f.parts != nil:
		return string(f.parts[0])
	}
	return ""
}

func (f *Filter) matchPattern(key []byte) bool {
	if len(f.parts) == 0 {
		return true
	}
	rest, ok := bytes.CutPrefix(key, f.parts[0])
	last := len(f.parts) - 1
	if last == 0 {
		return ok && len(rest) == 0
	}
	for i := 1; i < last && ok; i++ {
		_, rest, ok = bytes.Cut(rest, f.parts[i])
	}
	return ok && bytes.HasSuffix(rest, f.parts[last])
}

// Message is what filters look at. Its metadata is read once, if at all.
type Message struct {
	wire.View
	metadata *sortedMap
}

// ResolveName implements CEL's Activation.
func (m *Message) ResolveName(name string) (any, bool) {
	switch name {
	case "id":
		return types.String(m.ID), true
	case "key":
		return types.String(m.Key), true
	case "sub_key":
		return types.String(m.SubKey), true
	case "metadata":
		if m.metadata == nil {
			m.metadata = newSortedMap(m.Metadata())
		}
		return m.metadata, true
	}
	return nil, false
}

// Parent implements CEL's Activation.
func (*Message) Parent() interpreter.Activation { return nil }
