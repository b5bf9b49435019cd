package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"
)

// describeMachine names the hardware, and times an fsync in dir.
func describeMachine(dir string) (string, error) {
	fsync, err := timeFsync(dir)
	if err != nil {
		return "", fmt.Errorf("timing fsync: %w", err)
	}
	parts := []string{fmt.Sprintf("%d cores", runtime.NumCPU())}
	if model := procField("/proc/cpuinfo", "model name"); model != "" {
		parts = append(parts, model)
	}
	var kib float64
	if _, err := fmt.Sscan(procField("/proc/meminfo", "MemTotal"), &kib); err == nil {
		parts = append(parts, fmt.Sprintf("%.0f GiB", kib/(1<<20)))
	}
	parts = append(parts, runtime.GOOS+"/"+runtime.GOARCH, runtime.Version(), fmt.Sprintf("fsync %.2f ms", fsync*1000))
	return strings.Join(parts, ", "), nil
}

// procField is empty where there is no such file or field, as outside Linux.
func procField(path, field string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return ""
	}
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == field {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// timeFsync returns the median seconds to append 4 KiB and sync it.
func timeFsync(dir string) (seconds float64, err error) {
	file, err := os.CreateTemp(dir, "lanemq-bench-fsync-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	block, samples := make([]byte, 4<<10), make([]float64, 101)
	for i := range samples {
		start := time.Now()
		if _, err := file.Write(block); err != nil {
			return 0, err
		}
		if err := file.Sync(); err != nil {
			return 0, err
		}
		samples[i] = time.Since(start).Seconds()
	}
	return median(samples), nil
}
