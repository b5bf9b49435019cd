package redisurl

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAURLsNameLeadsToTheSameServers(f *testing.F) {
	for _, seed := range []string{
		"redis://u:p%40@localhost:1/2", "rediss+cluster://[::1],localhost:7", "redis+sentinel://localhost/main/3?sentinel_password=x",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if unescaped, _ := url.QueryUnescape(text); strings.Contains(text+unescaped, "tls_") || unescaped == "" && strings.Contains(text, "?") {
			return // It could name a file, which Parse would read.
		}
		c, err := Parse(text)
		if err != nil {
			return
		}
		named, err := Parse(c.Name())
		require.NoError(t, err, c.Name())
		require.Equal(t, c.options.Addrs, named.options.Addrs)
		require.Equal(t, c.options.DB, named.options.DB)
		require.Equal(t, c.options.MasterName, named.options.MasterName)
		require.Empty(t, named.options.Username+named.options.Password+named.options.SentinelPassword)
	})
}

func FuzzAPasswordIsReadWholeOrNeverShown(f *testing.F) {
	for _, seed := range []string{"", "@", "/", "?", "#", "%", ",", ":1/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		password := "SECRET" + middle + "SECRET"
		c, err := Parse("redis://" + url.UserPassword("shop", password).String() + "@localhost")
		require.NoError(t, err)
		require.Equal(t, password, c.options.Password)

		if c, err = Parse("redis://shop:" + password + "@localhost"); err != nil {
			require.NotContains(t, err.Error(), "SECRET")
		} else {
			require.Equal(t, "redis://localhost:6379", c.Name())
		}
	})
}
