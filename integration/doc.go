// Package integration holds black-box tests, which build the lanemq program
// and run it as separate processes that they can kill.
package integration
