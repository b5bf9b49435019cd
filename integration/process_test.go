//go:build unix

package integration

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/output"
)

// patience bounds a wait for something that must happen, on a loaded machine.
const patience = 2 * time.Minute

var binDir string

func TestMain(m *testing.M) {
	lifeline, err := makeBinDir()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer lifeline.Close()
	testenv.Main(m)
}

// makeBinDir has a shell delete the folder when lifeline closes, as it does
// however this process ends. testenv.Main never returns to do it.
func makeBinDir() (lifeline io.Closer, err error) {
	if binDir, err = os.MkdirTemp("", "lanemq-integration-"); err != nil {
		return nil, err
	}
	janitor := exec.Command("/bin/sh", "-c", `trap '' INT; read -r _; rm -rf "$0"`, binDir)
	if lifeline, err = janitor.StdinPipe(); err != nil {
		return nil, err
	}
	return lifeline, janitor.Start()
}

var (
	build     = builder("../cmd/lanemq")
	buildShop = builder("../examples/shop")
)

// builder makes a program on first use, with the race detector if the tests have it.
func builder(source string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		binary := filepath.Join(binDir, filepath.Base(source))
		args := []string{"build", "-buildvcs=false", "-o", binary}
		if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			args = append(args, "-race")
		}
		if out, err := exec.Command("go", append(args, source)...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, out)
		}
		return binary, dependOnSources()
	})
}

// dependOnSources opens every source folder. go test sees no further than this
// process, and would otherwise repeat an old result after the program changed.
func dependOnSources() error {
	return filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != ".." && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return err
	})
}

// process is a run of the program. It is killed when its test ends.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output.Buffer
	done           chan struct{}
}

// start runs the program. With a nil stdout it prints to the process's own.
func start(t *testing.T, stdin io.Reader, stdout io.Writer, args ...string) *process {
	t.Helper()
	binary, err := build()
	require.NoError(t, err)
	return startBinary(t, binary, stdin, stdout, args...)
}

func startBinary(t *testing.T, binary string, stdin io.Reader, stdout io.Writer, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.Command(binary, args...), done: make(chan struct{})}
	if stdout == nil {
		stdout = &p.stdout
	}
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = stdin, stdout, &p.stderr
	// None of the developer's LANEMQ_ settings, and no pause at exit.
	p.cmd.Env = []string{"GORACE=atexit_sleep_ms=0"}
	require.NoError(t, p.cmd.Start())
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait() // wait reads the status
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() || strings.Contains(p.stderr.String(), "DATA RACE") {
			t.Errorf("standard error of %v:\n%s", args, p.stderr.String())
		}
	})
	return p
}

func (p *process) signal(s os.Signal) { require.NoError(p.t, p.cmd.Process.Signal(s)) }

// freeze returns once every thread has stopped, which is later than the signal.
func (p *process) freeze() {
	p.signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	eventually(p.t, "the process has stopped", func() bool {
		pid, err := syscall.Wait4(p.cmd.Process.Pid, &status, syscall.WUNTRACED|syscall.WNOHANG, nil)
		require.NoError(p.t, err)
		return pid != 0
	})
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	p.wait()
}

func (p *process) wait() (status int) {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%v has not ended", p.cmd.Args)
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// succeeds waits for the process and returns what it printed.
func (p *process) succeeds() string {
	p.t.Helper()
	require.Zero(p.t, p.wait(), p.stderr.String())
	return p.stdout.String()
}

// fails waits for the process and returns its one line of error.
func (p *process) fails() string {
	p.t.Helper()
	require.Equal(p.t, 1, p.wait())
	require.Regexp(p.t, "^lanemq: .+\n$", p.stderr.String())
	return p.stderr.String()
}

// eventually checks on the test's own goroutine, so condition may fail the test.
func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "timed out waiting until %s", what)
	}
}

// pipe is closed when the test ends.
func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() {
		r.Close()
		w.Close()
	})
	return r, w
}

var readyLine = regexp.MustCompile(`msg=ready listen=(\S+) http=(\S+)`)

// server is lanemq serve, with the same flags and address across restarts.
type server struct {
	*process
	dir, addr, http string
	flags           []string
}

func serve(t *testing.T) *server {
	t.Helper()
	s := &server{process: &process{t: t}, dir: t.TempDir(), addr: "127.0.0.1:0"}
	s.flags = []string{"--data", s.dir}
	s.restart()
	return s
}

// restart runs the server, whose last process has ended.
func (s *server) restart() {
	s.t.Helper()
	s.launch()
	eventually(s.t, "the server is ready", func() bool {
		if s.ended() {
			// Some outgoing connection may have the port for a moment.
			require.Contains(s.t, s.stderr.String(), "address already in use")
			s.launch()
		}
		bound := readyLine.FindStringSubmatch(s.stderr.String())
		if bound != nil {
			s.addr, s.http = bound[1], bound[2]
		}
		return bound != nil
	})
}

func (s *server) launch() {
	s.process = start(s.t, nil, nil, append([]string{"serve", "--listen", s.addr, "--http", "127.0.0.1:0"}, s.flags...)...)
}

func (s *server) publish(stdin io.Reader, flags ...string) *process {
	return start(s.t, stdin, nil, append([]string{"publish", topic, "--addr", s.addr, "--timeout", patience.String()}, flags...)...)
}

func (s *server) consume(stdout io.Writer, group string, flags ...string) *process {
	args := []string{"consume", topic, "--group", group, "--addr", s.addr, "--timeout", patience.String()}
	return start(s.t, nil, stdout, append(args, flags...)...)
}

func (s *server) client() *lanemq.Client {
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{s.addr}, Timeout: patience})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { client.Close() })
	return client
}

// status is zero until the topic has been used.
func status(t *testing.T, client *lanemq.Client) lanemq.TopicStatus {
	t.Helper()
	status, err := client.Admin().Topic(t.Context(), topic)
	if err != nil {
		require.ErrorIs(t, err, lanemq.ErrNotFound)
	}
	return status
}
