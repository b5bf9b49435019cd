package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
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

// residentMiB is a process's resident memory.
func residentMiB(pid int) (float64, error) {
	text := procField(fmt.Sprintf("/proc/%d/status", pid), "VmRSS")
	if text == "" {
		out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
		if err != nil {
			return 0, fmt.Errorf("the memory of process %d: %w", pid, err)
		}
		text = string(out)
	}
	var kib float64
	_, err := fmt.Sscan(text, &kib)
	return kib / (1 << 10), err
}

// peakMiB is the most resident memory that a process has had. Outside Linux it
// is what it has now.
func peakMiB(pid int) (float64, error) {
	text := procField(fmt.Sprintf("/proc/%d/status", pid), "VmHWM")
	if text == "" {
		return residentMiB(pid)
	}
	var kib float64
	_, err := fmt.Sscan(text, &kib)
	return kib / (1 << 10), err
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
