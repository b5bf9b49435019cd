package filter_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/internal/wire"
)

// A user may read through any filter that its grant covers.
func FuzzACoveredFilterSelectsNoOtherKey(f *testing.F) {
	f.Add("dock/#", "dock/+/scans", "dock/7/scans")
	f.Add("+/#", "#", "$SYS/x")
	f.Add("+/+", "a/#", "a")
	f.Fuzz(func(t *testing.T, grant, asked, key string) {
		outer, outerErr := filter.Compile(&wire.Filter{Mqtt: grant})
		inner, innerErr := filter.Compile(&wire.Filter{Mqtt: asked})
		if grant == "" || asked == "" || outerErr != nil || innerErr != nil {
			return
		}
		require.True(t, filter.Covers(grant, grant))
		if filter.Covers(grant, asked) && inner.MatchKey([]byte(key)) {
			require.True(t, outer.MatchKey([]byte(key)))
		}
	})
}
