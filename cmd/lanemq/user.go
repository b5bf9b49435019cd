package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

func userCommand() *cobra.Command {
	list := showing(&cobra.Command{Use: "list", Short: "List the users and their rights", Args: cobra.NoArgs},
		func(cmd *cobra.Command, admin *lanemq.Admin, _ []string, asJSON bool) error {
			users, err := admin.Users(cmd.Context())
			if err != nil {
				return err
			}
			return printUsers(cmd.OutOrStdout(), asJSON, users...)
		})
	return commandGroup("user", "Manage who may reach the broker", userCreateCommand(), list,
		changeRights("grant", "Give a user more rights", (*grantFlags).giveTo),
		changeRights("revoke", "Take rights from a user", (*grantFlags).takeFrom),
		userSetCommand(), userRotateCommand(), userDeleteCommand())
}

func whoamiCommand() *cobra.Command {
	noToken := noArguments("give the token in LANEMQ_TOKEN or with --token-file")
	return showing(&cobra.Command{Use: "whoami", Short: "Show the token's user and its rights", Args: noToken},
		func(cmd *cobra.Command, admin *lanemq.Admin, _ []string, asJSON bool) error {
			user, err := admin.Identity(cmd.Context())
			if err != nil {
				return err
			}
			if user.Name == "" {
				fmt.Fprintln(cmd.ErrOrStderr(), "the broker does not authenticate, so everyone has every right")
			}
			return printUsers(cmd.OutOrStdout(), asJSON, user)
		})
}

func userCreateCommand() *cobra.Command {
	var grants grantFlags
	var rate rateFlags
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a user, and print its token",
		Long:  "Make a user, and print its token. The broker keeps only a hash, so nothing can show the token again.",
		Example: "  lanemq user create checkout --publish shop/orders > checkout.token\n" +
			"  lanemq user create scanner-7 --publish mqtt --consume mqtt --keys 'scanners/7/#'",
		Args: oneArgument("user"),
	}
	cmd.Flags().SortFlags = false
	rate.register(cmd.Flags())
	grants.register(cmd.Flags())
	return showing(cmd, func(cmd *cobra.Command, admin *lanemq.Admin, args []string, asJSON bool) error {
		user := lanemq.User{Name: args[0]}
		rate.apply(&user.Rate)
		if err := cmp.Or(grants.check(cmd.Flags(), true), grants.giveTo(&user)); err != nil {
			return err
		}
		token, err := admin.CreateUser(cmd.Context(), user)
		if err != nil {
			return err
		}
		return printToken(cmd, asJSON, user, token)
	})
}

func changeRights(name, short string, change func(*grantFlags, *lanemq.User) error) *cobra.Command {
	var grants grantFlags
	cmd := &cobra.Command{Use: name + " NAME", Short: short, Args: oneArgument("user")}
	cmd.Flags().SortFlags = false
	grants.register(cmd.Flags())
	return showing(cmd, func(cmd *cobra.Command, admin *lanemq.Admin, args []string, asJSON bool) error {
		if err := grants.check(cmd.Flags(), false); err != nil {
			return err
		}
		return changeUser(cmd, admin, args[0], asJSON, func(user *lanemq.User) error { return change(&grants, user) })
	})
}

func userSetCommand() *cobra.Command {
	var rate rateFlags
	cmd := &cobra.Command{
		Use: "set NAME", Short: "Change how fast a user may publish", Args: oneArgument("user"),
		Example: "  lanemq user set checkout --rate-messages 5000 --rate-bytes none",
	}
	rate.register(cmd.Flags())
	typedOnly(cmd.Flags())
	return showing(cmd, func(cmd *cobra.Command, admin *lanemq.Admin, args []string, asJSON bool) error {
		if rate == (rateFlags{}) {
			return errors.New("give --rate-messages or --rate-bytes")
		}
		return changeUser(cmd, admin, args[0], asJSON, func(user *lanemq.User) error {
			rate.apply(&user.Rate)
			return nil
		})
	})
}

func changeUser(cmd *cobra.Command, admin *lanemq.Admin, name string, asJSON bool, change func(*lanemq.User) error) error {
	user, err := findUser(cmd.Context(), admin, name)
	if err == nil {
		err = change(&user)
	}
	if err == nil {
		err = admin.UpdateUser(cmd.Context(), user)
	}
	if err != nil {
		return err
	}
	return printUsers(cmd.OutOrStdout(), asJSON, user)
}

func userRotateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rotate NAME", Short: "Print a new token for a user, and revoke the old one at once", Args: oneArgument("user")}
	return showing(cmd, func(cmd *cobra.Command, admin *lanemq.Admin, args []string, asJSON bool) error {
		user, err := findUser(cmd.Context(), admin, args[0])
		if err != nil {
			return err
		}
		token, err := admin.ReplaceToken(cmd.Context(), user)
		if err != nil {
			return err
		}
		return printToken(cmd, asJSON, user, token)
	})
}

func userDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME", Short: "Delete a user, which revokes its token and ends its streams", Args: oneArgument("user")}
	return showing(cmd, func(cmd *cobra.Command, admin *lanemq.Admin, args []string, asJSON bool) error {
		// The broker would also agree to delete a misspelt name.
		user, err := findUser(cmd.Context(), admin, args[0])
		if err == nil {
			err = admin.DeleteUser(cmd.Context(), user.Name)
		}
		switch {
		case err != nil:
			return err
		case asJSON:
			return printJSON(cmd.OutOrStdout(), toUserJSON(user))
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "user %s deleted\n", user.Name)
		return nil
	})
}

func findUser(ctx context.Context, admin *lanemq.Admin, name string) (lanemq.User, error) {
	users, err := admin.Users(ctx)
	if err != nil {
		return lanemq.User{}, err
	}
	at := slices.IndexFunc(users, func(u lanemq.User) bool { return u.Name == name })
	if at < 0 {
		return lanemq.User{}, fmt.Errorf("%w: there is no user %q; lanemq user list shows them", lanemq.ErrNotFound, name)
	}
	return users[at], nil
}

type userJSON struct {
	Name   string      `json:"name"`
	Grants []grantJSON `json:"grants"`
	// RateMessages and RateBytes are left out for no limit.
	RateMessages int64  `json:"rate_messages,omitempty"`
	RateBytes    int64  `json:"rate_bytes,omitempty"`
	Token        string `json:"token,omitempty"`
}

type grantJSON struct {
	Domain string   `json:"domain"`
	Topics string   `json:"topics"`
	Keys   string   `json:"keys"`
	Rights []string `json:"rights"`
}

func toUserJSON(user lanemq.User) userJSON {
	object := userJSON{Name: user.Name, Grants: []grantJSON{}, RateMessages: max(user.Rate.Messages, 0), RateBytes: max(user.Rate.Bytes, 0)}
	for _, g := range user.Grants {
		object.Grants = append(object.Grants, grantJSON{g.Domain, g.Topics, g.Keys, rightsOf(g)})
	}
	return object
}

func printUsers(w io.Writer, asJSON bool, users ...lanemq.User) error {
	var objects []userJSON
	rows := newTable("USER", "TOPICS", "KEYS", "RIGHTS", "RATE")
	for _, user := range users {
		objects = append(objects, toUserJSON(user))
		if len(user.Grants) == 0 {
			rows.add(user.Name, none, none, none, showRate(user.Rate))
		}
		for _, g := range user.Grants {
			rows.add(cmp.Or(user.Name, none), g.Domain+"/"+g.Topics, cmp.Or(g.Keys, "all"), strings.Join(rightsOf(g), ","), showRate(user.Rate))
		}
	}
	if asJSON {
		return printJSON(w, objects...)
	}
	return rows.print(w)
}

// printToken prints nothing else on standard output, so that it can go to a file.
func printToken(cmd *cobra.Command, asJSON bool, user lanemq.User, token string) (err error) {
	if asJSON {
		object := toUserJSON(user)
		object.Token = token
		err = printJSON(cmd.OutOrStdout(), object)
	} else if _, err = fmt.Fprintln(cmd.OutOrStdout(), token); err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "that is the token of user %s; nothing can show it again\n", user.Name)
	}
	if err != nil {
		return fmt.Errorf("the new token cannot be printed: %w; get another with lanemq user rotate %s", err, user.Name)
	}
	return nil
}
