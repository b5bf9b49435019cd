package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

const (
	alertsFile     = "../../monitoring/alerts.yaml"
	alertTestsFile = "../../monitoring/alerts_test.yaml"
	dashboardFile  = "../../monitoring/dashboard.json"
	metricsPage    = "../../docs/metrics.md"
	runbookPage    = "../../docs/runbook.md"
)

func textOf(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// captured returns what the pattern's first group takes, sorted and once each. There must be some.
func captured(t *testing.T, pattern, text string) (all []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	require.NotEmpty(t, all, pattern)
	slices.Sort(all)
	return slices.Compact(all)
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	path, err := exec.LookPath("promtool")
	if err != nil {
		path = "../../.tools/promtool"
	}
	out, err := exec.CommandContext(t.Context(), path, args...).CombinedOutput()
	require.NoError(t, err, "make test-deps fetches promtool\n%s", out)
}

func scrapeMetrics(t *testing.T, addr, token string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+addr+"/metrics", nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

// startMeasuredRelay returns its outbox and the address of its metrics. It has no broker.
func startMeasuredRelay(t *testing.T, flags ...string) (*sqltest.Database, string) {
	d := sqltest.New(t, sqltest.Postgres)
	execute(t, "", "migrate", "--db", d.URL).succeeds(t)
	relay := execute(t, "", append([]string{"relay", "--db", d.URL, "--addr", brokertest.FreeAddr(t), "--metrics", "127.0.0.1:0"}, flags...)...)
	eventually(t, func() bool { return regexp.MustCompile("msg=relaying|lanemq: ").MatchString(relay.stderr.String()) })
	return d, captured(t, `metrics=(\S+)`, relay.stderr.String())[0]
}

func TestRelayMetricsShowLagWhileTheBrokerIsDown(t *testing.T) {
	d, addr := startMeasuredRelay(t, "--metrics-token", "sesame")
	d.Exec(`INSERT INTO {outbox} (topic, payload, created_at) VALUES ('orders', 'a', now() - interval '1000 seconds'), ('orders', 'b', now())`)
	for _, token := range []string{"", "wrong"} {
		status, body := scrapeMetrics(t, addr, token)
		require.Equal(t, http.StatusUnauthorized, status)
		require.NotContains(t, body, "lanemq_outbox")
	}
	_, body := scrapeMetrics(t, addr, "sesame")
	require.Regexp(t, `(?s)\nlanemq_outbox_backlog 2\n.*\nlanemq_outbox_oldest_seconds 1\d\d\d\b.*\nlanemq_outbox_up 1\n`, body)

	d.Exec(`ALTER TABLE {outbox} RENAME COLUMN created_at TO other`)
	_, body = scrapeMetrics(t, addr, "sesame")
	require.Equal(t, []string{"lanemq_outbox_up 0"}, captured(t, `(?m)^(lanemq_.*)`, body))
}

func TestRelayMetricsBeyondLoopbackNeedAChoice(t *testing.T) {
	everywhere, token := &net.TCPAddr{IP: net.IPv4zero}, tokenFlags{text: secret{"sesame", asFlag}}
	for refusal, flags := range map[string]relayMetricsFlags{"not on loopback": {}, "contradicts": {token: token, anonymous: true}} {
		_, err := flags.check(everywhere)
		require.ErrorContains(t, err, refusal)
	}
	for _, flags := range []relayMetricsFlags{{token: token}, {anonymous: true}} {
		_, err := flags.check(everywhere)
		require.NoError(t, err)
	}
}

// exposedMetrics returns the labels of each series name, from a node and a relay that have them all.
func exposedMetrics(t *testing.T) map[string][]string {
	const token = "the-root-token-of-a-test"
	s := startServer(t, "--data", t.TempDir(), "--mqtt", "127.0.0.1:0", "--root-token", token)
	for _, args := range []string{"topic create orders --topic-quota-messages 10", "group create orders --group billing"} {
		execute(t, "", append(strings.Fields(args), "--addr", s.addr, "--token", token)...).succeeds(t)
	}
	status, _ := scrapeMetrics(t, s.http, "")
	require.Equal(t, http.StatusUnauthorized, status)
	var node string
	// A partition that is slow to answer is left out of a scrape.
	require.Eventually(t, func() bool {
		_, node = scrapeMetrics(t, s.http, token)
		return strings.Contains(node, `lanemq_group_backlog{group="billing"`)
	}, patience, 50*time.Millisecond)
	_, addr := startMeasuredRelay(t)
	_, relay := scrapeMetrics(t, addr, "")

	exposed := map[string][]string{}
	for _, series := range regexp.MustCompile(`(?m)^(lanemq_\w+)(\S*) `).FindAllStringSubmatch(node+relay, -1) {
		exposed[series[1]] = captured(t, `(\w+)="`, series[2]+` job="" instance=""`)
	}
	return exposed
}

func TestMonitoringNamesOnlyMetricsThatExist(t *testing.T) {
	exposed := exposedMetrics(t)
	families := map[string]bool{}
	for name := range exposed {
		families[regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(name, "")] = true
	}
	const metric = `\b(lanemq_[a-z]+(?:_[a-z]+)*)\b`
	assert.ElementsMatch(t, slices.Collect(maps.Keys(families)), captured(t, metric, textOf(t, metricsPage)), "the manual has each metric, and no other")
	assert.Len(t, captured(t, `(lanemq_mqtt_\w+)`, textOf(t, metricsPage)), reflect.TypeFor[mqtt.Stats]().NumField(), "each of MQTT's counts is a metric")
	for _, name := range captured(t, metric, textOf(t, runbookPage)) {
		assert.True(t, families[name], "the runbook names %s", name)
	}

	// A selector's labels, and those that a sum of it keeps.
	selector := regexp.MustCompile(`(?:by \(([\w, ]+)\) \((?:\w+\()?)?(lanemq_\w+)(\{[^}]*\})?`)
	for _, path := range []string{alertsFile, alertTestsFile, dashboardFile} {
		uses := selector.FindAllStringSubmatch(textOf(t, path), -1)
		require.NotEmpty(t, uses, path)
		for _, use := range uses {
			labels := captured(t, `(\w+)(?:!?=|, )`, "job, "+use[3]+strings.TrimPrefix(use[1]+", ", ", "))
			assert.Subset(t, exposed[use[2]], labels, "%s has %s", path, use[0])
		}
	}
}

func TestMonitoringAlertsPassTheirTestsAndHaveRunbookEntries(t *testing.T) {
	promtool(t, "check", "rules", alertsFile)
	promtool(t, "test", "rules", alertTestsFile)

	rules, runbook := textOf(t, alertsFile), textOf(t, runbookPage)
	alerts := captured(t, `- alert: (\w+)`, rules)
	assert.Equal(t, alerts, captured(t, `- alertname: (\w+)`, textOf(t, alertTestsFile)), "each alert fires in a test")
	assert.Equal(t, alerts, captured(t, `(?m)^### (\w+)\n\n[^#\s]`, runbook), "each alert has an entry")
	for _, rule := range strings.Split(rules, "- alert: ")[1:] {
		assert.Contains(t, rule, "runbook: docs/runbook.md#"+strings.ToLower(strings.Fields(rule)[0])+"\n")
	}
	for _, command := range captured(t, "`lanemq((?: [a-z]+)+)", runbook) {
		assert.Contains(t, execute(t, "", append(strings.Fields(command), "--help")...).succeeds(t), "Usage:\n  lanemq"+command+" ")
	}
}

func TestMonitoringDashboardQueriesAreValid(t *testing.T) {
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(textOf(t, dashboardFile)), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		assert.Equal(t, panel.Type == "row", len(panel.Targets) == 0, panel.Title)
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	path := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(path, []byte(rules), 0o600))
	promtool(t, "check", "rules", path)
}
