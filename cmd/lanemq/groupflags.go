package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

const positionHelp = "earliest, latest, an RFC 3339 time, or a duration ago such as 2h"

// groupFields are those of a declared group. Each reads and writes cfg.
func groupFields(cfg *lanemq.GroupConfig) *pflag.FlagSet {
	fields := newFields()
	registerGroup(fields, cfg)
	registerPolicy(fields, &cfg.FailurePolicy)
	return fields
}

// registerGroup has the flags that are settled when a group is made.
func registerGroup(flags *pflag.FlagSet, cfg *lanemq.GroupConfig) {
	flags.Var(&position{to: &cfg.Start, text: startText(cfg.Start)}, "start", "where a new group begins: "+positionHelp)
	flags.BoolVar(&cfg.SkipRetained, "skip-retained", cfg.SkipRetained, "leave out the retained messages, which come first when starting at the latest")
	registerFilter(flags, &cfg.Filter)
	flags.BoolVar(&cfg.Strict, "strict", cfg.Strict, "ignore sub-keys, so that each key is one lane")
}

// startText is for a declared group, which cannot start at a time.
func startText(p lanemq.Position) string {
	if p == lanemq.Latest() {
		return "latest"
	}
	return "earliest"
}

func registerFilter(flags *pflag.FlagSet, f *lanemq.Filter) {
	flags.StringVar(&f.KeyPattern, "key-pattern", f.KeyPattern, "only keys that match this `PATTERN`, in which * is any text")
	flags.StringVar(&f.MQTT, "mqtt-filter", f.MQTT, "only keys that match this MQTT topic `FILTER`, with + and #")
	flags.StringVar(&f.Expression, "filter", f.Expression, "only messages for which this CEL `EXPRESSION` on id, key, sub_key and metadata is true")
}

func registerPolicy(flags *pflag.FlagSet, p *lanemq.FailurePolicy) {
	flags.Var((*span)(&p.MinBackoff), "min-backoff", "the wait after a first failure, which then doubles (a new group has 100ms)")
	flags.Var((*span)(&p.MaxBackoff), "max-backoff", "the longest wait between attempts (a new group has 30s)")
	flags.Var(attemptLimit{(*amount)(&p.MaxAttempts)}, "max-attempts", `the limit on a message's attempts, or "none" (a new group has none)`)
	flags.Var((*onLimit)(&p.OnLimit), "on-limit", "at the limit, hold the lane or mark the message dead (a new group holds)")
}

// filterFlags spells a filter as the flags that state it.
func filterFlags(f lanemq.Filter) string {
	var words []string
	if f.KeyPattern != "" {
		words = append(words, "--key-pattern", f.KeyPattern)
	}
	if f.MQTT != "" {
		words = append(words, "--mqtt-filter", f.MQTT)
	}
	if f.Expression != "" {
		words = append(words, "--filter", f.Expression)
	}
	return shellWords(words...)
}

// explainMismatch says which flags to change, if err is that the group was made with others.
func explainMismatch(ctx context.Context, t target, asked lanemq.GroupConfig, err error) error {
	if !errors.Is(err, lanemq.ErrExists) {
		return err
	}
	switch has, statusErr := t.status(ctx); {
	case statusErr != nil:
	case has.Filter != asked.Filter && has.Filter == lanemq.Filter{}:
		return fmt.Errorf("group %s has no filter, and cannot get one; use another group, or leave out --key-pattern, --mqtt-filter and --filter", t.name)
	case has.Filter != asked.Filter:
		return fmt.Errorf("group %s has a filter, which cannot change; use another group, or state exactly this one: %s", t.name, filterFlags(has.Filter))
	case asked.Strict && !has.Strict:
		return fmt.Errorf("group %s is not strict, and cannot become so; use another group, or leave out --strict", t.name)
	}
	return err
}

func showPolicy(p lanemq.FailurePolicy) string {
	limit := "a permanent error"
	if p.MaxAttempts > 0 {
		limit = counted(int64(p.MaxAttempts), "attempt")
	}
	return fmt.Sprintf("backoff %v to %v, %s after %s", p.MinBackoff, p.MaxBackoff, p.OnLimit, limit)
}

// position is a place in a topic.
type position struct {
	to   *lanemq.Position
	text string
}

func (p *position) Type() string   { return "position" }
func (p *position) String() string { return p.text }

func (p *position) Set(text string) error {
	var ago period
	switch at, err := time.Parse(time.RFC3339, text); {
	case text == "earliest":
		*p.to = lanemq.Earliest()
	case text == "latest":
		*p.to = lanemq.Latest()
	case err == nil && at.After(time.Now()):
		// The broker would take it for latest, and a slip in the zone would give up a backlog.
		return errors.New(`that time is in the future; to pass over every message, write "latest"`)
	case err == nil:
		*p.to = lanemq.At(at)
	case ago.Set(strings.TrimSuffix(text, " ago")) == nil:
		*p.to = lanemq.At(time.Now().Add(-time.Duration(ago)))
	default:
		return errors.New("expected earliest, latest, a time such as 2026-01-31T09:00:00Z, or a duration ago such as 90m or 2d")
	}
	p.text = text
	return nil
}

// attemptLimit is an amount that can also be lifted.
type attemptLimit struct{ *amount }

func (l attemptLimit) String() string {
	switch *l.amount {
	case 0:
		return ""
	case lanemq.NoLimit:
		return none
	}
	return l.amount.String()
}

func (l attemptLimit) Set(text string) error {
	if text == none {
		*l.amount = lanemq.NoLimit
	} else if l.amount.Set(text) != nil {
		return errors.New(`expected a whole number above zero, or "none"`)
	}
	return nil
}

type onLimit lanemq.OnLimit

func (o *onLimit) Type() string   { return "hold|dead" }
func (o *onLimit) String() string { return string(*o) }

func (o *onLimit) Set(text string) error {
	if text != string(lanemq.Hold) && text != string(lanemq.Dead) {
		return errors.New("expected hold or dead")
	}
	*o = onLimit(text)
	return nil
}
