package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/diagnosis"
)

// doctorTimeout is shorter than other commands', since silence is a finding too.
const doctorTimeout = 10 * time.Second

type doctorFlags struct {
	node           broker.Config
	stores         storeList
	db             databaseFlags
	client         clientFlags
	strict, asJSON bool
}

func doctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor [--addr ADDRS] [--data DIR] [--store URL...] [--dedup URL] [--db URL]",
		Short: "Check the settings that the guarantees rest on",
		Long: "Check a running broker, its folder or stores, its dedup store and your service's database, and say what to do\n" +
			"about each fault. It looks at those that are named, or else at the broker, and changes nothing.",
		Example: "  lanemq doctor --addr broker:7450 --store postgres://lanemq@db/lanemq --db postgres://shop@db/shop",
		Args:    noArguments(databaseAdvice),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(cmd); err != nil {
				return err
			}
			redis.SetLogger(&redisLog{logger: slog.New(slog.DiscardHandler)})
			findings := f.examine(cmd.Context(), f.asksBroker(cmd))
			if cmd.Context().Err() != nil {
				return errInterrupted
			}
			var err error
			if f.asJSON {
				err = printJSON(cmd.OutOrStdout(), findings...)
			} else {
				err = printFindings(cmd.OutOrStdout(), findings, f.unchecked(cmd))
			}
			failures, warnings := countLevel(findings, diagnosis.Failure), countLevel(findings, diagnosis.Warning)
			if err == nil && (failures > 0 || f.strict && warnings > 0) {
				err = errors.New(summarizeFindings(findings))
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.node.Dir, "data", "", "a single node's `DIR`")
	flags.Var(newSize(&f.node.MinFreeBytes, 256<<20), "min-free-bytes", "the room on its disk below which that node refuses publishes")
	flags.Var(&f.stores, "store", "a cluster's PostgreSQL `URL`; repeat it for each store")
	flags.StringVar(&f.node.Schema, "store-schema", "lanemq_broker", "the `SCHEMA` of the cluster's tables in each store")
	flags.StringVar(&f.node.Dedup, "dedup", "", "the Redis or PostgreSQL `URL` in which dedup IDs are indexed")
	flags.VisitAll(shareWithServe)
	f.db.register(flags)
	flags.BoolVar(&f.strict, "strict", false, "exit 1 after a warning too")
	ignoreVariable(flags.Lookup("strict")) // LANEMQ_STRICT is for consume.
	registerJSON(flags, &f.asJSON)
	f.client.register(flags)
	f.client.timeout, flags.Lookup("timeout").DefValue = doctorTimeout, doctorTimeout.String()
	flags.Lookup("timeout").Usage = "how long to wait for each thing that is checked"
	return cmd
}

func (f *doctorFlags) check(cmd *cobra.Command) error {
	// An unset variable in a script must not pass for a check that was made.
	for _, name := range []string{"data", "dedup", "db"} {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	switch {
	case isURL(f.node.Dir):
		return errors.New("--data names a folder; give PostgreSQL's URL to --store")
	case strayAt.MatchString(f.node.Dedup):
		return errors.New("--dedup has a misplaced @; in a user or password, write @ as %40 and / as %2F")
	}
	f.node.Stores = f.stores
	return f.stores.check()
}

func (f *doctorFlags) asksBroker(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("addr") || !slices.ContainsFunc([]string{"data", "store", "dedup", "db"}, cmd.Flags().Changed)
}

// unchecked keeps a clean report from being taken for more than it is.
func (f *doctorFlags) unchecked(cmd *cobra.Command) (left []string) {
	note := func(missing bool, what string) {
		if missing {
			left = append(left, what)
		}
	}
	note(!f.asksBroker(cmd), "a running broker (--addr)")
	note(f.node.Dir == "" && len(f.stores) == 0, "the broker's storage (--data or --store)")
	note(f.node.Dedup == "", "a dedup store (--dedup)")
	note(f.db.url == "", "your service's database (--db)")
	return left
}

// examine looks at everything at once, so that one silent server costs the others no time.
func (f *doctorFlags) examine(ctx context.Context, askBroker bool) []diagnosis.Finding {
	var running, storage, service []diagnosis.Finding
	var examining sync.WaitGroup
	if askBroker {
		examining.Go(func() { running = examineBroker(ctx, &f.client) })
	}
	limited, cancel := context.WithTimeout(ctx, f.client.timeout)
	defer cancel()
	if f.db.url != "" {
		examining.Go(func() { service = examineDatabase(limited, &f.db) })
	}
	for _, finding := range broker.Examine(limited, f.node) {
		storage = append(storage, diagnosis.Finding(finding))
	}
	examining.Wait()
	findings := slices.Concat(running, storage, service)
	for i := range findings {
		// A driver's error has a line for each host, and may quote a secret that was given in the wrong place.
		for _, text := range []*string{&findings[i].Subject, &findings[i].Found} {
			*text = maskTokens(maskPasswords(strings.Join(strings.Fields(strings.ReplaceAll(*text, "lanemq: ", "")), " ")))
		}
	}
	return findings
}

func printFindings(w io.Writer, findings []diagnosis.Finding, unchecked []string) error {
	var width int
	for _, f := range findings {
		width = max(width, len(f.Check))
	}
	var text strings.Builder
	for i, f := range findings {
		if i == 0 || f.Subject != findings[i-1].Subject {
			text.WriteString("\n" + inert(f.Subject) + "\n")
		}
		level := f.Level
		if level != diagnosis.OK {
			level = strings.ToUpper(level)
		}
		fmt.Fprintf(&text, "  %-7s  %-*s  %s\n", level, width, f.Check, inert(f.Found))
		if f.Advice != "" {
			fmt.Fprintf(&text, "  %-7s  %-*s  To do: %s\n", "", width, "", inert(f.Advice))
		}
	}
	text.WriteString("\n" + summarizeFindings(findings) + "\n")
	if len(unchecked) > 0 {
		text.WriteString("Not checked: " + strings.Join(unchecked, ", ") + "\n")
	}
	_, err := io.WriteString(w, text.String()[1:])
	return err
}

func summarizeFindings(findings []diagnosis.Finding) string {
	return fmt.Sprintf("%s: %s, %s", counted(int64(len(findings)), "check"),
		counted(countLevel(findings, diagnosis.Failure), "failure"), counted(countLevel(findings, diagnosis.Warning), "warning"))
}

func countLevel(findings []diagnosis.Finding, level string) (n int64) {
	for _, f := range findings {
		if f.Level == level {
			n++
		}
	}
	return n
}

// someOf names the first few of a list of any length.
func someOf(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}
