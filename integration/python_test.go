//go:build unix

package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/certs/certtest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// pythonExample is a copy of examples/python with its generated code, and a
// broker whose topic has three partitions.
type pythonExample struct {
	*server
	t      *testing.T
	folder string
	admin  *lanemq.Client
}

func copyPythonExample(t *testing.T) pythonExample {
	e := pythonExample{t: t, folder: t.TempDir()}
	require.NoError(t, os.CopyFS(e.folder, os.DirFS("../examples/python")))
	protos, err := filepath.Glob("../proto/lanemq/v1/*.proto")
	require.NoError(t, err)
	out, err := exec.Command("protoc", append([]string{"-I", "../proto", "--python_out", e.folder}, protos...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return e
}

func newPythonExample(t *testing.T) pythonExample {
	e := copyPythonExample(t)
	e.server = serve(t)
	e.admin = e.client()
	require.NoError(t, e.admin.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 3}))
	return e
}

func (e pythonExample) run(script, addr string, stdin io.Reader, stdout io.Writer, args ...string) *process {
	return startBinary(e.t, "/usr/bin/python3", stdin, stdout, append([]string{filepath.Join(e.folder, script), "--addr", addr}, args...)...)
}

// sales returns lines of a kilobyte, so that a few dozen fill a pipe.
func sales(from, to int) string {
	var lines strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintf(&lines, `{"seller":"Éire-%d","n":%d,"note":%q}`+"\n", n%7, n, strings.Repeat("x", 1000))
	}
	return lines.String()
}

// salesBySeller returns each seller's numbers, in the order of the lines.
func salesBySeller(t *testing.T, lines string) map[string][]int {
	numbers := map[string][]int{}
	for line := range strings.Lines(lines) {
		var sale struct {
			Seller string
			N      int
		}
		require.NoError(t, json.Unmarshal([]byte(line), &sale))
		numbers[sale.Seller] = append(numbers[sale.Seller], sale.N)
	}
	return numbers
}

func TestPythonProducerResendsAcrossACrashAndRepeatsNothing(t *testing.T) {
	e := newPythonExample(t)
	link := proxy.Start(t, e.addr)
	stdin, feed := pipe(t)
	producer := e.run("producer.py", link.Addr(), stdin, nil, topic, "--key-field", "seller")
	require.NoError(t, feed.SetWriteDeadline(time.Now().Add(2*patience)))
	// More blank lines than a pipe holds. It reads them only once it has had every answer.
	_, err := fmt.Fprint(feed, sales(0, 20), strings.Repeat("\n", 2<<20))
	require.NoError(t, err)
	link.DropReplies()
	fmt.Fprint(feed, sales(20, 21))
	eventually(t, "the line whose answer is lost is stored", func() bool { return status(t, e.admin).Stored == 21 })

	e.kill()
	link.Restore()
	fmt.Fprint(feed, sales(21, 60))
	require.NoError(t, feed.Close())
	e.restart()
	producer.succeeds()
	require.EqualValues(t, 60, status(t, e.admin).Stored)
	require.Equal(t, salesBySeller(t, sales(0, 60)), salesBySeller(t, e.consume(nil, "g", "--count", "60").succeeds()))
}

func TestPythonConsumerReclaimsAcrossACrashAndRepeatsNothing(t *testing.T) {
	const count = 4000 // more than its credit, in each partition
	e := newPythonExample(t)
	e.publish(strings.NewReader(sales(0, count)), "--key-field", "seller").succeeds()
	printed, stdout := pipe(t)
	require.NoError(t, printed.SetReadDeadline(time.Now().Add(2*patience)))
	consumer := e.run("consumer.py", e.addr, nil, stdout, topic, "--group", "g")
	require.NoError(t, stdout.Close())

	var got strings.Builder
	lines := bufio.NewScanner(printed)
	for n := 1; lines.Scan(); n++ {
		fmt.Fprintln(&got, lines.Text())
		switch n {
		case 100: // The full pipe holds it in the middle of a run.
			e.kill()
			e.restart()
		case count:
			consumer.signal(syscall.SIGINT)
		}
	}
	require.NoError(t, lines.Err())
	consumer.succeeds()
	require.Equal(t, salesBySeller(t, sales(0, count)), salesBySeller(t, got.String()))
	group := status(t, e.admin).Groups["g"]
	require.Zero(t, group.Backlog)
	require.Zero(t, group.Consumers)
}

func TestPythonProgramsNameWhatIsWrong(t *testing.T) {
	e := newPythonExample(t)
	for _, c := range []struct{ topic, input, want string }{
		{"no topic", "", "use ASCII letters"},
		{topic, `{"seller": 1}`, "no JSON object with a string in 'seller'"},
		{topic, fmt.Sprintf(`{"seller": %q}`, strings.Repeat("k", 2000)), "the limit is 1024"},
	} {
		producer := e.run("producer.py", e.addr, strings.NewReader(c.input), nil, c.topic, "--key-field", "seller")
		require.Equal(t, 1, producer.wait())
		require.Contains(t, producer.stderr.String(), c.want)
	}
	require.Zero(t, status(t, e.admin).Stored)

	e.publish(strings.NewReader(sales(0, 1)), "--key-field", "seller").succeeds()
	closed, stdout := pipe(t)
	require.NoError(t, closed.Close())
	consumer := e.run("consumer.py", e.addr, nil, stdout, topic, "--group", "g")
	require.NotZero(t, consumer.wait())
	require.Contains(t, consumer.stderr.String(), "Broken pipe")
	require.EqualValues(t, 1, status(t, e.admin).Groups["g"].Failing, "it is nacked")
}

func TestPythonProgramsTakeATokenOverTLS(t *testing.T) {
	const rootToken = "the-root-token-of-this-test"
	e, files := copyPythonExample(t), certtest.New(t)
	addr := brokertest.Start(t, broker.Config{RootToken: rootToken, TLS: broker.TLSConfig{CertFile: files.Cert, KeyFile: files.Key}}).Addr()
	admin := brokertest.NewClient(t, lanemq.Config{Addrs: []string{addr}, Token: rootToken, TLS: certtest.Client(t, files)}).Admin()
	token, err := admin.CreateUser(t.Context(), lanemq.User{Name: "u", Grants: []lanemq.Grant{{Domain: "default", Topics: topic, Publish: true, Consume: true}}})
	require.NoError(t, err)
	run := func(script, token string, args ...string) *process {
		file := filepath.Join(t.TempDir(), "token")
		require.NoError(t, os.WriteFile(file, []byte(token+"\n"), 0o600))
		return e.run(script, addr, strings.NewReader("hello\n"), nil, append(args, "--token-file", file, "--tls-ca", files.CA)...)
	}
	refused := func(p *process, reason string) {
		require.Equal(t, 1, p.wait())
		require.Regexp(t, `(?m)^(producer|consumer): .*`+reason, p.stderr.String())
		require.NotContains(t, p.stderr.String(), token)
	}
	refused(run("producer.py", "", topic), "needs a token")
	refused(run("producer.py", token+"\nmore", topic), "printable ASCII")
	refused(run("producer.py", token, "other"), "user u may not")
	run("producer.py", token, topic).succeeds()

	consumer := run("consumer.py", token, topic, "--group", "g")
	eventually(t, "the message is printed", func() bool { return consumer.stdout.String() == "hello\n" })
	require.NoError(t, admin.DeleteUser(t.Context(), "u"))
	refused(consumer, "revoked")
}
