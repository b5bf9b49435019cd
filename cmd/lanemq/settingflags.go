package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

const (
	inherit = "inherit"
	none    = "none"
)

// settingFields is the one list of the settings: for flags, files, tables and
// comparisons. Each field reads and writes s, and as text is empty if inherited.
func settingFields(s *lanemq.Settings, ofTopic bool) *pflag.FlagSet {
	fields := newFields()
	add := func(name string, value pflag.Value, help string) { fields.Var(value, name, help) }
	add("mode", choice[lanemq.Mode]{&s.Mode, []lanemq.Mode{lanemq.FanOut, lanemq.Priority, lanemq.Broadcast}}, "who may read a topic")
	add("consistency", choice[lanemq.Consistency]{&s.Consistency, []lanemq.Consistency{lanemq.Strong, lanemq.Eventual}},
		"eventual acks sooner, and a crash of the store may lose the latest messages")
	add("ttl", orNone(&s.TTL, (*span)(&s.TTL)), `how long a message may wait for a group before it expires, from 100ms to 366d, or "none"`)
	add("retention", orInherit(&s.Retention, (*span)(&s.Retention)), "how long confirmed messages are kept")
	add("retention-bytes", orInherit(&s.RetentionBytes, (*size)(&s.RetentionBytes)), "a partition's size past which confirmed messages go sooner")
	add("dedup-window", orInherit(&s.DedupWindow, (*span)(&s.DedupWindow)), "how long a dedup ID is remembered, from 1s to 30d")
	quota := func(name string, q *lanemq.Quota, whose string) {
		add(name+"-messages", orNone(&q.Messages, (*count)(&q.Messages)), "the unconfirmed messages of "+whose+` at which publishes are refused, or "none"`)
		add(name+"-bytes", orNone(&q.Bytes, (*size)(&q.Bytes)), "the same for their size")
	}
	quota("topic-quota", &s.TopicQuota, "a topic")
	if !ofTopic {
		quota("domain-quota", &s.DomainQuota, "all its topics")
		add("domain-rate-messages", orNone(&s.DomainRate.Messages, (*count)(&s.DomainRate.Messages)),
			`the messages a second that each node takes for all its topics, or "none"`)
		add("domain-rate-bytes", orNone(&s.DomainRate.Bytes, (*size)(&s.DomainRate.Bytes)), "the same for their size")
		add("max-topics", orInherit(&s.MaxTopics, (*count)(&s.MaxTopics)), "the most topics")
		add("max-groups", orInherit(&s.MaxGroups, (*count)(&s.MaxGroups)), "the most groups in a topic")
		add("max-undecided", orInherit(&s.MaxUndecided, (*count)(&s.MaxUndecided)), "the most undecided half messages in a partition")
		add("auto-create", toggle{&s.AutoCreate}, "whether topics are made on first use")
	}
	add("transient", toggle{&s.Transient}, "whether messages count as confirmed while a topic has no group")
	return fields
}

func newFields() *pflag.FlagSet {
	fields := pflag.NewFlagSet("", pflag.ContinueOnError)
	fields.SortFlags = false
	return fields
}

// inheritable is a number that may be left to the level above and, if it is a
// limit, lifted.
type inheritable[T ~int64] struct {
	pflag.Value
	number   *T
	liftable bool
}

func orInherit[T ~int64](number *T, value pflag.Value) pflag.Value {
	return inheritable[T]{value, number, false}
}

func orNone[T ~int64](number *T, value pflag.Value) pflag.Value {
	return inheritable[T]{value, number, true}
}

func (v inheritable[T]) String() string {
	switch *v.number {
	case 0:
		return ""
	case lanemq.NoLimit:
		return none
	}
	return v.Value.String()
}

func (v inheritable[T]) Set(text string) error {
	switch {
	case text == inherit:
		*v.number = 0
	case text == none && v.liftable:
		*v.number = lanemq.NoLimit
	default:
		if err := v.Value.Set(text); err != nil && v.liftable {
			return fmt.Errorf(`%w, or "none" or "inherit"`, err)
		} else if err != nil {
			return fmt.Errorf(`%w, or "inherit"`, err)
		}
	}
	return nil
}

// choice is one of a few words, or inherited.
type choice[T ~string] struct {
	word  *T
	words []T
}

func (c choice[T]) String() string { return string(*c.word) }

func (c choice[T]) Type() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(c.words), "[]"), " ", "|")
}

func (c choice[T]) Set(text string) error {
	if text == inherit {
		text = ""
	} else if !slices.Contains(c.words, T(text)) {
		return fmt.Errorf("expected %s or inherit", strings.ReplaceAll(c.Type(), "|", ", "))
	}
	*c.word = T(text)
	return nil
}

// toggle is true, false or inherited.
type toggle struct{ on **bool }

func (t toggle) Type() string { return "true|false" }

func (t toggle) String() string {
	if *t.on == nil {
		return ""
	}
	return strconv.FormatBool(**t.on)
}

func (t toggle) Set(text string) error {
	if text == inherit {
		*t.on = nil
		return nil
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return errors.New("expected true, false or inherit")
	}
	*t.on = &on
	return nil
}

// span is a period that the broker keeps. It keeps milliseconds, so anything
// finer would differ from what was asked for at every comparison.
type span time.Duration

func (s *span) Type() string { return "duration" }

func (s *span) String() string {
	const day = 24 * time.Hour
	d := time.Duration(*s)
	switch text := d.String(); {
	case d == 0:
		return ""
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		return strings.TrimSuffix(text, "0m0s")
	case d%time.Minute == 0:
		return strings.TrimSuffix(text, "0s")
	default:
		return text
	}
}

func (s *span) Set(text string) error {
	var p period
	if err := p.Set(text); err != nil {
		return err
	}
	if time.Duration(p)%time.Millisecond != 0 {
		return errors.New("expected a whole number of milliseconds")
	}
	*s = span(p)
	return nil
}

// count is an amount of 64 bits.
type count int64

func (c *count) Type() string   { return "int" }
func (c *count) String() string { return strconv.FormatInt(int64(*c), 10) }

func (c *count) Set(text string) error {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n <= 0 {
		return errors.New("expected a whole number above zero")
	}
	*c = count(n)
	return nil
}
