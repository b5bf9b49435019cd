package filter

import (
	"errors"
	"maps"
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"
)

// checkLoops lets a loop's variable be only a name from the metadata, or a
// constant. A list or map could be doubled by each further loop at almost no cost
// by CEL's count, and then take for ever to compare, or even to type-check.
func checkLoops(parsed *ast.AST) (err error) {
	isComputed := func(e ast.Expr) bool { return e.Kind() != ast.LiteralKind }
	ast.PostOrderVisit(parsed.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() != ast.ComprehensionKind {
			return
		}
		switch over := e.AsComprehension().IterRange(); {
		case over.Kind() == ast.IdentKind && over.AsIdent() == "metadata":
		case over.Kind() == ast.ListKind && !slices.ContainsFunc(over.AsList().Elements(), isComputed):
		default:
			err = errors.New("a loop may go only over the metadata, or a list of constants")
		}
	}))
	return err
}

// sortedMap gives a loop its names in order. In Go's random order, the answer and
// the cost could differ when the journal is replayed.
type sortedMap struct {
	traits.Mapper
	native map[string]string
	names  traits.Lister // once a loop has asked
}

func newSortedMap(native map[string]string) *sortedMap {
	return &sortedMap{Mapper: types.NewStringStringMap(types.DefaultTypeAdapter, native), native: native}
}

func (m *sortedMap) Iterator() traits.Iterator {
	if m.names == nil {
		m.names = types.NewStringList(types.DefaultTypeAdapter, slices.Sorted(maps.Keys(m.native)))
	}
	return m.names.Iterator()
}
