// Command bench measures LaneMQ beside other brokers, and prints a Markdown
// report. Each run has a broker process and a store of its own, and fails if a
// message is lost, repeated or out of order. Drills measure what a fault costs
// a cluster of three processes. A study makes several runs and compares them.
//
// To add one of these or a peer, add an entry to workloads, drills, studies or systems.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

func main() {
	serveIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := bench(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func bench(ctx context.Context, args []string, out, progress io.Writer) error {
	p, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	if len(p.docs) > 0 {
		if err := p.checkPages(); err != nil {
			return fmt.Errorf("-docs: %w", err)
		}
	}
	host, err := describeMachine(p.dir)
	if err != nil {
		return err
	}
	if p.usesPostgres() {
		database, err := describeDatabase(ctx, p.postgres, p.dir)
		if err != nil {
			return err
		}
		host += ".\n" + database
	}
	o := outcome{plan: p}
	var failures [3]error
	o.series, failures[0] = p.run(ctx, progress)
	if ctx.Err() == nil {
		o.findings, failures[1] = p.runDrills(ctx, progress)
	}
	if ctx.Err() == nil {
		o.studied, failures[2] = p.runStudies(ctx, progress)
	}
	_, err = io.WriteString(out, o.report(host))
	// A page must not mix this run's figures with an earlier one's.
	if err := errors.Join(errors.Join(failures[:]...), ctx.Err(), err); err != nil {
		return err
	}
	for _, path := range p.docs {
		err = errors.Join(err, updatePage(path, o.regions(host), progress))
	}
	return err
}

func parseFlags(args []string, usage io.Writer) (p plan, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	six := strings.Join(sixWorkloads, ",")
	workloadNames := flags.String("workloads", names(selectable()), "the workloads, drills and studies to run; targets stands for "+six+".\n"+
		"Drills ignore -systems; of the studies, hot and retail use all of them, dedup each LaneMQ through Watermill,\n"+
		"those of scale and cost LaneMQ's own client on each store, those of MQTT their own, and the rest the first LaneMQ")
	systemNames := flags.String("systems", defaultSystems, "the systems to run, from "+names(systems))
	flags.DurationVar(&p.duration, "duration", 10*time.Second, "how long a run counts messages, after a fifth as long to warm up")
	flags.DurationVar(&p.stuckAfter, "stuck-after", 5*time.Second, "when the poison workload counts a healthy key as stuck")
	flags.DurationVar(&p.openFor, "open-for", time.Minute, "how long relay-open keeps its unrelated transaction open")
	flags.Float64Var(&p.scale, "scale", 1, "multiplies the studies' numbers of messages, keys and rows")
	flags.StringVar(&p.retail, "retail", "", "a `file` of JSON order lines, each with market, order and at (default: generated ones)")
	flags.StringVar(&p.plot, "plot", "", "a `file` for the hot study's plot, as SVG")
	docs := flags.String("docs", "", "Markdown `files`, with commas between, whose regions, from <!-- bench:NAME --> to <!-- /bench:NAME -->, get this run's tables, unless a part fails.\n"+
		"NAME is machine, a workload, drill or study, or, for a run with all of targets, targets or comparison")
	flags.IntVar(&p.repeats, "repeats", 3, "runs for each figure; quote none from fewer than 3")
	flags.StringVar(&p.dir, "dir", os.TempDir(), "the `folder` for stores, on the disk to be measured")
	flags.StringVar(&p.postgres, "postgres", "", "a PostgreSQL `URL`, where each run makes and drops a schema; the outage drill never uses it\n"+
		"(default: each run starts a server in -dir, from the installed programs)")
	flags.StringVar(&p.profiles, "cpuprofile", "", "a `folder` for each run's CPU profiles, of client and broker")
	if err := flags.Parse(args); err != nil {
		return p, err
	}
	switch {
	case flags.NArg() > 0:
		return p, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case p.duration <= 0 || p.stuckAfter <= 0 || p.openFor <= 0 || p.repeats <= 0:
		return p, errors.New("-duration, -stuck-after, -open-for and -repeats must be positive")
	case !(p.scale > 0 && p.scale <= 1):
		return p, errors.New("-scale must be above 0 and at most 1")
	}
	p.docs = strings.FieldsFunc(*docs, func(r rune) bool { return r == ',' })
	var wanted []string
	for name := range strings.SplitSeq(*workloadNames, ",") {
		if name == "targets" {
			name = six
		}
		wanted = append(wanted, name)
	}
	selected, err := pick(selectable(), strings.Join(wanted, ","))
	if err != nil {
		return p, err
	}
	for _, item := range selected {
		switch item := item.(type) {
		case workload:
			p.workloads = append(p.workloads, item)
		case drill:
			p.drills = append(p.drills, item)
		case study:
			p.studies = append(p.studies, item)
		}
	}
	if p.systems, err = pick(systems, *systemNames); err != nil {
		return p, err
	}
	if len(p.studies) > 0 && len(p.subjects()) == 0 {
		return p, fmt.Errorf("%s needs a LaneMQ through Watermill in -systems", p.studies[0])
	}
	if i := slices.IndexFunc(p.studies, func(s study) bool { return s.onStores }); i >= 0 && len(p.stores()) == 0 {
		return p, fmt.Errorf("%s needs lanemq or lanemq-postgres in -systems", p.studies[i])
	}
	return p, nil
}

// selectable is what -workloads can name.
func selectable() (all []fmt.Stringer) {
	for _, w := range workloads {
		all = append(all, w)
	}
	for _, d := range drills {
		all = append(all, d)
	}
	for _, s := range studies {
		all = append(all, s)
	}
	return all
}

// pick finds each of a comma-separated list of names, once.
func pick[T fmt.Stringer](all []T, list string) ([]T, error) {
	var picked []T
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(all, func(item T) bool { return item.String() == name })
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of %s", name, names(all))
		}
		if !slices.ContainsFunc(picked, func(item T) bool { return item.String() == name }) {
			picked = append(picked, all[i])
		}
	}
	return picked, nil
}

func names[T fmt.Stringer](all []T) string {
	list := make([]string, len(all))
	for i, item := range all {
		list[i] = item.String()
	}
	return strings.Join(list, ",")
}
