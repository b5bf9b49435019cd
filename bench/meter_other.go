//go:build !linux

package main

import (
	"errors"
	"time"
)

var errNeedsLinux = errors.New("this study reads CPU time and disk writes, which it can do only on Linux")

func processCPU(int) (time.Duration, error) { return 0, errNeedsLinux }

func familyCPU(int) (time.Duration, error) { return 0, errNeedsLinux }

func parentOf(int) (int, error) { return 0, errNeedsLinux }

func deviceBytes(string) (float64, error) { return 0, errNeedsLinux }
