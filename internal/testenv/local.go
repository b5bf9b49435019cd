//go:build unix

package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
	"time"
)

// supervisor runs the script $1 until its own standard input ends, then sends
// it signal $2 and deletes $DIR. Only the test process holds the other end of
// that pipe, so the server goes with it even after kill -9. The signal repeats
// because a script that has not reached its exec may ignore it.
const supervisor = `exec 3<&0
sh -c "$1" 3<&- &
server=$!
{ read -r _ <&3; while kill -s "$2" $server; do sleep 1; done; } &
watcher=$!
wait $server
status=$?
kill $watcher
rm -rf "$DIR"
exit $status`

// The shell's exit statuses for a program that is not installed. It gives the
// first when the server's user may not search some folder on the PATH.
const (
	commandDenied   = 126
	commandNotFound = 127
)

// local launches servers from the binaries installed on this machine.
type local struct{}

// process is a server under its supervisor.
type process struct {
	program  *program
	cmd      *exec.Cmd
	lifeline io.Closer // the supervisor's standard input
	output   *os.File
	exited   chan struct{}
}

func (local) launch(p *program, at endpoint) (_ instance, err error) {
	output, err := unlinkedFile()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "lanemq-test-")
	defer func() {
		if err != nil {
			err = errors.Join(err, output.Close(), os.RemoveAll(dir))
		}
	}()
	if err != nil {
		return nil, err
	}

	cmd := exec.Command("/bin/sh", "-c", supervisor, "sh", p.script, p.stopSignal)
	cmd.Dir = dir
	cmd.Stdout, cmd.Stderr = output, output
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"),
		"LC_ALL=C",
		"DIR=" + dir,
		"HOST=" + at.addr.Addr().String(),
		"PORT=" + strconv.Itoa(int(at.addr.Port())),
		"PASSWORD=" + at.password,
	}
	// In a group of its own, the supervisor survives Ctrl-C and cleans up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		if cmd.SysProcAttr.Credential, err = giveToNobody(dir); err != nil {
			return nil, err
		}
	}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}

	proc := &process{program: p, cmd: cmd, lifeline: lifeline, output: output, exited: make(chan struct{})}
	go func() {
		defer close(proc.exited)
		_ = cmd.Wait() // check reads the status.
	}()
	return proc, nil
}

func (p *process) check(context.Context) error {
	select {
	case <-p.exited:
	default:
		return nil
	}
	if status := p.cmd.ProcessState.ExitCode(); status == commandDenied || status == commandNotFound {
		return fmt.Errorf("not installed: run `make test`, or install the package %s", p.program.debianPackage)
	}
	return fmt.Errorf("%w: %v", errExited, p.cmd.ProcessState)
}

func (p *process) logs() string {
	text, _ := io.ReadAll(io.NewSectionReader(p.output, 0, math.MaxInt64))
	return string(text)
}

func (p *process) stop() error {
	defer p.output.Close()
	_ = p.lifeline.Close() // Already closed if the server has exited.
	select {
	case <-p.exited:
		return nil
	case <-time.After(requestTimeout):
		err := fmt.Errorf("%s ignored SIG%s for %v", p.program.name, p.program.stopSignal, requestTimeout)
		return errors.Join(err, syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL))
	}
}

// giveToNobody makes the user nobody the owner of dir, and returns its credential.
func giveToNobody(dir string) (*syscall.Credential, error) {
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, err
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, os.Chown(dir, uid, gid)
}

// unlinkedFile returns a temporary file that not even a killed process leaves behind.
func unlinkedFile() (*os.File, error) {
	f, err := os.CreateTemp("", "lanemq-test-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
