package main

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

// completionTimeout is how long a Tab waits for the broker, unless --timeout is typed.
const completionTimeout = time.Second

// completable is all that a name can have. Shells expand what they are offered, so nothing else is passed on.
var completable = regexp.MustCompile(`^[\w.~:/-]+$`)

// lister asks the broker for names. args are the command's so far.
type lister func(ctx context.Context, admin *lanemq.Admin, args []string) ([]string, error)

// namesOf has, for each group of commands, what their NAME stands for.
var namesOf = map[string]lister{
	"topic": topicNames,
	"domain": func(ctx context.Context, admin *lanemq.Admin, _ []string) ([]string, error) {
		return admin.Domains(ctx)
	},
	"route": func(ctx context.Context, admin *lanemq.Admin, _ []string) ([]string, error) {
		routes, err := admin.Routes(ctx)
		return pluck(routes, func(r lanemq.Route) string { return r.Name }), err
	},
	"user": func(ctx context.Context, admin *lanemq.Admin, _ []string) ([]string, error) {
		users, err := admin.Users(ctx)
		return pluck(users, func(u lanemq.User) string { return u.Name }), err
	},
}

func topicNames(ctx context.Context, admin *lanemq.Admin, _ []string) ([]string, error) {
	topics, err := admin.Topics(ctx)
	return pluck(topics, func(t lanemq.TopicInfo) string { return t.Name }), err
}

func groupNames(ctx context.Context, admin *lanemq.Admin, args []string) ([]string, error) {
	if len(args) == 0 {
		return nil, nil
	}
	topic, err := admin.Topic(ctx, args[0])
	return slices.Collect(maps.Keys(topic.Groups)), err
}

func pluck[T any](items []T, name func(T) string) (names []string) {
	for _, item := range items {
		names = append(names, name(item))
	}
	return names
}

// addCompletions goes by the placeholders in the help of cmd and its members, so a new command needs no word here.
func addCompletions(cmd *cobra.Command) {
	_, operands, _ := strings.Cut(cmd.Use, " ")
	first, _, _ := strings.Cut(operands, " ")
	takesTopic := first == "TOPIC"
	var complete cobra.CompletionFunc
	switch {
	case takesTopic:
		complete = fromBroker(topicNames)
	case first == "FILE":
		complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case first == "NAME" && cmd.Name() != "create" && cmd.Name() != "add" && namesOf[cmd.Parent().Name()] != nil:
		complete = fromBroker(namesOf[cmd.Parent().Name()])
	}
	if complete != nil {
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return complete(cmd, args, typed)
		}
	}
	addFlag := func(flag *pflag.Flag) {
		var complete cobra.CompletionFunc
		switch placeholder, _ := pflag.UnquoteUsage(flag); {
		case placeholder == "FILE":
			complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
		case placeholder == "DIR":
			complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
		case placeholder == "TOPIC":
			complete = fromBroker(topicNames)
		case flag.Name == "group" && takesTopic:
			complete = fromBroker(groupNames)
		default:
			return
		}
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // It fails only for a flag that is missing or has one.
	}
	cmd.Flags().VisitAll(addFlag)
	cmd.PersistentFlags().VisitAll(addFlag)
	for _, member := range cmd.Commands() {
		addCompletions(member)
	}
}

// fromBroker offers nothing after an error, as a prompt has no place to show one.
func fromBroker(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		names, err := askForNames(cmd, list, args)
		if err != nil {
			cobra.CompDebugln(errorLine(err), false)
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) || !completable.MatchString(name) })
		slices.Sort(names)
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func askForNames(cmd *cobra.Command, list lister, args []string) (names []string, err error) {
	broker := clientFlagsOf(cmd)
	if broker == nil {
		return nil, nil
	}
	timeout := completionTimeout
	if cmd.Flags().Changed("timeout") {
		timeout = broker.timeout
	}
	// The line is unfinished, so a flag that must be typed may yet be.
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if annotated(flag, variableRefused) {
			ignoreVariable(flag)
		}
	})
	if err := fillFlags(cmd); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
	defer cancel()
	err = broker.withAdmin(ctx, func(admin *lanemq.Admin) (err error) {
		names, err = list(ctx, admin, args)
		return err
	})
	return names, err
}
