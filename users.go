package lanemq

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/lanemq/lanemq/internal/wire"
)

// User is who a token stands for. Managing users takes every right.
type User struct {
	// Name is like a group's. "root" stands for the nodes' own token.
	Name string
	// Grants add up. At most 64.
	Grants []Grant
	// Rate bounds what the user publishes, to all topics together.
	Rate Rate
}

// Grant gives rights on some topics.
type Grant struct {
	// Domain and Topics are names in which * matches any text. "shop" has none of
	// its tiers, and "shop~*" has all.
	Domain, Topics string
	// Keys, if set, is an MQTT topic filter that limits Publish and Consume. The
	// user may publish only keys that it matches, and read only through a
	// [Filter.MQTT] that matches no others.
	Keys string
	// Publish includes deciding the user's own halves. Consume includes making and
	// deleting groups, and seeing their lanes and dead messages.
	Publish, Consume bool
	// Admin includes the other two, and all else that can be done to a topic. With
	// * for Topics it is the right on the domain too, and with * for both it is
	// every right.
	Admin bool
}

func (u User) toWire() *wire.User {
	sent := &wire.User{Name: wire.Reason(u.Name), Rate: u.Rate.toWire()}
	for _, g := range u.Grants {
		sent.Grants = append(sent.Grants, &wire.Grant{
			Domain: wire.Reason(g.Domain), Topics: wire.Reason(g.Topics), Keys: g.Keys, Publish: g.Publish, Consume: g.Consume, Admin: g.Admin,
		})
	}
	return sent
}

func toUser(u *wire.User) User {
	read := User{Name: u.GetName(), Rate: toRate(u.GetRate())}
	for _, g := range u.GetGrants() {
		read.Grants = append(read.Grants, Grant{
			Domain: g.GetDomain(), Topics: g.GetTopics(), Keys: g.GetKeys(), Publish: g.GetPublish(), Consume: g.GetConsume(), Admin: g.GetAdmin(),
		})
	}
	return read
}

// Identity returns the client's own user, or fails with [ErrUnauthenticated]. On
// a broker that does not authenticate, that has no name and every right.
func (a *Admin) Identity(ctx context.Context) (User, error) {
	response, err := ask(ctx, a.client, &wire.DescribeCallerRequest{}, wire.AdminServiceClient.DescribeCaller)
	return toUser(response.GetUser()), err
}

// CreateUser makes a user and returns its token, which the broker never sees and
// cannot tell again. It fails with [ErrExists] if the name is taken.
func (a *Admin) CreateUser(ctx context.Context, user User) (token string, _ error) {
	return a.issueToken(ctx, user, true)
}

// ReplaceToken makes or replaces a user, with a new token. The old one is refused from then on.
func (a *Admin) ReplaceToken(ctx context.Context, user User) (token string, _ error) {
	return a.issueToken(ctx, user, false)
}

func (a *Admin) issueToken(ctx context.Context, user User, create bool) (string, error) {
	token := "lanemq_" + rand.Text()
	hash := wire.HashToken(token)
	err := a.putUser(ctx, user, &wire.PutUserRequest{TokenHash: hash[:], Create: create})
	if errors.Is(err, ErrUnauthenticated) && !create {
		// If the token was the client's own, the refusal may be of a resend, and the change made.
		if holder, _ := a.client.WithToken(token).Admin().Identity(ctx); holder.Name == user.Name && holder.Name != "" {
			return token, nil
		}
	}
	if err != nil {
		return "", err
	}
	return token, nil
}

// UpdateUser replaces all of a user but its token, or fails with [ErrNotFound].
// The user's streams connect again, and those that it may no longer have end.
func (a *Admin) UpdateUser(ctx context.Context, user User) error {
	return a.putUser(ctx, user, &wire.PutUserRequest{})
}

func (a *Admin) putUser(ctx context.Context, user User, request *wire.PutUserRequest) error {
	for _, g := range user.Grants {
		if refusal := wire.CheckKey(g.Keys); refusal != nil {
			return fromWire(refusal)
		}
	}
	request.User = user.toWire()
	_, err := ask(ctx, a.client, request, wire.AdminServiceClient.PutUser)
	return err
}

// DeleteUser revokes a user's token, if there is such a user, and ends its streams.
func (a *Admin) DeleteUser(ctx context.Context, name string) error {
	if refusal := wire.CheckName("user", name); refusal != nil {
		return fromWire(refusal)
	}
	_, err := ask(ctx, a.client, &wire.DeleteUserRequest{Name: name}, wire.AdminServiceClient.DeleteUser)
	return err
}

// Users lists every user, by name.
func (a *Admin) Users(ctx context.Context) (all []User, _ error) {
	for request := new(wire.ListUsersRequest); ; {
		page, err := ask(ctx, a.client, request, wire.AdminServiceClient.ListUsers)
		if len(page.GetUsers()) == 0 {
			return all, err
		}
		for _, u := range page.GetUsers() {
			all, request.After = append(all, toUser(u)), u.GetName()
		}
	}
}
