package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// processCPU reads the process's CPU clock, which is finer than the ticks in /proc.
func processCPU(pid int) (time.Duration, error) {
	const scheduled = 2 // the clock that clock_getcpuclockid names
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|scheduled), &now)
	return time.Duration(now.Nano()), os.NewSyscallError("clock_gettime", err)
}

// familyCPU is that of a process and its children, those that have ended too.
func familyCPU(parent int) (time.Duration, error) {
	for {
		_, ended, err := readStat(parent)
		if err != nil {
			return 0, err
		}
		living, err := livingCPU(parent)
		if err != nil {
			return 0, err
		}
		// A child that ended meanwhile may be in neither sum.
		if _, after, err := readStat(parent); err != nil || after == ended {
			return living + ended, err
		}
	}
}

func livingCPU(parent int) (total time.Duration, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, notProcess := strconv.Atoi(entry.Name())
		if notProcess != nil {
			continue
		}
		// These fail for a process that has just ended.
		if its, _ := parentOf(pid); its == parent || pid == parent {
			cpu, _ := processCPU(pid)
			total += cpu
		}
	}
	return total, err
}

func parentOf(pid int) (int, error) {
	parent, _, err := readStat(pid)
	return parent, err
}

// readStat returns a process's parent, and the CPU time of its children that have ended.
func readStat(pid int) (parent int, ended time.Duration, err error) {
	// Fields are counted from the end of the program's name, which may have spaces.
	const ppid, cutime, cstime, tick = 1, 13, 14, 10 * time.Millisecond
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, 0, err
	}
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	if len(fields) <= cstime {
		return 0, 0, fmt.Errorf("process %d has the status %q", pid, text)
	}
	var user, system int64
	_, err = fmt.Sscan(fields[ppid]+" "+fields[cutime]+" "+fields[cstime], &parent, &user, &system)
	return parent, time.Duration(user+system) * tick, err
}

// deviceBytes syncs dir's file system, and returns all that its device has been
// given to write. A process's own count is of the cache that it dirties, which
// leaves the file system's journal out, and may be far more than is written.
func deviceBytes(dir string) (bytes float64, err error) {
	const sectorsWritten, sectorBytes = 6, 512
	folder, err := os.Open(dir)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, folder.Close()) }()
	var status unix.Stat_t
	if err := unix.Fstat(int(folder.Fd()), &status); err != nil {
		return 0, os.NewSyscallError("fstat", err)
	}
	path := fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(status.Dev), unix.Minor(status.Dev))
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return 0, errNoDevice
	}
	if err := unix.Syncfs(int(folder.Fd())); err != nil {
		return 0, os.NewSyscallError("syncfs", err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(text))
	if len(fields) <= sectorsWritten {
		return 0, fmt.Errorf("%s has only %q", path, text)
	}
	sectors, err := strconv.ParseFloat(fields[sectorsWritten], 64)
	return sectors * sectorBytes, err
}
