package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// metronome is a timer of the kernel's. On Linux, Go's own wait for whole
// milliseconds from the last network event, so they would send in bursts whose
// shape depends on the system that is measured.
type metronome struct {
	start time.Time
	timer *os.File
}

func startMetronome(interval time.Duration) (*metronome, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	// The start is before the timer's, so that no beat comes early.
	m := &metronome{timer: os.NewFile(uintptr(fd), "metronome"), start: time.Now()}
	every := unix.NsecToTimespec(interval.Nanoseconds())
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: every, Value: every}, nil); err != nil {
		m.stop()
		return nil, os.NewSyscallError("timerfd_settime", err)
	}
	return m, nil
}

// await returns at the first beat that is not before due, or at once if that is past.
func (m *metronome) await(due time.Time) error {
	var beats [8]byte
	for time.Now().Before(due) {
		if _, err := m.timer.Read(beats[:]); err != nil {
			return err
		}
	}
	return nil
}

func (m *metronome) stop() { _ = m.timer.Close() } // nothing was written
