package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

// rateFlags change a user's rate. One that is not given is 0.
type rateFlags lanemq.Rate

func (f *rateFlags) register(flags *pflag.FlagSet) {
	flags.Var(limitOrNone{(*count)(&f.Messages), &f.Messages}, "rate-messages", `the messages a second that each node takes from the user, or "none"`)
	flags.Var(limitOrNone{(*size)(&f.Bytes), &f.Bytes}, "rate-bytes", "the same for their size")
}

func (f *rateFlags) apply(rate *lanemq.Rate) {
	rate.Messages, rate.Bytes = cmp.Or(f.Messages, rate.Messages), cmp.Or(f.Bytes, rate.Bytes)
}

// limitOrNone is a number that may be lifted. A user has no level above to inherit from.
type limitOrNone struct {
	pflag.Value
	number *int64
}

func (l limitOrNone) Set(text string) error {
	if text == none {
		*l.number = lanemq.NoLimit
	} else if err := l.Value.Set(text); err != nil {
		return fmt.Errorf(`%w, or "none"`, err)
	}
	return nil
}

func showRate(rate lanemq.Rate) string {
	var limits []string
	if rate.Messages > 0 {
		limits = append(limits, fmt.Sprintf("%d messages/s", rate.Messages))
	}
	if rate.Bytes%1024 == 0 && rate.Bytes > 0 {
		limits = append(limits, (*size)(&rate.Bytes).String()+"/s")
	} else if rate.Bytes > 0 {
		limits = append(limits, fmt.Sprintf("%d bytes/s", rate.Bytes))
	}
	return cmp.Or(strings.Join(limits, ", "), "unlimited")
}
