package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq/broker"
)

func importCommand() *cobra.Command {
	var f storageFlags
	var cfg broker.ImportConfig
	var check bool
	cmd := &cobra.Command{
		Use:   "import FILE (--data DIR | --store URL... | --check)",
		Short: "Fill an empty folder or empty stores from an export",
		Long: "Fill a folder or stores that no node has started on from FILE, or with - from standard input.\n" +
			"Every group goes on where it was. Undecided halves are flagged as restored, so that a\n" +
			"check-back does not roll them back.",
		Example: "  lanemq export --data ./lanemq-data - | lanemq import --store postgres://lanemq@db/lanemq -",
		Args:    oneFile,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if cfg.Storage, err = f.storage(cmd); err != nil && !check {
				return err
			}
			in := cmd.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				in = file
			} else if isTerminal(in) {
				return errors.New("an export is not text; name a file, or redirect standard input")
			}
			if check {
				summary, err := broker.CheckExport(cmd.Context(), in)
				return reportExport(cmd, "checked", summary, err)
			}
			summary, err := broker.Import(cmd.Context(), cfg, in)
			return reportExport(cmd, "imported", summary, err)
		},
	}
	flags := cmd.Flags()
	f.register(flags)
	flags.BoolVar(&cfg.NewID, "new-id", false, "give the broker a new ID, for a copy that runs beside the original")
	flags.BoolVar(&check, "check", false, "only check that FILE is whole, and write nothing")
	refuseVariable(flags.Lookup("new-id"))
	refuseVariable(flags.Lookup("check"))
	return cmd
}

func markRestoredCommand() *cobra.Command {
	var f storageFlags
	cmd := &cobra.Command{
		Use:   "mark-restored (--data DIR | --store URL...)",
		Short: "Flag undecided halves after a folder or database has been restored",
		Long: "Run this after you have put a folder or a database back to an earlier state, before any node starts.\n" +
			"A half that was undecided then may have committed since, and lost its marker. Once flagged, it\n" +
			"stays in doubt where a check-back would have rolled it back. Import needs no such step.",
		Args: noArguments("give each store its own --store, in quotes if it has spaces"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			in, err := f.storage(cmd)
			if err != nil {
				return err
			}
			if err := broker.MarkRestored(cmd.Context(), in); err != nil {
				return withoutPackage(err)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "undecided halves are flagged as restored; you can start the nodes")
			return err
		},
	}
	f.register(cmd.Flags())
	return cmd
}
