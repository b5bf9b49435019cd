// Package auth is the broker's one access check. Adapters call the broker with
// their users' tokens, and a node that forwards a call forwards its token, so
// every request passes here on the node that acts on it. It does no I/O.
package auth

import (
	"context"
	"crypto/subtle"
	"slices"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/wire"
)

// Root is the user of the nodes' own token.
const Root = "root"

var everyRight = []*wire.Grant{{Domain: "*", Topics: "*", Admin: true}}

// Users is where they are found.
type Users interface {
	User(name string) catalog.User
	UserWith(tokenHash []byte) catalog.User
	UserCount() int
}

// Gate tells who a call is from.
type Gate struct {
	// RootToken is empty on a node that does not authenticate.
	RootToken string
	Users     Users
}

// Caller is who a call is from.
type Caller struct {
	// User has no name on a node that does not authenticate.
	*wire.User
	// current has a context for each user that the rights rest on, which ends when
	// that is changed or deleted: the token's holder, and one that it acts for.
	current []context.Context
}

// Outdated reports whether c's rights may have changed since it was authenticated.
func (c Caller) Outdated() bool {
	return slices.ContainsFunc(c.current, func(ctx context.Context) bool { return ctx.Err() != nil })
}

// WhenOutdated calls f, maybe twice, once c is outdated, unless stop comes first.
func (c Caller) WhenOutdated(f func()) (stop func()) {
	var stops []func() bool
	for _, ctx := range c.current {
		stops = append(stops, context.AfterFunc(ctx, f))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// Authenticate never puts the token in its error.
func (g Gate) Authenticate(credentials wire.Credentials) (Caller, *wire.Error) {
	caller, err := g.holderOf(credentials.Token)
	switch {
	case err != nil || credentials.User == "" || g.RootToken == "":
		return caller, err
	case !caller.HasEveryRight():
		return Caller{}, caller.denied("act for another user")
	case credentials.User == Root:
		return Caller{User: &wire.User{Name: Root, Grants: everyRight}, current: caller.current}, nil
	}
	actedFor, err := callerOf(g.Users.User(credentials.User), "the user has been deleted")
	actedFor.current = append(actedFor.current, caller.current...)
	return actedFor, err
}

func (g Gate) holderOf(token string) (Caller, *wire.Error) {
	hash, root := wire.HashToken(token), wire.HashToken(g.RootToken)
	switch {
	case g.RootToken == "" && g.Users.UserCount() > 0:
		return Caller{}, wire.Errorf(wire.Code_CODE_UNAUTHENTICATED, "the broker has users, and this node was started without the root token")
	case g.RootToken == "":
		return Caller{User: &wire.User{Grants: everyRight}}, nil
	case token == "":
		return Caller{}, wire.Errorf(wire.Code_CODE_UNAUTHENTICATED, "the broker needs a token")
	case subtle.ConstantTimeCompare(hash[:], root[:]) == 1:
		return Caller{User: &wire.User{Name: Root, Grants: everyRight}}, nil
	}
	return callerOf(g.Users.UserWith(hash[:]), "the token is wrong, or has been revoked")
}

func callerOf(user catalog.User, otherwise string) (Caller, *wire.Error) {
	if !user.Exists() {
		return Caller{}, wire.Errorf(wire.Code_CODE_UNAUTHENTICATED, "%s", otherwise)
	}
	return Caller{User: user.Profile.User, current: []context.Context{user.Current}}, nil
}

type callerKey struct{}

// Into returns a context from which CallerOf gets c.
func (c Caller) Into(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerOf returns a caller with no rights if ctx has none.
func CallerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}
