// Package pgurl tells what is wrong with a PostgreSQL URL without showing its password.
package pgurl

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Problem keeps pgx's own words, and drops all that it quotes: it cannot
// always find the password in a URL that it cannot parse.
func Problem(err error) string {
	parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return "a setting is wrong"
	}
	bare := *parseErr
	bare.ConnString = ""
	words := strings.TrimPrefix(bare.Error(), "cannot parse ``: ")
	if end := strings.IndexAny(words, `(:"`); end >= 0 {
		words = words[:end]
	}
	return strings.TrimSpace(words)
}
