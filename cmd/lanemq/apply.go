package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

func applyCommand() *cobra.Command {
	var broker clientFlags
	var files []string
	var dryRun, asJSON bool
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Set up domains, tiers, topics, groups and routes from a YAML file",
		Long: "Set up domains, tiers, topics, declared groups and routes from a YAML file, and print each field that changes.\n" +
			"The whole file is checked first. What it does not name stays as it is, and a second run changes nothing.",
		Example: "  lanemq apply -f shop.yaml --dry-run",
		Args:    noArguments("give the file with -f"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(files) != 1 || files[0] == "" {
				return errors.New(`give one file with -f, or "-f -" for standard input`)
			}
			name, m, err := loadManifest(cmd.Context(), files[0], cmd.InOrStdin())
			if err != nil {
				return err
			}
			return broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				p, err := makePlan(cmd.Context(), admin, m)
				if err != nil {
					return fmt.Errorf("%s: %w; nothing was changed", name, err)
				}
				if !dryRun {
					if err := p.carryOut(cmd.Context()); err != nil {
						return fmt.Errorf("%s: %w; some changes may have been made, and --dry-run shows those that are left", name, err)
					}
				}
				return printChanges(cmd, p.changes(), dryRun, asJSON)
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVarP(&files, "file", "f", nil, "the YAML `FILE`, or - for standard input (required)")
	flags.BoolVar(&dryRun, "dry-run", false, "check the file and print what would change, but change nothing")
	registerJSON(flags, &asJSON)
	broker.register(flags)
	return cmd
}

// loadManifest also returns the file's name for errors. After an interrupt nobody
// waits for its goroutine, because a read of standard input cannot be cancelled.
func loadManifest(ctx context.Context, path string, stdin io.Reader) (string, manifest, error) {
	name, source := "standard input", stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", manifest{}, err
		}
		defer file.Close()
		name, source = path, file
	}
	var m manifest
	read := make(chan error, 1)
	go func() {
		var err error
		m, err = readManifest(source)
		read <- err
	}()
	select {
	case <-ctx.Done():
		return "", manifest{}, errInterrupted
	case err := <-read:
		if err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
		return name, m, err
	}
}

func printChanges(cmd *cobra.Command, changes []change, dryRun, asJSON bool) (err error) {
	if asJSON {
		err = printJSON(cmd.OutOrStdout(), changes...)
	} else if len(changes) > 0 {
		rows := newTable("ACTION", "KIND", "NAME", "FIELD", "FROM", "TO")
		for _, c := range changes {
			rows.add(c.Action, c.Kind, c.Name, c.Field, cmp.Or(c.From, "-"), cmp.Or(c.To, "-"))
		}
		err = rows.print(cmd.OutOrStdout())
	}
	switch fields := counted(int64(len(changes)), "field"); {
	case err != nil:
	case len(changes) == 0:
		fmt.Fprintln(cmd.ErrOrStderr(), "nothing to change")
	case dryRun:
		fmt.Fprintln(cmd.ErrOrStderr(), fields, "would change; this was a dry run")
	default:
		fmt.Fprintln(cmd.ErrOrStderr(), fields, "changed")
	}
	return err
}
