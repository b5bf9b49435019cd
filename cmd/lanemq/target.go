package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

// target is the group that a command is about.
type target struct {
	*lanemq.Group
	admin       *lanemq.Admin
	topic, name string
	// reach is what a suggested command needs to reach the same broker.
	reach []string
}

func newTarget(cmd *cobra.Command, admin *lanemq.Admin, topic, name string) target {
	t := target{Group: admin.Group(topic, name), admin: admin, topic: topic, name: name}
	for _, name := range append([]string{"config"}, reachFlagNames...) {
		if flag := cmd.Flag(name); flag.Changed {
			t.reach = append(t.reach, "--"+name, flag.Value.String())
		}
	}
	if cmd.Flag("tls").Value.String() == "true" {
		t.reach = append(t.reach, "--tls")
	}
	return t
}

// fieldNames rewords the client's refusal of a setting in the user's terms.
var fieldNames = strings.NewReplacer(
	"MinBackoff", "--min-backoff", "MaxBackoff", "--max-backoff", "MaxAttempts", "--max-attempts", "the Limit", "--limit",
	"NoLimit", `"none"`, "each part of the Filter", "each of --key-pattern, --mqtt-filter and --filter",
)

func inFlagTerms(err error) error {
	if errors.Is(err, lanemq.ErrInvalid) {
		return errors.New(fieldNames.Replace(err.Error()))
	}
	return err
}

// onGroup gives cmd a topic, --group and the broker's flags, and has it run use.
func onGroup(cmd *cobra.Command, use func(ctx context.Context, t target) error) *cobra.Command {
	var broker clientFlags
	var name string
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&name, "group", "", "the `GROUP` (required)")
	broker.register(cmd.Flags())
	cmd.Args = oneTopic
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if name == "" {
			return errors.New("--group is required; lanemq group list shows a topic's groups")
		}
		client, err := broker.newClient()
		if err != nil {
			return err
		}
		defer client.Close()
		// Not withAdmin: after an interrupt too, the error says what had been done.
		return inFlagTerms(broker.explain(use(cmd.Context(), newTarget(cmd, client.Admin(), args[0], name))))
	}
	return cmd
}

// changeGroup is onGroup for a command that acts on a running group. Only the
// broker's flags may come from the environment.
func changeGroup(cmd *cobra.Command, use func(ctx context.Context, t target) error) *cobra.Command {
	onGroup(cmd, use)
	typedOnly(cmd.Flags(), clientFlagNames...)
	return cmd
}

func (t target) status(ctx context.Context) (lanemq.GroupStatus, error) {
	topic, err := t.admin.Topic(ctx, t.topic)
	status, ok := topic.Groups[t.name]
	if err == nil && !ok {
		err = errNoGroup(t.name)
	}
	return status, err
}

func errNoGroup(name string) error {
	return fmt.Errorf("%w: the topic has no group %q", lanemq.ErrNotFound, name)
}

// suggest spells a command on the group, for the user to paste into a shell.
func (t target) suggest(command string, flags ...string) string {
	words := append([]string{"--group", t.name}, flags...)
	words = append(words, t.reach...)
	if strings.HasPrefix(t.topic, "-") {
		words = append(words, "--", t.topic)
	} else {
		words = append([]string{t.topic}, words...)
	}
	return "lanemq " + command + " " + shellWords(words...)
}

func shellWords(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = shellWord(word)
	}
	return strings.Join(quoted, " ")
}

var plainWord = regexp.MustCompile(`^[\w.,:/-]+$`)

// shellWord quotes text so that it is inert on a terminal, and in bash or zsh
// is one word with the same bytes.
func shellWord(text string) string {
	switch {
	case plainWord.MatchString(text):
		return text
	case inert(text) == text && !strings.Contains(text, "'"):
		return "'" + text + "'"
	}
	word := []byte("$'")
	for _, b := range []byte(text) {
		if b < ' ' || b >= unicode.MaxASCII || strings.IndexByte(`'\!`, b) >= 0 {
			word = fmt.Appendf(word, `\x%02x`, b)
		} else {
			word = append(word, b)
		}
	}
	return string(word) + "'"
}

// report says how many messages a command has acted on, also if it then failed.
func report(cmd *cobra.Command, n int, done string, err error) error {
	switch {
	case err == nil:
		fmt.Fprintln(cmd.ErrOrStderr(), messages(int64(n)), done)
	case n > 0:
		return fmt.Errorf("%w; at least %s %s", err, messages(int64(n)), done)
	}
	return err
}
