package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
)

// maxDescribed is how many topics are asked about at once.
const maxDescribed = 16

func domainCommand() *cobra.Command {
	set := setCommand("domain", oneArgument("domain"), func(_ context.Context, _ *lanemq.Admin, name string, e edit) (manifest, error) {
		return manifest{domains: []wantedDomain{{name: name, edit: e}}}, nil
	})
	list := showing(&cobra.Command{Use: "list", Short: "List the domains and tiers that have settings or topics", Args: cobra.NoArgs}, listDomains)
	show := showing(&cobra.Command{
		Use: "show NAME", Short: `Show the settings and quota use of a domain, such as "default", or of a tier`, Args: oneArgument("domain"),
	}, showDomain)
	return commandGroup("domain", "List, show and change the settings that a domain's topics inherit", list, show, set)
}

// showing gives cmd --json and the broker's flags, and has it run show.
func showing(cmd *cobra.Command, show func(cmd *cobra.Command, admin *lanemq.Admin, args []string, asJSON bool) error) *cobra.Command {
	var broker clientFlags
	var asJSON bool
	cmd.Flags().SortFlags = false
	registerJSON(cmd.Flags(), &asJSON)
	broker.register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error { return show(cmd, admin, args, asJSON) })
	}
	return cmd
}

type domainJSON struct {
	Name      string       `json:"name"`
	Topics    int          `json:"topics"`
	Own       settingsJSON `json:"own"`
	Effective settingsJSON `json:"effective"`
	// Unconfirmed is only in show.
	Unconfirmed *usage `json:"unconfirmed,omitempty"`
}

func topicsByDomain(ctx context.Context, admin *lanemq.Admin) (map[string][]string, error) {
	topics, err := admin.Topics(ctx)
	names := map[string][]string{}
	for _, t := range topics {
		names[domainOf(t.Name)] = append(names[domainOf(t.Name)], t.Name)
	}
	return names, err
}

func listDomains(cmd *cobra.Command, admin *lanemq.Admin, _ []string, asJSON bool) error {
	names, err := admin.Domains(cmd.Context())
	if err != nil {
		return err
	}
	topics, err := topicsByDomain(cmd.Context(), admin)
	if err != nil {
		return err
	}
	var objects []domainJSON
	rows := newTable("DOMAIN", "TOPICS", "MODE", "CONSISTENCY", "TTL", "AUTO-CREATE", "DECLARED GROUPS")
	for _, name := range names {
		info, err := admin.Domain(cmd.Context(), name)
		if err != nil {
			return err
		}
		fields := settingFields(&info.Effective, false)
		cell := func(name string) string { return fields.Lookup(name).Value.String() }
		rows.add(name, len(topics[name]), cell("mode"), cell("consistency"), cell("ttl"), cell("auto-create"), len(info.Effective.Groups))
		objects = append(objects, domainJSON{name, len(topics[name]), toSettingsJSON(info.Settings), toSettingsJSON(info.Effective), nil})
	}
	if asJSON {
		return printJSON(cmd.OutOrStdout(), objects...)
	}
	return rows.print(cmd.OutOrStdout())
}

func showDomain(cmd *cobra.Command, admin *lanemq.Admin, args []string, asJSON bool) error {
	ctx, w, name := cmd.Context(), cmd.OutOrStdout(), args[0]
	info, err := admin.Domain(ctx, name)
	if err != nil {
		return err
	}
	all, err := topicsByDomain(ctx, admin)
	if err != nil {
		return err
	}
	topics := all[name]
	// Before the next requests, which a partition that is down would hold up.
	if !asJSON {
		if err := printSettings(w, info.Settings, info.Effective, false, "Domain "+name+": "+counted(int64(len(topics)), "topic"), ""); err != nil {
			return err
		}
	}
	var used usage
	if err := describeEach(ctx, admin, topics, func(_ string, t lanemq.TopicStatus) {
		used.Messages, used.Bytes = used.Messages+t.Unconfirmed, used.Bytes+t.UnconfirmedBytes
	}); err != nil {
		return err
	}
	if asJSON {
		return printJSON(w, domainJSON{name, len(topics), toSettingsJSON(info.Settings), toSettingsJSON(info.Effective), &used})
	}
	return printUsage(w, used, info.Effective.DomainQuota)
}

// describeEach calls use, one call at a time, with each topic that still exists.
// After a failure it asks about no more.
func describeEach(ctx context.Context, admin *lanemq.Admin, topics []string, use func(string, lanemq.TopicStatus)) error {
	var mu sync.Mutex
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(maxDescribed)
	for _, name := range topics {
		asking.Go(func() error {
			status, err := admin.Topic(ctx, name)
			if errors.Is(err, lanemq.ErrNotFound) {
				return nil
			} else if err != nil {
				return fmt.Errorf("topic %s: %w", name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			use(name, status)
			return nil
		})
	}
	return asking.Wait()
}
