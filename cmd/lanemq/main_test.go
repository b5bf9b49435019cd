package main

import (
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/output"
)

// patience bounds a wait for something that must happen, on a loaded machine.
const patience = time.Minute

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	testenv.Main(m)
}

// command is a run of the program in this process.
type command struct {
	stdout, stderr output.Buffer
	interrupt      context.CancelFunc
	done           chan struct{}
	status         int
}

// start runs the program. With a nil stdout it prints to the command's own.
func start(t *testing.T, stdin io.Reader, stdout io.Writer, args ...string) *command {
	t.Helper()
	ctx, interrupt := context.WithCancel(t.Context())
	c := &command{interrupt: interrupt, done: make(chan struct{})}
	if stdout == nil {
		stdout = &c.stdout
	}
	go func() {
		defer close(c.done)
		c.status = run(ctx, args, stdin, stdout, &c.stderr)
	}()
	t.Cleanup(func() { receive(t, c.done) })
	return c
}

func execute(t *testing.T, stdin string, args ...string) *command {
	t.Helper()
	return start(t, strings.NewReader(stdin), nil, args...)
}

// succeeds waits for the command and returns what it printed.
func (c *command) succeeds(t *testing.T) string {
	t.Helper()
	receive(t, c.done)
	require.Zero(t, c.status, c.stderr.String())
	return c.stdout.String()
}

// fails waits for the command and checks its one line of error.
func (c *command) fails(t *testing.T, parts ...string) {
	t.Helper()
	receive(t, c.done)
	require.Equal(t, 1, c.status, c.stderr.String())
	require.Regexp(t, "^lanemq: .+\n$", c.stderr.String())
	for _, part := range parts {
		require.Contains(t, c.stderr.String(), part)
	}
}

func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		t.Fatal("timed out")
	}
	return value
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 5*time.Millisecond)
}

func TestMistakesGetOneLine(t *testing.T) {
	// Should a check be missing, the command must not find a real broker or folder.
	t.Setenv("LANEMQ_ADDR", "nowhere")
	t.Setenv("LANEMQ_HTTP", "nowhere")
	for args, want := range map[string]string{
		"publsh":                           "Did you mean this? publish",
		"publish":                          "expected one topic",
		"publish t file.jsonl":             "< FILE",
		"publish a/b":                      `the topic "a/b"`,
		"publish t --nope":                 "see lanemq publish --help",
		"publish t --sub-key-field f":      "needs --key-field",
		"publish t":                        `"nowhere" is not HOST:PORT`,
		"consume t":                        "--group is required",
		"consume t --group g --count 0":    "above zero",
		"consume t --group g --idle 5":     "such as 500ms",
		"serve --retention-bytes 1GB":      "such as 10GiB",
		"serve --data=":                    "--data is empty",
		"serve --data d --store s":         "--data and --store cannot be used together",
		"serve --store s --proxy p:1":      "--store and --proxy cannot be used together",
		"serve --store=":                   "--store is empty",
		"serve --proxy=":                   "--proxy is empty",
		"serve --advertise h:1":            "--advertise needs --store",
		"serve --proxy p:1 --retention 1h": "--retention does not apply to a proxy",
		"topic crate t":                    `unknown command "crate"`,
		"topic create":                     "expected one topic",
		"topic create t --partitions 0":    "above zero",
		"cluster stats":                    `unknown command "stats"`,
		"ready --http=":                    "--http is empty",
		"serve":                            "--http",
	} {
		t.Run(args, func(t *testing.T) {
			c := execute(t, "", strings.Fields(args)...)
			c.fails(t, want)
			require.Empty(t, c.stdout.String())
		})
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	t.Setenv("LANEMQ_TIMEOUT", "soon")
	execute(t, "", "publish", "t", "--addr", "nowhere").fails(t, "LANEMQ_TIMEOUT", "soon")
}

func TestVersion(t *testing.T) {
	require.Regexp(t, `^lanemq \S+ go\S+ \w+/\w+\n$`, execute(t, "", "version").succeeds(t))
}

func TestSize(t *testing.T) {
	for text, want := range map[string]size{"1000": 1000, "2KiB": 2048, "3 mib": 3 << 20, "10GiB": 10 << 30} {
		var got, again size
		require.NoError(t, got.Set(text))
		require.Equal(t, want, got)
		require.NoError(t, again.Set(got.String()))
		require.Equal(t, want, again)
	}
	for _, text := range []string{"", "0", "-1", "1.5GiB", "GiB", "9000000TiB"} {
		require.Error(t, new(size).Set(text), text)
	}
}

func TestProgressText(t *testing.T) {
	p := startProgress(io.Discard, "stored", "host:1")
	defer p.stop()
	p.count.Store(500)
	answered := p.waitForBroker()
	now := time.Now()
	require.Equal(t, "500 messages stored; waiting for the broker at host:1 (1h0m0s)",
		p.text(now, p.waitingSince.Load().Add(time.Hour)))
	answered()
	require.Equal(t, "500 messages stored, 250 a second", p.text(now, now.Add(2*time.Second)))
}

func httpStatus(t *testing.T, addr, path string) int {
	t.Helper()
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + addr + path)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

func TestAliveBeforeReady(t *testing.T) {
	h, err := startHTTP("127.0.0.1:0", nil, newLogger(io.Discard))
	require.NoError(t, err)
	defer h.close()
	require.Equal(t, http.StatusOK, httpStatus(t, h.addr, "/healthz"))
	require.Equal(t, http.StatusServiceUnavailable, httpStatus(t, h.addr, "/readyz"))
	require.Equal(t, http.StatusServiceUnavailable, httpStatus(t, h.addr, "/v1/openapi.yaml"))

	execute(t, "", "serve", "--data", t.TempDir(), "--listen", "127.0.0.1:0", "--http", h.addr).
		fails(t, h.addr, "another lanemq serve")
}

func TestServeLogsItsAddressesAndTakesItsSettings(t *testing.T) {
	t.Setenv("LANEMQ_MAX_BACKLOG", "2")
	s := startServer(t, "--data", t.TempDir())
	require.Equal(t, http.StatusOK, httpStatus(t, s.http, "/readyz"))
	consumeInto(t, nil, s.addr, "--idle", "10ms").succeeds(t) // makes the group
	execute(t, "a\nb\nc\nd\n", "publish", "t", "--addr", s.addr).fails(t, "line 3: full", "2 messages stored (through line 2)")

	s.interrupt()
	s.succeeds(t)
}
