package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

// oneTopic checks the arguments of a command that takes a topic.
func oneTopic(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("expected one topic and got %d arguments; usage: %s", len(args), cmd.UseLine())
	}
	return (&lanemq.Message{Topic: args[0]}).Validate()
}

// clientFlags are those of every command that talks to a broker.
type clientFlags struct {
	addrs       string
	timeout     time.Duration
	credentials credentialFlags
}

func (f *clientFlags) register(flags *pflag.FlagSet) {
	f.addrs = lanemq.DefaultAddr
	flags.Var(addrFlag{f}, "addr", "the broker's `HOST:PORT`, or several with commas between them")
	flags.Var(newPeriod(&f.timeout, 30*time.Second), "timeout", "how long to wait for a broker that does not answer")
	f.credentials.register(flags)
}

// addrFlag is --addr, by which [clientFlagsOf] finds the rest.
type addrFlag struct{ of *clientFlags }

func (a addrFlag) Type() string { return "string" }

func (a addrFlag) String() string { return a.of.addrs }

func (a addrFlag) Set(text string) error {
	a.of.addrs = text
	return nil
}

// clientFlagsOf is nil for a command that has none.
func clientFlagsOf(cmd *cobra.Command) *clientFlags {
	if flag := cmd.Flag("addr"); flag != nil {
		addr, _ := flag.Value.(addrFlag)
		return addr.of
	}
	return nil
}

func (f *clientFlags) newClient() (*lanemq.Client, error) {
	return f.credentials.newClient(lanemq.Config{Addrs: splitAddrs(f.addrs), Timeout: f.timeout})
}

// withAdmin runs a command that needs only the broker's Admin.
func (f *clientFlags) withAdmin(ctx context.Context, use func(*lanemq.Admin) error) error {
	client, err := f.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	if err = use(client.Admin()); err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return f.explain(err)
}

func splitAddrs(list string) []string {
	addrs := strings.Split(list, ",")
	for i := range addrs {
		addrs[i] = strings.TrimSpace(addrs[i])
	}
	return addrs
}

// explain says where the command looked, if err is that no broker answered, and what to do about a refusal.
func (f *clientFlags) explain(err error) error {
	if errors.Is(err, lanemq.ErrUnavailable) || errors.Is(err, lanemq.ErrUnknownOutcome) {
		err = fmt.Errorf("no answer from the broker at %s within %v: %w", f.addrs, f.timeout, err)
	}
	return f.advise(err)
}

func (f *clientFlags) advise(err error) error {
	if advice := f.advice(err); advice != "" {
		return fmt.Errorf("%w; %s", err, advice)
	}
	return err
}

// advice says what to do about err, or is empty.
func (f *clientFlags) advice(err error) string {
	says := func(text string) bool {
		return errors.Is(err, lanemq.ErrUnavailable) && strings.Contains(err.Error(), text)
	}
	switch {
	case says("connection refused"):
		return "start a broker with lanemq serve, or name yours with --addr or LANEMQ_ADDR"
	case says("no such host"):
		return "check the name in --addr or LANEMQ_ADDR"
	case says("certificate has expired or is not yet valid"):
		return "renew the broker's certificate, or correct this machine's clock"
	case says("certificate is valid for"), says("cannot validate certificate for"), says("not valid for any names"):
		return "give --addr a name that is in the broker's certificate"
	case lanemq.RetryDelay(err) > 0:
		return "send more slowly or try again in a moment; an administrator can raise a domain's or a user's rate limit"
	case errors.Is(err, lanemq.ErrFull):
		return "lanemq topic show has the limits and backlogs; let consumers catch up, or raise the limit"
	}
	return f.credentials.advice(err)
}
