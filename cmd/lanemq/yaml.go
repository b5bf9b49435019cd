package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// Limits on a file. Entries are counted each time that an alias leads to them.
const (
	maxFileBytes  = 4 << 20
	maxEntries    = 100_000
	maxMergeDepth = 16
)

// place is a line of the file. It is zero for what came from flags.
type place int

func (p place) errorf(format string, args ...any) error {
	if p == 0 {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("line %d: %w", p, fmt.Errorf(format, args...))
}

// entry is one name of a YAML mapping, with its value. Both are taken as they
// are written, so a topic may be called 2024 or no.
type entry struct {
	name  string
	place place
	value *yaml.Node
}

// readDocuments returns each document as an entry.
func readDocuments(r io.Reader) (documents []entry, _ error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("the file is larger than the limit of %v", new(size(maxFileBytes)))
	}
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	for err == nil {
		var document yaml.Node
		if err = loader.Load(&document); err == nil && len(document.Content) > 0 {
			documents = append(documents, entry{"the file", place(document.Content[0].Line), document.Content[0]})
		}
	}
	if errors.Is(err, io.EOF) {
		return documents, nil
	}
	if syntax, ok := errors.AsType[*yaml.LoadError](err); ok {
		err = place(syntax.Mark.Line).errorf("this is not valid YAML: %s", syntax.Message)
		if began := syntax.ContextMark.Line; began != 0 && began != syntax.Mark.Line {
			err = fmt.Errorf("%w (%s, from line %d)", err, syntax.ContextMsg, began)
		}
		err = fmt.Errorf("%w%s", err, unseenCause(data, syntax.Mark.Line))
	}
	return nil, err
}

// unseenCause names what is easily overlooked, on the line of a syntax error
// or the one before it. An error in the encoding comes with no line.
func unseenCause(data []byte, at int) string {
	number := 0
	for line := range bytes.Lines(data) {
		switch number++; {
		case at == 0 && !utf8.Valid(line) && bytes.IndexByte(data, 0) < 0: // a NUL means UTF-16
			return fmt.Sprintf("; line %d is not UTF-8, so save the file as that", number)
		case number < at-1 || number > at:
		case bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
			return fmt.Sprintf("; line %d is indented with a tab, and YAML takes only spaces", number)
		case bytes.HasPrefix(line, []byte("```")):
			return fmt.Sprintf("; line %d is a Markdown fence, so delete it", number)
		case bytes.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf("; line %d has a no-break space", number)
		}
	}
	return ""
}

// node follows an alias. It refuses a tag, which is what YAML makes of a
// filter's leading "!", leaving the opposite filter as the value.
func (e entry) node() (*yaml.Node, error) {
	n := e.value
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Style&yaml.TaggedStyle != 0 || n.Tag == "!" {
		return nil, e.place.errorf("%s: YAML takes a leading ! for a tag; put the value in quotes", e.name)
	}
	return n, nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// text returns a value that is not a list or a mapping.
func (e entry) text() (string, error) {
	switch n, err := e.node(); {
	case err != nil:
		return "", err
	case n.Kind != yaml.ScalarNode:
		return "", e.place.errorf("%s takes one value, not a list or fields", e.name)
	case isNull(n):
		return "", e.place.errorf("%s has no value; one that starts with # or & needs quotes", e.name)
	case n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		return strings.TrimRight(n.Value, "\n"), nil
	default:
		return n.Value, nil
	}
}

// walker goes through mappings, within the limits.
type walker struct{ entries int }

// each calls visit for the entries of a mapping, which may be left empty.
func (w *walker) each(mapping entry, visit func(entry) error) error {
	return w.merge(mapping, map[string]bool{}, 0, visit)
}

// merge visits the entries that are not taken, and then those that "<<" brings in.
func (w *walker) merge(mapping entry, taken map[string]bool, depth int, visit func(entry) error) error {
	n, err := mapping.node()
	switch {
	case err != nil || isNull(n):
		return err
	case n.Kind != yaml.MappingNode:
		return mapping.place.errorf(`%s must hold lines of the form "name: value", not a list or one value`, mapping.name)
	case depth > maxMergeDepth:
		return mapping.place.errorf("<< is nested more than %d deep, or includes itself", maxMergeDepth)
	}
	var merged []*yaml.Node
	seen := map[string]place{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		e := entry{place: place(key.Line), value: value}
		if key, err = (entry{"a name", e.place, key}).node(); err != nil {
			return err
		}
		if e.name = key.Value; key.Kind != yaml.ScalarNode {
			return e.place.errorf("a name must be text")
		}
		if first, ok := seen[e.name]; ok {
			return e.place.errorf("%.255q is given twice; the first is on line %d", e.name, first)
		}
		seen[e.name] = e.place
		switch err = w.spend(e.place); {
		case err != nil:
		case e.name == "<<" && value.Kind == yaml.SequenceNode:
			merged = value.Content
		case e.name == "<<":
			merged = []*yaml.Node{value}
		case !taken[e.name]:
			taken[e.name] = true
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
	for _, source := range merged {
		if err := w.spend(seen["<<"]); err != nil {
			return err
		}
		if err := w.merge(entry{"<<", seen["<<"], source}, taken, depth+1, visit); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) spend(at place) error {
	if w.entries++; w.entries > maxEntries {
		return at.errorf("with its aliases spelt out, the file has more than the limit of %d entries", maxEntries)
	}
	return nil
}
