// Package sim tests the guarantees in a simulated world. Real partitions run on
// one goroutine and a virtual clock, among modelled stores, networks and clients,
// and a seed decides all that happens. The package has only tests; see
// docs/simulation.md.
package sim
