package redisurl

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	type options = redis.UniversalOptions
	for url, want := range map[string]Config{
		"redis://localhost": {"redis://localhost:6379", single, options{Addrs: []string{"localhost:6379"}}},
		"redis://me:a%40b+:c@[::1]:7/3": {
			"redis://[::1]:7/3", single, options{Addrs: []string{"[::1]:7"}, Username: "me", Password: "a@b+:c", DB: 3},
		},
		"redis+cluster://:pw@[::1],localhost:7/": {
			"redis+cluster://[::1]:6379,localhost:7", cluster, options{Addrs: []string{"[::1]:6379", "localhost:7"}, Password: "pw"},
		},
		"redis+sentinel://:pw@localhost:7,localhost/main/2?sentinel_username=me&sentinel_password=other": {
			"redis+sentinel://localhost:7,localhost:26379/main/2", sentinel, options{
				Addrs: []string{"localhost:7", "localhost:26379"}, Password: "pw", MasterName: "main", DB: 2,
				SentinelUsername: "me", SentinelPassword: "other",
			},
		},
	} {
		got, err := Parse(url)
		require.NoError(t, err, url)
		assert.Equal(t, want, *got, url)
		assert.True(t, Matches(url))
	}
	for _, url := range []string{"rediss://localhost", "rediss+cluster://localhost", "rediss+sentinel://localhost/main"} {
		got, err := Parse(url)
		require.NoError(t, err, url)
		assert.NotNil(t, got.options.TLSConfig, url)
	}
}

func TestABadURLIsExplainedWithoutItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://:secret@localhost":               "must begin with",
		"redis":                                      "must begin with",
		"redis://":                                   "each host",
		"redis://::1":                                "each host",
		"redis://me:secret":                          "each host",
		"redis+cluster://localhost,":                 "each host",
		"redis://:secret@localhost:70000":            "a port",
		"redis://:secret@localhost:1,localhost:2":    "several hosts",
		"redis://:a@secret@localhost":                "%40",
		"redis://me:1/secret@localhost":              "%2F",
		"redis://me:1?secret@localhost":              "%3F",
		"redis://:secret%@localhost":                 "%25",
		"redis://localhost/secret":                   "must be a number",
		"redis://localhost/-1":                       "must be a number",
		"redis+cluster://localhost/1":                "only database 0",
		"redis+sentinel://:secret@localhost":         "/mymaster",
		"redis://localhost?password=secret":          "only parameters",
		"redis://localhost?tls_ca=secret":            "only parameters",
		"redis://localhost?sentinel_password=secret": "only parameters",
		"rediss://localhost?tls_ca=secret":           "tls_ca: ",
		"rediss://localhost?tls_ca=redisurl.go":      "no PEM certificate",
		"rediss://localhost?tls_cert=secret":         "tls_cert and tls_key",
	} {
		_, err := Parse(url)
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "secret", url)
	}
}
