package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// asProgram makes the test binary the program, for shells to call.
const asProgram = "TEST_BINARY_IS_LANEMQ"

// offered returns the completions of a line, and then cobra's directive.
func offered(t *testing.T, line string) string {
	t.Helper()
	printed := execute(t, "", append([]string{"__completeNoDesc"}, strings.Split(line, " ")...)...).succeeds(t)
	return strings.Join(strings.Fields(printed), " ")
}

func brokerWithNames(t *testing.T) *brokertest.Broker {
	b := brokertest.Start(t, broker.Config{})
	t.Setenv("LANEMQ_CONFIG", writeConfig(t, "addr: "+b.Addr()))
	for _, line := range []string{
		"topic create orders", "topic create offers", "topic create lane://shop/carts", "route add tap --from offers --to lane://shop/carts",
		"group create orders --group billing", "group create orders --group audit",
	} {
		execute(t, "", strings.Fields(line)...).succeeds(t)
	}
	return b
}

func TestNamesAreCompletedFromTheBroker(t *testing.T) {
	b := brokerWithNames(t)
	t.Setenv("LANEMQ_GROUP", "refused-by-group-pause")
	const noFiles, files, folders = ":4", ":0", ":16"
	for line, want := range map[string]string{
		"publish --timeout 1m ":                      "lane://shop/carts offers orders " + noFiles,
		"group pause --timeout 1m or":                "orders " + noFiles,
		"topic show --timeout 1m o":                  "offers orders " + noFiles,
		"trace --timeout 1m --topic or":              "orders " + noFiles,
		"route add r --timeout 1m --from or":         "orders " + noFiles,
		"consume orders --timeout 1m --group ":       "audit billing " + noFiles,
		"dead list orders --timeout 1m --group b":    "billing " + noFiles,
		"domain show --timeout 1m s":                 "shop " + noFiles,
		"route delete --timeout 1m ":                 "tap " + noFiles,
		"consume missing --timeout 1m --group ":      noFiles,
		"consume --group ":                           noFiles,
		"publish orders ":                            noFiles,
		"topic create ":                              noFiles,
		"publish --tls-ca ":                          files,
		"publish --config ":                          files,
		"import ":                                    files,
		"serve --data ":                              folders,
		"doc":                                        "doctor " + noFiles,
		"publish --config " + t.TempDir() + "/none ": noFiles,
	} {
		assert.Equal(t, want, offered(t, line), line)
	}

	// Were the Tab to wait for the variable's timeout, this would outlast the test's patience.
	t.Setenv("LANEMQ_TIMEOUT", "1h")
	silent := proxy.Start(t, b.Addr())
	silent.Freeze()
	assert.Equal(t, noFiles, offered(t, "publish --addr "+silent.Addr()+" "))
}

// shellDrivers print what each shell's script offers for the line in $LINE. zsh
// completes only on a terminal, so there the script's last step is replaced.
var shellDrivers = map[string][]string{
	"bash": {"--norc", "-c", `
		for dir in /usr /usr/local /opt/homebrew; do source $dir/share/bash-completion/bash_completion 2>/dev/null && break; done
		source <(lanemq completion bash)
		COMP_LINE=$LINE COMP_POINT=${#LINE} COMP_WORDS=($LINE)
		COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		__start_lanemq 2>/dev/null
		printf '%s\n' "${COMPREPLY[@]}"`},
	"zsh": {"-f", "-c", `
		compdef() { :; }
		_describe() { print -l $completions; }
		source <(lanemq completion zsh)
		words=(${=LINE}) CURRENT=$#words
		_lanemq`},
	"fish": {"--no-config", "-c", `lanemq completion fish | source; complete --do-complete $LINE`},
}

func TestEachShellCompletesTopicsAndGroups(t *testing.T) {
	brokerWithNames(t)
	self, err := os.Executable()
	require.NoError(t, err)
	bin := t.TempDir()
	require.NoError(t, os.Symlink(self, filepath.Join(bin, "lanemq")))
	for shell, args := range shellDrivers {
		for line, want := range map[string][]string{
			"lanemq consume --timeout 1m o":                {"offers", "orders"},
			"lanemq consume orders --timeout 1m --group b": {"billing"},
		} {
			cmd := exec.CommandContext(t.Context(), shell, args...)
			cmd.Env = append(os.Environ(), asProgram+"=1", "LINE="+line, "HOME="+bin, "PATH="+bin+":"+os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0")
			var complaints strings.Builder
			cmd.Stderr = &complaints
			printed, err := cmd.Output()
			require.NoError(t, err, "%s: %s", shell, &complaints)
			assert.Equal(t, want, slices.Sorted(strings.FieldsSeq(string(printed))), "%s: %s", shell, &complaints)
		}
	}
}
