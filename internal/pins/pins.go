//go:build pins

// Package pins is never built. It keeps a requirement in go.mod that nothing
// else would.
package pins

// One of Pebble's dependencies asks for a genproto from before it was split up.
// That has packages which CEL takes from the new modules, so without this one
// every module that imports the broker would fail with "ambiguous import".
import _ "google.golang.org/genproto/protobuf/api"
