// Package mutants shows that the tests can fail: it breaks the product in one
// way at a time, through the compiler's overlay, and expects a named test to
// notice. No source file changes, and the product has no fault switch.
//
// Run it with make mutants.
package mutants
