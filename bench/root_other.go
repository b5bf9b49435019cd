//go:build !unix

package main

import (
	"errors"
	"os/exec"
)

func dropRoot(*exec.Cmd, ...string) error { return errors.ErrUnsupported }
