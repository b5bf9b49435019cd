// Package seeded makes a package's property tests repeatable.
package seeded

import (
	"flag"
	"strconv"
	"testing"

	_ "pgregory.net/rapid" // for its flags
)

// Main runs the tests with a fixed seed, and the given numbers of cases for
// each property and of steps for each case. Rapid's own flags override them:
// -rapid.seed=0 draws a new seed.
func Main(m *testing.M, checks, steps int) {
	for name, value := range map[string]int{"rapid.seed": 1, "rapid.checks": checks, "rapid.steps": steps} {
		if err := flag.Set(name, strconv.Itoa(value)); err != nil {
			panic(err)
		}
	}
	m.Run()
}
