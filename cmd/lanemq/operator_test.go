package main

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

// operator runs commands on topic t and group g of a broker of its own.
type operator struct {
	t      *testing.T
	addr   string
	client *lanemq.Client
}

func newOperator(t *testing.T) operator {
	b := brokertest.Start(t, broker.Config{})
	return operator{t, b.Addr(), b.Client()}
}

// run splits line at spaces, and adds more as they are.
func (o operator) run(line string, more ...string) *command {
	return execute(o.t, "", append(append(strings.Fields(line), more...), "--addr", o.addr)...)
}

// prints returns standard output, with each run of spaces as one.
func (o operator) prints(line string, more ...string) string {
	o.t.Helper()
	return squeezed(o.run(line, more...).succeeds(o.t))
}

func (o operator) says(want, line string, more ...string) {
	o.t.Helper()
	c := o.run(line, more...)
	require.Empty(o.t, c.succeeds(o.t))
	require.Equal(o.t, want+"\n", c.stderr.String())
}

// pasted is what a shell makes of the rest of the line that has label.
func (o operator) pasted(text, label string) []string {
	o.t.Helper()
	_, rest, found := strings.Cut(text, label)
	require.True(o.t, found, text)
	rest, _, _ = strings.Cut(rest, "\n")
	words, err := exec.CommandContext(o.t.Context(), "bash", "-c", `printf '%s\0' `+rest).Output()
	require.NoError(o.t, err)
	return strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00")
}

// follow runs the command that is suggested after label.
func (o operator) follow(text, label string) *command {
	o.t.Helper()
	words := o.pasted(text, label)
	require.Equal(o.t, "lanemq", words[0])
	require.Contains(o.t, words, o.addr)
	return execute(o.t, "", words[1:]...)
}

func (o operator) publish(messages ...lanemq.Message) {
	o.t.Helper()
	producer, err := o.client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(o.t, err)
	_, err = producer.Publish(o.t.Context(), messages...)
	require.NoError(o.t, err)
}

func keyed(key, subKey, payload string) lanemq.Message {
	return lanemq.Message{Topic: "t", Key: key, SubKey: subKey, Payload: []byte(payload)}
}

func (o operator) group() lanemq.GroupStatus { return topicStatus(o.t, o.client, "t").Groups["g"] }

// failUntil fails every message with reason, until the group is as wanted.
func (o operator) failUntil(reason string, wanted func(lanemq.GroupStatus) bool) {
	o.t.Helper()
	consumer, err := o.client.Consume(o.t.Context(), lanemq.ConsumerConfig{Topic: "t", Group: "g"},
		func(context.Context, *lanemq.Delivery) error { return errors.New(reason) })
	require.NoError(o.t, err)
	eventually(o.t, func() bool { return wanted(o.group()) })
	require.NoError(o.t, consumer.Close())
}

// kill makes messages dead.
func (o operator) kill(reason string, messages ...lanemq.Message) {
	o.t.Helper()
	o.prints("group create t --group g --max-attempts 1 --on-limit dead")
	o.publish(messages...)
	o.failUntil(reason, func(g lanemq.GroupStatus) bool { return g.Dead == uint64(len(messages)) })
}

// awkward is text that a terminal or a shell would act on.
const awkward = "a\x1b[2J\u009b\u202e\x7f\t\n'$HOME\\!é"

func requireInert(t *testing.T, text string) {
	t.Helper()
	require.NotRegexp(t, "[\x1b\u009b\u202e\x7f\t]", text)
}

func TestOperatorsMistakesChangeNothing(t *testing.T) {
	o := newOperator(t)
	o.kill("no", keyed("A", "", "1"))
	before := o.group()
	for line, want := range map[string]string{
		"lanes":                                            "expected one topic",
		"lanes other":                                      "not found",
		"lanes t --group h":                                `no group "h"`,
		"lanes t --limit 1001":                             "--limit is 1001",
		"group list other":                                 "not found",
		"group delete t":                                   "--group is required",
		"group delete t --group h":                         `no group "h"`,
		"group create t --group a/b":                       `"a/b"`,
		"group create t --group h --filter nope":           "undeclared reference to 'nope'",
		"group create t --group h --start yesterday":       "expected earliest, latest",
		"group create t --group g --strict":                "leave out --strict",
		"group create t --group g --key-pattern a*":        "has no filter",
		"group set t --group g":                            "nothing to set",
		"group set t --group g --on-limit drop":            "expected hold or dead",
		"group set t --group g --max-attempts 0":           `or "none"`,
		"group set t --group g --max-backoff 2d":           "--max-backoff 48h",
		"group seek t --group g":                           "--to is required",
		"group seek t --group g --to 2999-01-01T00:00:00Z": "in the future",
		"group skip t --group g --key A":                   "no held or failing message matches; see lanemq lanes t --group g",
		"dead list t --group h":                            `no group "h"`,
		"dead drop t --group g":                            "say which messages",
		"dead drop t --group g --key= --at 0:0":            "it is empty",
		"dead drop t --group g --key A --sub-key=":         "it is empty",
		"dead drop t --group g --sub-key s":                "needs --key",
		"dead drop t --group g --all --key A":              "--all cannot be used",
		"dead drop t --group g --at 0":                     "expected PARTITION:OFFSET",
		"dead drop t --group g --at 7:0":                   "no such partition",
		"dead drop t --group g --key B":                    "no dead message matches",
	} {
		t.Run(line, func(t *testing.T) {
			c := operator{t, o.addr, o.client}.run(line)
			c.fails(t, want)
			require.Empty(t, c.stdout.String())
		})
	}
	require.Equal(t, map[string]lanemq.GroupStatus{"g": before}, topicStatus(t, o.client, "t").Groups)
}

func TestAVariableNeverChoosesWhatIsChanged(t *testing.T) {
	o := newOperator(t)
	o.kill("no", keyed("A", "", "1"), keyed("B", "", "2"))
	before := o.group()
	for _, c := range []struct{ variable, value, line, want string }{
		{"LANEMQ_ALL", "true", "dead drop t --group g", "say which messages"},
		{"LANEMQ_KEY", "A", "dead drop t --group g", "LANEMQ_KEY"},
		{"LANEMQ_KEY", "A", "dead list t --group g", "LANEMQ_KEY"},
		{"LANEMQ_KEY", "A", "group pause t --group g", "LANEMQ_KEY"},
		{"LANEMQ_SUB_KEY", "s", "dead drop t --group g --key A", "LANEMQ_SUB_KEY"},
		{"LANEMQ_GROUP", "g", "group delete t", "LANEMQ_GROUP"},
		{"LANEMQ_TO", "earliest", "group seek t --group g", "LANEMQ_TO"},
		{"LANEMQ_ON_LIMIT", "hold", "group set t --group g --max-attempts 5", "LANEMQ_ON_LIMIT"},
	} {
		t.Run(c.variable+" "+c.line, func(t *testing.T) {
			t.Setenv(c.variable, c.value)
			operator{t, o.addr, o.client}.run(c.line).fails(t, c.want, "command line")
			require.Equal(t, before, o.group())
		})
	}
	t.Setenv("LANEMQ_ALL", "true")
	t.Setenv("LANEMQ_KEY", "B")
	t.Setenv("LANEMQ_GROUP", "h")
	t.Setenv("LANEMQ_TIMEOUT", "1m")
	o.says("1 message dropped", "dead drop t --group g --key A")
	require.EqualValues(t, 1, o.group().Dead)
}
