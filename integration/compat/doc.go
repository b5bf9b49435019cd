// Package compat holds data that earlier versions stored, and tests that this
// version opens all of it. docs/compatibility.md says how to add a fixture.
package compat
