package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

// storageFlags name a broker's data, for the commands that work on it directly.
type storageFlags struct {
	dir, schema string
	stores      storeList
}

func (f *storageFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&f.dir, "data", "", "a single node's `DIR`")
	flags.Var(&f.stores, "store", "a cluster's PostgreSQL `URL`; repeat it for each store, the one with the catalog first")
	flags.StringVar(&f.schema, "store-schema", "lanemq_broker", "the `SCHEMA` of the cluster's tables in each store")
}

func (f *storageFlags) storage(cmd *cobra.Command) (broker.Storage, error) {
	s := broker.Storage{Dir: f.dir, Stores: f.stores, Schema: f.schema, Logger: newLogger(cmd.ErrOrStderr())}
	switch {
	case f.dir != "" && len(f.stores) > 0:
		return s, errors.New("--data and --store cannot be used together, as flags, as LANEMQ_ variables or in --config")
	case f.dir == "" && len(f.stores) == 0:
		return s, errors.New("name the broker's data with --data DIR or --store URL")
	case isURL(f.dir):
		return s, errors.New("--data names a folder; give PostgreSQL's URL to --store")
	case f.dir != "" && cmd.Flags().Changed("store-schema"):
		return s, errors.New("--store-schema needs --store")
	}
	return s, f.stores.check()
}

// oneFile does not show the arguments, because one may be the rest of a --store.
func oneFile(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" || isURL(args[0]) {
		return fmt.Errorf("expected one file, or - for a pipe; usage: %s", cmd.UseLine())
	}
	return nil
}

type exportFlags struct {
	storageFlags
	client clientFlags
}

func exportCommand() *cobra.Command {
	var f exportFlags
	cmd := &cobra.Command{
		Use:   "export FILE [--addr ADDRS | --data DIR | --store URL...]",
		Short: "Write all of a broker's data to a file",
		Long: "Write all of a broker's data, as it is at one instant, to FILE, or with - to standard output.\n" +
			"It asks the running broker, unless --data names a stopped node's folder or --store a cluster's stores.\n" +
			"A cluster with several stores must be stopped. FILE is replaced only once the export is whole.",
		Example: "  lanemq export backup.lanemq\n  lanemq export --data ./lanemq-data - | zstd > backup.lanemq.zst",
		Args:    oneFile,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var summary broker.ExportSummary
			export := func(w io.Writer) (err error) {
				summary, err = f.export(cmd, w)
				return err
			}
			if args[0] != "-" {
				err = replaceFile(args[0], export)
			} else if out := cmd.OutOrStdout(); isTerminal(out) {
				err = errors.New("an export is not text; name a file, or redirect standard output")
			} else {
				err = export(out)
			}
			return reportExport(cmd, "exported", summary, err)
		},
	}
	f.register(cmd.Flags())
	f.client.register(cmd.Flags())
	return cmd
}

func (f *exportFlags) export(cmd *cobra.Command, w io.Writer) (broker.ExportSummary, error) {
	flags := cmd.Flags()
	if !flags.Changed("data") && !flags.Changed("store") && !flags.Changed("store-schema") {
		return f.fromBroker(cmd.Context(), w)
	}
	if flags.Changed("addr") {
		return broker.ExportSummary{}, errors.New("--addr cannot be used together with --data or --store, as flags, as LANEMQ_ variables or in --config")
	}
	from, err := f.storage(cmd)
	if err != nil {
		return broker.ExportSummary{}, err
	}
	return broker.Export(cmd.Context(), from, w)
}

// fromBroker checks the export as it passes.
func (f *exportFlags) fromBroker(ctx context.Context, w io.Writer) (summary broker.ExportSummary, _ error) {
	passed, passing := io.Pipe()
	var checking errgroup.Group
	checking.Go(func() (err error) {
		summary, err = broker.CheckExport(ctx, passed)
		_ = passed.CloseWithError(err)
		return err
	})
	err := f.client.withAdmin(ctx, func(admin *lanemq.Admin) error { return admin.Export(ctx, io.MultiWriter(w, passing)) })
	_ = passing.Close()
	err = cmp.Or(err, checking.Wait())
	return summary, err
}

// replaceFile gives path what write writes, for its owner alone to read, or leaves it as it is.
func replaceFile(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; for a pipe or a device, give - and redirect standard output", path)
	}
	dir := filepath.Dir(path)
	file, err := os.CreateTemp(dir, filepath.Base(path)+".unfinished-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// reportExport uses standard error, since the export may be on standard output.
func reportExport(cmd *cobra.Command, verb string, s broker.ExportSummary, err error) error {
	if err != nil {
		return withoutPackage(err)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s broker %s as of %s: topics %d, partitions %d, bytes %d\n",
		verb, s.Broker, s.Time.UTC().Format(time.RFC3339), s.Topics, s.Partitions, s.Bytes)
	if n := len(s.Damaged); n > 0 {
		const shown = 10
		return fmt.Errorf("all was %s, but the original store had corrupt data in %d of the partitions: %s",
			verb, n, strings.Join(s.Damaged[:min(n, shown)], ", "))
	}
	return nil
}

func withoutPackage(err error) error {
	return errors.New(strings.TrimPrefix(err.Error(), "broker: "))
}
