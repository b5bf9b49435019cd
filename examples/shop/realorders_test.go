//go:build realorders

package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// The file is December 2010 of the Online Retail data set (Chen, Sain and Guo, 2012).
func TestRealOrdersGiveTheRightAnswers(t *testing.T) {
	path := os.Getenv("LANEMQ_TEST_ORDERS")
	require.NotEmpty(t, path, "LANEMQ_TEST_ORDERS must name the file of real orders")
	bothWays(t, func(t *testing.T, cfg config) {
		cfg.ordersFile = path
		requireReport(t, cfg, totals{orders: 2_025, markets: 24, lines: 42_481, units: 342_228, pence: 74_895_702})
	})
}
