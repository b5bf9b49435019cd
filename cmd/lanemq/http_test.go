package main

import (
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func TestTheCurlExamplesRunOnAProxy(t *testing.T) {
	node := startServer(t, "--data", t.TempDir(), "--check-after", "50ms")
	front := startServer(t, "--proxy", node.addr)
	manual, err := os.ReadFile("../../docs/http.md")
	require.NoError(t, err)
	var script strings.Builder
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		script.WriteString(block[1])
	}
	require.Equal(t, 1, strings.Count(script.String(), defaultHTTPAddr))

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	shell := exec.CommandContext(ctx, "sh", "-ec", strings.Replace(script.String(), defaultHTTPAddr, front.http, 1))
	shell.Env = append(os.Environ(), "no_proxy=*")
	printed, err := shell.CombinedOutput()
	require.NoError(t, err, string(printed))
	assert.Contains(t, string(printed), "{\"order\":1001}\n{\"order\":1002}\n")
	assert.Equal(t, "{\"order\": 1003}\n", execute(t, "", "consume", "orders", "--group", "billing", "--count", "1", "--addr", node.addr).succeeds(t))
}

func TestADrainAnswersALongPoll(t *testing.T) {
	s := startServer(t, "--data", t.TempDir())
	answered := make(chan string, 1)
	go func() {
		defer close(answered)
		client := http.Client{Timeout: patience / 2, Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := client.Post("http://"+s.http+"/v1/topics/orders/groups/billing/pull?wait=1m", "", nil)
		if assert.NoError(t, err) {
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			answered <- string(body)
		}
	}()
	admin := brokertest.NewClient(t, lanemq.Config{Addrs: []string{s.addr}}).Admin()
	eventually(t, func() bool {
		status, err := admin.Topic(t.Context(), "orders")
		return err == nil && len(status.Groups) > 0
	})
	s.interrupt()
	assert.JSONEq(t, `{"runs":[]}`, receive(t, answered))
	s.succeeds(t)
}
