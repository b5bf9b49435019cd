package pgpool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanemq/lanemq/internal/pgurl"
)

const (
	defaultSchema = "lanemq_broker"
	// maxSchemaBytes is where PostgreSQL would cut a name short, without an error.
	maxSchemaBytes        = 63
	defaultConnectTimeout = 3 * time.Second
)

// Config says where a store is.
type Config struct {
	base   *pgconn.Config
	schema string
	hosts  []string // in the URL's order, each with its port
}

// Parse checks a connection URL and a schema's name, which if empty is
// "lanemq_broker". It does not connect, and its errors never hold the password.
func Parse(url, schema string) (*Config, error) {
	if len(schema) > maxSchemaBytes || !utf8.ValidString(schema) || strings.ContainsFunc(schema, unicode.IsControl) {
		return nil, fmt.Errorf("the schema %.80q must be at most %d bytes of UTF-8 without control characters", schema, maxSchemaBytes)
	}
	if schema == "$user" || strings.HasPrefix(schema, "pg_") {
		return nil, fmt.Errorf("the schema %q has a name that PostgreSQL reserves", schema)
	}
	if spillsPassword(url) {
		return nil, errors.New("the PostgreSQL URL is ambiguous: write @ as %40 and / as %2F in its user, password and database")
	}
	// pgxpool's parser, so that a URL with its settings does not send them to the server.
	parsed, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, fmt.Errorf("the PostgreSQL URL is not valid: %s", pgurl.Problem(err))
	}

	base := &parsed.ConnConfig.Config
	base.ValidateConnect = nil // Whatever target_session_attrs says, only a writable server will do.
	base.ConnectTimeout = cmp.Or(base.ConnectTimeout, defaultConnectTimeout)
	base.RuntimeParams["application_name"] = cmp.Or(base.RuntimeParams["application_name"], "lanemq")
	base.RuntimeParams["client_encoding"] = "UTF8"

	c := &Config{base: base, schema: cmp.Or(schema, defaultSchema)}
	for _, way := range waysOf(base) {
		if host := hostOf(way); !slices.Contains(c.hosts, host) {
			c.hosts = append(c.hosts, host)
		}
	}
	return c, nil
}

// waysOf lists each host with each of its TLS settings, in the order that sslmode tries them.
func waysOf(config *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
}

func hostOf(way *pgconn.FallbackConfig) string {
	_, host := pgconn.NetworkAddress(way.Host, way.Port)
	return host
}

// only returns a copy of the settings for one of the hosts. Its TLS settings must
// be the copy's own, because pgx finds a client certificate by their address.
func (c *Config) only(host string) *pgconn.Config {
	config := c.base.Copy()
	ways := slices.DeleteFunc(waysOf(config), func(way *pgconn.FallbackConfig) bool { return hostOf(way) != host })
	config.Host, config.Port, config.TLSConfig, config.Fallbacks = ways[0].Host, ways[0].Port, ways[0].TLSConfig, ways[1:]
	return config
}

// Name is the hosts and the database, with no credentials.
func (c *Config) Name() string {
	return "postgres://" + strings.Join(c.hosts, ",") + "/" + c.base.Database
}

// spillsPassword reports whether a part of the password may be taken for a
// host or a database, which errors and logs show.
func spillsPassword(url string) bool {
	_, rest, _ := strings.Cut(url, "://")
	authority, path, _ := strings.Cut(rest, "/")
	path, _, _ = strings.Cut(path, "?")
	return strings.Count(authority, "@") > 1 || strings.Contains(path, "@")
}

func (c *Config) quotedSchema() string { return `"` + strings.ReplaceAll(c.schema, `"`, `""`) + `"` }
