// Command lanemq runs a LaneMQ node, manages domains, topics, groups and routes, and publishes
// and consumes lines of text.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	// A closed stdout must be an error from Write, not the end of the process:
	// consume still has confirms to deliver.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run returns the exit status. The end of ctx asks for a graceful stop.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(stderr, errorLine(err))
		return 1
	}
	return 0
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "lanemq",
		Short: "A message broker whose messages are transactional and ordered by key",
		Long: "LaneMQ is a message broker whose messages are transactional and ordered by key.\n\n" +
			"A flag can also be set in the environment: --key-field is LANEMQ_KEY_FIELD, or in a --config file.\n" +
			"Settings, routes and changes to a running group are taken only from the command line.",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Name() == cobra.ShellCompRequestCmd {
				return nil // Its flags are those of the line that it completes.
			}
			return fillFlags(cmd)
		},
	}
	root.AddCommand(serveCommand(), readyCommand(), publishCommand(), consumeCommand(),
		traceCommand(), halvesCommand(), lanesCommand(), groupCommand(), deadCommand(),
		topicCommand(), domainCommand(), routeCommand(), applyCommand(),
		clusterCommand(), relayCommand(), outboxCommand(), migrateCommand(), versionCommand())
	root.AddCommand(exportCommand(), importCommand(), markRestoredCommand())
	root.AddCommand(userCommand(), whoamiCommand(), doctorCommand(), benchCommand())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.PersistentFlags().String("config", "", "a YAML `FILE` with flags by name; a flag or a variable wins over it")
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	addCompletions(root)
	return root
}

// errorLine puts err on one line that names the program once.
func errorLine(err error) string {
	line := "lanemq:"
	for part := range strings.Lines(strings.ReplaceAll(err.Error(), "lanemq: ", "")) {
		if part = strings.TrimSpace(part); part != "" {
			line += " " + part
		}
	}
	return inert(maskTokens(maskPasswords(line)))
}

// commandGroup returns a command that only holds others. Left to cobra, a
// misspelt one would print the help and exit 0.
func commandGroup(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(members...)
	return cmd
}
