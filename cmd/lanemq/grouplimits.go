package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

func limitFields(l *lanemq.GroupLimits) *pflag.FlagSet {
	fields := newFields()
	fields.Var(groupLimit[span]{(*span)(&l.Idle), (*span)(&l.Idle)}, "limit-idle", `delete the group, with its backlog, after this long without a consumer, or "none"`)
	fields.Var(groupLimit[count]{(*count)(&l.Messages), (*count)(&l.Messages)}, "limit-messages", "the same past this many unconfirmed messages in a partition")
	fields.Var(groupLimit[size]{(*size)(&l.Bytes), (*size)(&l.Bytes)}, "limit-bytes", "the same past this size of them")
	return fields
}

// groupLimit is a number whose zero is no limit.
type groupLimit[T ~int64] struct {
	pflag.Value
	number *T
}

func (l groupLimit[T]) String() string {
	if *l.number == 0 {
		return ""
	}
	return l.Value.String()
}

func (l groupLimit[T]) Set(text string) error {
	if text == none {
		*l.number = 0
	} else if err := l.Value.Set(text); err != nil {
		return fmt.Errorf(`%w, or "none"`, err)
	}
	return nil
}

// limitFlags change those of a group's limits that are given.
type limitFlags struct{ fields *pflag.FlagSet }

func registerLimits(flags *pflag.FlagSet) limitFlags {
	fields := limitFields(new(lanemq.GroupLimits))
	flags.AddFlagSet(fields)
	return limitFlags{fields}
}

func (f limitFlags) given() bool { return len(given(f.fields, none)) > 0 }

// onto returns all of the group's new limits, or nil if no flag was given.
func (f limitFlags) onto(ctx context.Context, t target, g lanemq.GroupStatus) (*lanemq.GroupLimits, error) {
	if !f.given() {
		return nil, nil
	}
	// The broker would pass over them in silence.
	topic, err := t.admin.TopicInfo(ctx, t.topic)
	if errors.Is(err, lanemq.ErrNotFound) {
		var domain lanemq.DomainInfo
		domain, err = t.admin.Domain(ctx, domainOf(t.topic))
		topic.Effective = domain.Effective
	}
	if err != nil {
		return nil, err
	}
	if !isConsumers(t.name) || declaredIndex(topic.Effective, t.name) >= 0 {
		return nil, fmt.Errorf("group %s is declared, or is a route's, so it has no limits", t.name)
	}
	limits := limitsOf(g)
	return &limits, assign(limitFields(&limits), given(f.fields, none))
}

func limitsOf(g lanemq.GroupStatus) lanemq.GroupLimits {
	return *cmp.Or(g.Limits, new(lanemq.GroupLimits))
}

func showLimits(g lanemq.GroupStatus) string {
	var parts []string
	l := limitsOf(g)
	if l.Idle > 0 {
		parts = append(parts, (*span)(&l.Idle).String()+" idle")
	}
	if l.Messages > 0 {
		parts = append(parts, messages(l.Messages))
	}
	if l.Bytes > 0 {
		parts = append(parts, (*size)(&l.Bytes).String()+" of backlog")
	}
	return cmp.Or(strings.Join(parts, ", "), none)
}
