package metrics

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lanemq/lanemq/broker/internal/primary"
)

// maxQuotas is how many one node shows: the fullest, since a sum of quotas means nothing.
const maxQuotas = 500

var (
	quotaUsedDesc  = describe("quota_used", "The node's part of what counts towards a quota.", "scope", "name", "unit")
	quotaLimitDesc = describe("quota_limit", "A quota, for all nodes together.", "scope", "name", "unit")
)

type quota struct {
	of, unit    string
	used, limit float64
}

func collectQuotas(out chan<- prometheus.Metric, reports []primary.Report, most int) {
	quotas := map[[2]string]quota{}
	count := func(of, unit string, used uint64, limit int64) {
		if key := [2]string{of, unit}; limit > 0 {
			quotas[key] = quota{of, unit, quotas[key].used + float64(used), float64(limit)}
		}
	}
	for _, r := range reports {
		for of, limit := range r.Quotas {
			count(of, "messages", r.Status.GetUnconfirmed(), limit.GetMessages())
			count(of, "bytes", r.Status.GetUnconfirmedBytes(), limit.GetBytes())
		}
	}
	fullest := slices.SortedFunc(maps.Values(quotas), func(a, b quota) int {
		return cmp.Or(cmp.Compare(b.used/b.limit, a.used/a.limit), cmp.Compare(a.of, b.of), cmp.Compare(a.unit, b.unit))
	})
	for _, q := range fullest[:min(len(fullest), most)] {
		scope, name, _ := strings.Cut(q.of, " ")
		gauge(out, quotaUsedDesc, q.used, scope, name, q.unit)
		gauge(out, quotaLimitDesc, q.limit, scope, name, q.unit)
	}
}
