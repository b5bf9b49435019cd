package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPublishDelays(t *testing.T) {
	o := newOperator(t)
	execute(t, "never\n", "publish", "t", "--delay", "367d", "--addr", o.addr).fails(t, "--delay is too long")
	execute(t, "next-year\n", "publish", "t", "--delay", "366d", "--addr", o.addr).succeeds(t)
	execute(t, "soon\n", "publish", "t", "--delay", "20ms", "--addr", o.addr).succeeds(t)
	require.Equal(t, "soon\n", o.prints("consume t --group g --count 1"))
	require.Contains(t, o.prints("group list t"), "2 stored, 1 delayed")
}
