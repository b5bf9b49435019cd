package pgpool

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAPasswordIsReadWholeOrNeverShown(f *testing.F) {
	for _, seed := range []string{"", "@", "/", "?", "#", "%", ",", " ", "'", "@x/y?", "/x?y=", "@x?y=", "@x/y#"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		if strings.ContainsRune(middle, 0) {
			return // No PostgreSQL password has one.
		}
		const rest = "@localhost:5432/orders?sslmode=disable"
		password := "SECRET" + middle + "SECRET"
		c, err := Parse("postgres://"+url.UserPassword("shop", password).String()+rest, "")
		require.NoError(t, err)
		require.Equal(t, password, c.base.Password)

		if strings.Count(middle, "=") > 0 && len(middle) > len("@x/y?z=") {
			return // It could be a parameter that names a file, which Parse would read.
		}
		if c, err = Parse("postgres://shop:"+password+rest, ""); err != nil {
			require.NotContains(t, err.Error(), "SECRET")
		} else {
			require.NotContains(t, c.Name(), "SECRET")
		}
	})
}
