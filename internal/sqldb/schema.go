package sqldb

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Dialect is a kind of database, by the name that users give it.
type Dialect string

// The supported dialects.
const (
	Postgres Dialect = "postgres"
	SQLite   Dialect = "sqlite"
)

const (
	defaultSchema = "lanemq"
	// maxSchemaBytes is where PostgreSQL would cut a name short, without an error.
	maxSchemaBytes = 63
)

var (
	tablePattern       = regexp.MustCompile(`\{[a-z_]+\}`)
	placeholderPattern = regexp.MustCompile(`\$(\d+)`)
)

// Schema is where the tables live. SQLite has no schemas, so there it is the
// first part of each table's name.
type Schema struct {
	Dialect Dialect
	name    string
}

// NewSchema checks a dialect and a name. An empty name means "lanemq".
func NewSchema(dialect Dialect, name string) (Schema, error) {
	if dialect != Postgres && dialect != SQLite {
		return Schema{}, invalidf("the dialect %q is neither %q nor %q", dialect, Postgres, SQLite)
	}
	if len(name) > maxSchemaBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return Schema{}, invalidf("Schema %.80q must be at most %d bytes of UTF-8 without control characters", name, maxSchemaBytes)
	}
	return Schema{Dialect: dialect, name: cmp.Or(name, defaultSchema)}, nil
}

// Statement is SQL in which {name} is a table of the schema, and $1 the first
// argument.
type Statement struct {
	Postgres string
	// SQLite is empty if it is the same.
	SQLite string
}

// SQL renders a statement for this schema.
func (s Schema) SQL(statement Statement) string {
	text := statement.Postgres
	if s.Dialect == SQLite {
		// SQLite numbers $2 by its place in the text, and ?2 by its number.
		text = placeholderPattern.ReplaceAllString(cmp.Or(statement.SQLite, text), "?$1")
	}
	// Last, so that nothing in the user's name is taken for a pattern.
	return tablePattern.ReplaceAllStringFunc(text, func(table string) string {
		table = strings.Trim(table, "{}")
		if s.Dialect == SQLite {
			return quote(s.name + "_" + table)
		}
		return quote(s.name) + "." + table
	})
}

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
