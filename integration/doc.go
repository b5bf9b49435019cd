// Package integration holds black-box tests, which build the lanemq program
// and run it, alone and as a cluster, in processes that they can kill.
package integration
