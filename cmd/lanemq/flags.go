package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

// applyEnvironment fills each flag that was not given from LANEMQ_<FLAG>.
func applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "LANEMQ_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(variable); value != "" && !flag.Changed && err == nil {
			if err = setFromVariable(flags, flag, value); err != nil {
				err = fmt.Errorf("%s: %w", variable, err)
			}
		}
	})
	return err
}

// Annotations on a flag that must not come from its variable or the config file,
// which may have been set for another command.
const (
	variableIgnored = "variable-ignored"
	variableRefused = "variable-refused"
)

// ignoreVariable is for a flag whose absence can only make a command do less.
func ignoreVariable(flag *pflag.Flag) { annotate(flag, variableIgnored) }

// refuseVariable is for the others. To ignore LANEMQ_KEY would pause a whole
// group for someone who meant one key, so it is an error unless the flag is given.
func refuseVariable(flag *pflag.Flag) { annotate(flag, variableRefused) }

// typedOnly refuses the variables of all flags but some.
func typedOnly(flags *pflag.FlagSet, except ...string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(except, flag.Name) {
			refuseVariable(flag)
		}
	})
}

func annotate(flag *pflag.Flag, name string) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[name] = nil
}

func annotated(flag *pflag.Flag, name string) bool {
	_, ok := flag.Annotations[name]
	return ok
}

// variableSetter is a flag's value that reads its variable in a way of its own.
type variableSetter interface{ setAll(string) error }

func setFromVariable(flags *pflag.FlagSet, flag *pflag.Flag, value string) error {
	if annotated(flag, variableIgnored) {
		return nil
	}
	if annotated(flag, variableRefused) {
		return fmt.Errorf("this command takes --%s only from the command line; give the flag, or unset the variable", flag.Name)
	}
	if list, ok := flag.Value.(variableSetter); ok {
		flag.Changed = true
		return list.setAll(value)
	}
	return flags.Set(flag.Name, value)
}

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

func (a addrFlag) Type() string   { return "string" }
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

// The flag types below refuse zero, which a config struct would silently take
// for its default.

// period is a duration above zero.
type period time.Duration

func newPeriod(p *time.Duration, initial time.Duration) *period {
	*p = initial
	return (*period)(p)
}

func (p *period) Type() string { return "duration" }

func (p *period) String() string {
	if *p == 0 {
		return "" // keeps a default out of the help
	}
	return time.Duration(*p).String()
}

func (p *period) Set(text string) error {
	d, err := time.ParseDuration(text)
	if digits, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		if days, err = strconv.ParseUint(digits, 10, 64); days <= math.MaxInt64/uint64(24*time.Hour) {
			d = time.Duration(days) * 24 * time.Hour
		}
	}
	if err != nil || d <= 0 {
		return errors.New("expected a duration above zero, such as 500ms, 10s, 72h or 30d")
	}
	*p = period(d)
	return nil
}

// amount is a whole number above zero.
type amount int

func newAmount(p *int, initial int) *amount {
	*p = initial
	return (*amount)(p)
}

func (a *amount) Type() string   { return "int" }
func (a *amount) String() string { return strconv.Itoa(int(*a)) }

func (a *amount) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n <= 0 {
		return errors.New("expected a whole number above zero")
	}
	*a = amount(n)
	return nil
}

// size is a number of bytes above zero.
type size int64

// sizeUnits rise by a factor of 1,024.
var sizeUnits = []string{"", "KiB", "MiB", "GiB", "TiB"}

func newSize(p *int64, initial int64) *size {
	*p = initial
	return (*size)(p)
}

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	n, unit := int64(*s), 0
	for ; n != 0 && n%1024 == 0 && unit < len(sizeUnits)-1; unit++ {
		n /= 1024
	}
	return strconv.FormatInt(n, 10) + sizeUnits[unit]
}

func (s *size) Set(text string) error {
	for i, unit := range sizeUnits {
		digits, ok := strings.CutSuffix(strings.ToLower(text), strings.ToLower(unit))
		n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 64)
		if ok && err == nil && n > 0 && n <= math.MaxInt64>>(10*i) {
			*s = size(n << (10 * i))
			return nil
		}
	}
	return errors.New("expected a whole number above zero of bytes, KiB, MiB, GiB or TiB, such as 10GiB")
}
