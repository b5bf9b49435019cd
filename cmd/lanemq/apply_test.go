package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/lanemq/lanemq"
)

const shopFile = "testdata/shop.yaml"

const shopChanges = `ACTION KIND NAME FIELD FROM TO
change domain shop ttl inherit 7d
change domain shop domain-quota-bytes inherit 10GiB
change domain shop auto-create inherit false
change domain shop groups.billing inherit declared
change domain shop groups.billing.max-attempts - 10
change domain shop groups.billing.on-limit - dead
change domain shop~dev ttl inherit 1h
change domain shop~dev auto-create inherit true
create topic lane://shop/orders partitions - 4
create topic lane://shop/orders ttl - none
create topic lane://shop/orders groups.shipping - declared
create topic lane://shop/orders groups.shipping.filter - metadata.country == "España"
create topic lane://shop/orders groups.shipping.max-attempts - 10
create topic lane://shop/orders groups.shipping.on-limit - dead
create topic lane://shop/audit partitions - 1
create topic lane://shop/audit retention - 90d
create topic scans partitions - 1
create topic scans transient - true
create route tap from - lane://shop/orders
create route tap to - lane://shop/audit
create route tap key-pattern - seller-*
`

func (o operator) apply(file string, flags ...string) *command {
	return execute(o.t, file, append([]string{"apply", "-f", "-", "--addr", o.addr}, flags...)...)
}

func squeezed(text string) string { return regexp.MustCompile(" +").ReplaceAllString(text, " ") }

// setUp is all that apply can change.
func (o operator) setUp() string {
	o.t.Helper()
	routes, err := o.client.Admin().Routes(o.t.Context())
	require.NoError(o.t, err)
	return o.prints("domain list --json") + o.prints("topic list --json") + fmt.Sprint(routes)
}

func (o operator) topicInfo(name string) lanemq.TopicInfo {
	o.t.Helper()
	info, err := o.client.Admin().TopicInfo(o.t.Context(), name)
	require.NoError(o.t, err)
	return info
}

// objects decodes the output of --json.
func objects(t *testing.T, text string) (all []map[string]any) {
	t.Helper()
	for line := range strings.Lines(text) {
		var object map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &object), line)
		all = append(all, object)
	}
	return all
}

func TestApplyDoesWhatItsDryRunSaysOnce(t *testing.T) {
	o := newOperator(t)
	before := o.setUp()
	require.Equal(t, shopChanges, o.prints("apply --dry-run -f", shopFile))
	require.Equal(t, map[string]any{"action": "change", "kind": "domain", "name": "shop", "field": "ttl", "from": "inherit", "to": "7d"},
		objects(t, o.prints("apply --dry-run --json -f", shopFile))[0])
	require.Equal(t, before, o.setUp())

	require.Equal(t, shopChanges, o.prints("apply -f", shopFile))
	o.says("nothing to change", "apply -f", shopFile)

	orders := o.topicInfo("lane://shop/orders")
	require.Len(t, orders.Partitions, 4)
	require.EqualValues(t, lanemq.NoLimit, orders.Settings.TTL)
	require.Equal(t, 7*24*time.Hour, o.topicInfo("lane://shop/audit").Effective.TTL)
	execute(t, `{"k":"seller-1"}`+"\n"+`{"k":"other"}`, "publish", "lane://shop/orders", "--key-field", "k", "--addr", o.addr).succeeds(t)
	groups := topicStatus(t, o.client, "lane://shop/orders").Groups
	require.EqualValues(t, 2, groups["billing"].Backlog)
	require.Equal(t, 10, groups["shipping"].FailurePolicy.MaxAttempts)
	require.Equal(t, `{"k":"seller-1"}`+"\n", o.prints("consume lane://shop/audit --group g --count 1"))
	execute(t, "a", "publish", "lane://shop/typo", "--addr", o.addr).fails(t, "not found")
	execute(t, "a", "publish", "lane://shop~dev/new", "--addr", o.addr).succeeds(t)
}

func TestApplyLeavesWhatItsFileDoesNotName(t *testing.T) {
	o := newOperator(t)
	o.prints("apply -f", shopFile)
	before := o.setUp()
	require.Empty(t, o.apply("domains: {shop: {groups: {billing: }, topics: {orders: }}}").succeeds(t))
	require.Equal(t, before, o.setUp())

	require.Equal(t, "ACTION KIND NAME FIELD FROM TO\n"+
		"change domain shop ttl 7d inherit\nchange domain shop groups.billing declared inherit\n"+
		"change topic lane://shop/orders ttl none inherit\nchange topic lane://shop/orders groups.shipping.max-attempts 10 none\n",
		squeezed(o.apply("domains: {shop: {ttl: inherit, groups: {billing: inherit}}}\n"+
			"topics:\n  lane://shop/orders: {ttl: inherit, groups: {shipping: {max-attempts: none}}}").succeeds(t)))
	require.Zero(t, o.topicInfo("lane://shop/orders").Settings.TTL)
	require.Contains(t, topicStatus(t, o.client, "lane://shop/orders").Groups, "billing")
	require.Contains(t, o.prints("route list"), "tap")
}

// A group's filter shows which declaration reached the topic first.
func TestApplyNeverGivesATopicWhatTheFileExemptsItFrom(t *testing.T) {
	o := newOperator(t)
	o.prints("topic create t")
	o.apply("domains: {default: {groups: {g: {key-pattern: domain}}}}\ntopics: {t: {groups: {g: {key-pattern: own}}}}").succeeds(t)
	eventually(t, func() bool { return o.group().Filter.KeyPattern != "" })
	require.Equal(t, "own", o.group().Filter.KeyPattern)
}

func TestApplyMakesChangesThatFitOnlyTogether(t *testing.T) {
	o := newOperator(t)
	o.apply("domains: {default: {mode: priority, groups: {a: }}}\ntopics: {t: }").succeeds(t)
	o.apply("domains: {default: {mode: fan-out}}\ntopics: {t: {groups: {b: }}}").succeeds(t)
	require.Len(t, o.topicInfo("t").Effective.Groups, 2)
	o.apply("domains: {default: {mode: priority}}\ntopics: {t: {groups: {b: inherit}}}").succeeds(t)
	require.Equal(t, lanemq.Priority, o.topicInfo("t").Effective.Mode)
}

func TestAFileThatTheBrokerWouldRefuseChangesNothing(t *testing.T) {
	o := newOperator(t)
	o.prints("apply -f", shopFile)
	o.prints("topic create wide --spread")
	o.prints("group create t --group g --key-pattern a*")
	before := o.setUp()
	for file, want := range map[string]string{
		"topics:\n  wide:\n    partitions: 2":                            "line 5: topic wide has 1 partition, which cannot change",
		"topics:\n  wide:\n    spread: false":                            "line 5: topic wide was made with spread: true",
		"domains:\n  default:\n    groups:\n      s: {strict: true}":     "line 6: topic wide is spread",
		"domains:\n  default:\n    groups:\n      g: {key-pattern: b}":   "line 6: group g of topic t has another filter",
		"topics: {t: {groups: {g: {key-pattern: a*, strict: true}}}}":    "line 3: group g of topic t was made with strict: false",
		"domains: {shop: {mode: broadcast}}":                             "line 3: domain shop: invalid: groups are declared",
		"domains: {shop: {mode: priority}}":                              "line 3: topic lane://shop/orders would have 2 declared groups",
		"topics: {t: {groups: {h: {min-backoff: 2s, max-backoff: 1s}}}}": "line 3: topic t: invalid: --min-backoff is 2s",
		"topics: {t: {mode: priority, groups: {h: }}}":                   "line 3: topic t has a group, and priority mode allows no second",
		"topics: {'lane://shop/audit': {mode: broadcast}}":               "line 3: topic lane://shop/audit is in route tap",
		"routes: {tap: {from: 'lane://shop/orders', to: t}}":             "line 3: route tap exists, and its to cannot change",
		"routes: {r: {from: t, to: 'lane://default/t'}}":                 "line 3: route r would close a cycle: t -> t",
		"routes: {r: {from: t, to: 'lane://shop/typo'}}":                 "line 3: route r: there is no topic lane://shop/typo",
		"topics: {b: {mode: broadcast}}\nroutes: {r: {from: b, to: t}}":  "line 4: route r: topic b is in broadcast mode",
		"routes:\n  a: {from: 'lane://shop/audit', to: t}\n  b: {from: t, to: 'lane://shop/orders'}": "line 5: route b would close a cycle: " +
			"t -> lane://shop/orders -> lane://shop/audit -> t",
	} {
		t.Run(want, func(t *testing.T) {
			o := operator{t, o.addr, o.client}
			c := o.apply("{domains: {first: {ttl: 1h}}, topics: {first: }}\n---\n" + file)
			c.fails(t, "standard input: "+want, "nothing was changed")
			require.Empty(t, c.stdout.String())
			require.Equal(t, before, o.setUp())
		})
	}
}

func TestMistakesInAFileAreNamedWithTheirLines(t *testing.T) {
	const topic, group = "topics:\n  t:\n    ", "topics:\n  t:\n    groups:\n      g:\n        "
	// Each level merges the one before ten times.
	laughs := "topics:\n  t0: &t0 {ttl: 1h}\n"
	for i := 1; i < 10; i++ {
		laughs += fmt.Sprintf("  t%d: &t%d {<<: [%s]}\n", i, i, strings.Repeat(fmt.Sprintf("*t%d,", i-1), 10))
	}
	for _, c := range [][2]string{
		{"", "names no domain"},
		{"# nothing\ntopics:\n", "names no domain"},
		{"topic: {}", `line 1: unknown field "topic"; the file has domains, topics, routes`},
		{"- a", "line 1: the file must hold"},
		{"topics:\n  - name: t", "line 1: topics must hold"},
		{"topics:\n\tt:", "line 2 is indented with a tab"},
		{topic + "ttl:\u00a01h\n    mode: priority", "line 3 has a no-break space"},
		{topic + "ttl: 1h # Espa\xf1a\n    mode: priority", "line 3 is not UTF-8"},
		{"topics:\n  a/b:", `line 2: the topic "a/b"`},
		{"topics:\n  t:\n  lane://default/t:", "line 3: topic t is given twice; the first is on line 2"},
		{"domains: {a~b: }\n---\ndomains: {a: {tiers: {b: }}}", "line 3: domain a~b is given twice; the first is on line 1"},
		{"domains:\n  a~b:\n    tiers:", `line 3: unknown field "tiers"; a tier has`},
		{topic + "dedup_window: 1h", `line 3: unknown field "dedup_window"; a topic has partitions, spread, groups, mode`},
		{topic + "auto-create: true", `line 3: unknown field "auto-create"`},
		{topic + "ttl: 1h\n    ttl: 2h", `line 4: "ttl" is given twice; the first is on line 3`},
		{topic + "ttl:", "line 3: ttl has no value"},
		{topic + "ttl: [1h]", "line 3: ttl takes one value"},
		{topic + "ttl: 60", `line 3: ttl is "60": expected a duration`},
		{topic + "ttl: 400d", `line 3: ttl is "400d": invalid: the TTL must be from`},
		{topic + "ttl: 100500us", "whole number of milliseconds"},
		{topic + "retention: none", `line 3: retention is "none"`},
		{topic + "topic-quota-bytes: 1GB", "such as 10GiB"},
		{topic + "topic-quota-messages: 0", `above zero, or "none"`},
		{topic + "partitions: 257", "line 3: partitions is \"257\": expected a whole number from 1 to 256"},
		{topic + "spread: yes", "expected true or false"},
		{topic + "mode: fanout", "expected fan-out, priority, broadcast or inherit"},
		{topic + "groups: {'route:x': }", "line 3: invalid: group route:x"},
		{group + "limit-idle: 1h", `line 5: unknown field "limit-idle"`},
		{group + "start: 2h", "line 5: start is \"2h\": invalid: group g is declared"},
		{group + "filter: nope", "line 5: filter is \"nope\": invalid: the filter"},
		{group + "filter: !has (metadata.a)", "line 5: filter: YAML takes a leading ! for a tag"},
		{group + "filter: ! has(metadata.a)", "line 5: filter: YAML takes a leading ! for a tag"},
		{group + "mqtt-filter: #", "line 5: mqtt-filter has no value"},
		{group + "mqtt-filter: a/#/b", `line 5: mqtt-filter is "a/#/b"`},
		{group + "key-pattern: *x", "line 5: this is not valid YAML"},
		{"routes:\n  r: {from: a}", `line 2: route r needs "from" and "to"`},
		{"routes:\n  r:\n    from: a.*", `line 3: from is "a.*"`},
		{"topics:\n  t: &a {<<: *a}", "includes itself"},
		{laughs, "more than the limit of 100000 entries"},
		{strings.Repeat("#", maxFileBytes+1), "larger than the limit of 4MiB"},
	} {
		t.Run(c[1], func(t *testing.T) { execute(t, c[0], "apply", "-f", "-", "--addr", "nowhere").fails(t, c[1]) })
	}
}

func TestAFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	data, err := os.ReadFile(shopFile)
	require.NoError(t, err)
	plain := string(data)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	o := newOperator(t)
	for name, file := range map[string]string{
		"BOM":       "\ufeff" + plain,
		"CRLF":      strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":    utf16,
		"documents": "---\n" + strings.ReplaceAll(plain, "\n\n", "\n---\n") + "---\n",
		"block":     strings.Replace(plain, `key-pattern: "seller-*"`, "key-pattern: |\n      seller-*", 1),
	} {
		require.Equal(t, shopChanges, squeezed(o.apply(file, "--dry-run").succeeds(t)), name)
	}
	require.Contains(t, squeezed(o.apply("topics: {007: , no: , null: }", "--dry-run").succeeds(t)),
		"topic 007 partitions - 1\ncreate topic no partitions - 1\ncreate topic null partitions - 1\n")
}

func TestAnInterruptEndsTheWaitForAFile(t *testing.T) {
	stdin, typing := io.Pipe()
	defer typing.Close()
	c := start(t, stdin, nil, "apply", "-f", "-", "--addr", "nowhere")
	c.interrupt()
	c.fails(t, "interrupted")
}
