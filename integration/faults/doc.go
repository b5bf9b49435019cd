// Package faults runs a cluster and a shop in containers, breaks them at random
// and has package history judge what the clients saw. It also has the soak.
// Both need the build tag faults; see docs/faults.md.
package faults
