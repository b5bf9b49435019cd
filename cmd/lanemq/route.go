package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/wire"
)

func routeCommand() *cobra.Command {
	list := showing(&cobra.Command{Use: "list", Short: "List the routes, with what each has yet to copy", Args: cobra.NoArgs}, listRoutes)
	return commandGroup("route", "Have the broker copy one topic's messages to another", routeAddCommand(), list, routeDeleteCommand())
}

func routeFields(r *lanemq.Route) *pflag.FlagSet {
	fields := newFields()
	fields.Var((*topicName)(&r.From), "from", "the `TOPIC` to copy from (required)")
	fields.Var((*topicName)(&r.To), "to", "the `TOPIC` to copy to (required)")
	registerFilter(fields, &r.Filter)
	return fields
}

// topicName is in its shortest spelling.
type topicName string

func (t *topicName) Type() string   { return "topic" }
func (t *topicName) String() string { return string(*t) }

func (t *topicName) Set(text string) error {
	name, err := shortTopic(text)
	*t = topicName(name)
	return err
}

// checkRouteName leaves room for the name of the route's group.
func checkRouteName(name string) error {
	if refusal := cmp.Or(wire.CheckName("route", name), wire.CheckName("name of the route's group", wire.RouteGroupPrefix+name)); refusal != nil {
		return errors.New(refusal.GetReason())
	}
	return nil
}

func routeAddCommand() *cobra.Command {
	var client clientFlags
	var route lanemq.Route
	cmd := &cobra.Command{
		Use:   "add NAME --from TOPIC --to TOPIC",
		Short: "Make a route",
		Long: "Make a route, and its topics if need be. It copies each message that is published from now on, once and in key order.\n" +
			"It succeeds if the same route exists. A route cannot change, and one that would close a cycle is refused.",
		Example: `  lanemq route add paid --from orders --to invoices --filter 'metadata.type == "paid"'`,
		Args:    oneArgument("route"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if route.Name = args[0]; route.From == "" || route.To == "" {
				return errors.New("--from and --to are required")
			}
			if err := cmp.Or(checkRouteName(route.Name), broker.CheckFilter(route.Filter)); err != nil {
				return err
			}
			return client.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				p, err := makePlan(cmd.Context(), admin, manifest{routes: []wantedRoute{{Route: route}}})
				if err == nil {
					err = p.carryOut(cmd.Context())
				}
				if err == nil {
					fmt.Fprintf(cmd.ErrOrStderr(), "route %s copies %s to %s\n", route.Name, route.From, route.To)
				}
				return inFlagTerms(err)
			})
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(routeFields(&route))
	typedOnly(cmd.Flags())
	client.register(cmd.Flags())
	return cmd
}

type routeJSON struct {
	Name string `json:"name"`
	From string `json:"from"`
	To   string `json:"to"`
	filterJSON
	// Group is null if its state could not be had.
	Group *groupJSON `json:"group"`
}

// listRoutes prints every route, also if it then fails for want of some backlogs.
func listRoutes(cmd *cobra.Command, admin *lanemq.Admin, _ []string, asJSON bool) error {
	routes, err := admin.Routes(cmd.Context())
	if err != nil {
		return err
	}
	var sources []string
	for _, r := range routes {
		sources = append(sources, r.From)
	}
	slices.Sort(sources)
	groups := map[string]lanemq.GroupStatus{}
	unknown := describeEach(cmd.Context(), admin, slices.Compact(sources), func(topic string, status lanemq.TopicStatus) {
		for _, r := range routes {
			if g, ok := status.Groups[wire.RouteGroupPrefix+r.Name]; ok && r.From == topic {
				groups[r.Name] = g
			}
		}
	})
	var objects []routeJSON
	rows := newTable("ROUTE", "FROM", "TO", "BACKLOG", "FAILING", "PAUSED", "FILTER")
	for _, r := range routes {
		object, filter := routeJSON{r.Name, r.From, r.To, filterJSON(r.Filter), nil}, cmp.Or(filterFlags(r.Filter), none)
		if g, ok := groups[r.Name]; ok {
			object.Group = new(toGroupJSON(wire.RouteGroupPrefix+r.Name, g))
			rows.add(r.Name, r.From, r.To, g.Backlog, g.Failing, showPaused(g), filter)
		} else {
			rows.add(r.Name, r.From, r.To, "?", "?", "?", filter)
		}
		objects = append(objects, object)
	}
	if asJSON {
		return cmp.Or(printJSON(cmd.OutOrStdout(), objects...), unknown)
	}
	return cmp.Or(rows.print(cmd.OutOrStdout()), unknown)
}

func routeDeleteCommand() *cobra.Command {
	var client clientFlags
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a route, and give up what it has yet to copy",
		Args:  oneArgument("route"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return client.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				// The broker would also agree to delete a misspelt name.
				routes, err := admin.Routes(cmd.Context())
				if err == nil && !slices.ContainsFunc(routes, func(r lanemq.Route) bool { return r.Name == args[0] }) {
					err = fmt.Errorf("%w: there is no route %q", lanemq.ErrNotFound, args[0])
				}
				if err == nil {
					err = admin.DeleteRoute(cmd.Context(), args[0])
				}
				if err == nil {
					fmt.Fprintf(cmd.ErrOrStderr(), "route %s deleted\n", args[0])
				}
				return err
			})
		},
	}
	client.register(cmd.Flags())
	return cmd
}
