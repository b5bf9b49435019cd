package cluster

import (
	"bytes"
	"context"
	"crypto/sha256"
	"sort"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// maxUsers refuses to make more.
	maxUsers = 100_000
	// usersPageBytes ends a page. The user that passes it still goes in.
	usersPageBytes = 512 << 10
)

// Users is the node's view of them, which is at most a round old.
func (c *Cluster) Users() auth.Users { return c.catalog }

// PutUser makes or replaces one.
func (c *Cluster) PutUser(ctx context.Context, request *wire.PutUserRequest) error {
	asked, hash := request.GetUser(), request.GetTokenHash()
	if refusal := auth.CheckUser(asked); refusal != nil {
		return refusal
	}
	if len(hash) != 0 && len(hash) != sha256.Size {
		return wire.Errorf(wire.Code_CODE_INVALID, "the token's hash has %d bytes, not %d", len(hash), sha256.Size)
	}
	return c.change(ctx, func() (*catalog.Entry, error) {
		u := c.catalog.User(asked.GetName())
		keepsToken := len(hash) == 0 || bytes.Equal(hash, u.TokenHash)
		switch {
		case !u.Exists() && keepsToken:
			return nil, wire.Errorf(wire.Code_CODE_NOT_FOUND, "there is no user %s", u.Name)
		case u.Exists() && !keepsToken && request.GetCreate():
			return nil, wire.Errorf(wire.Code_CODE_EXISTS, "there is a user %s", u.Name)
		case !u.Exists() && c.catalog.UserCount() >= maxUsers:
			return nil, wire.Errorf(wire.Code_CODE_FULL, "the broker has its limit of %d users", maxUsers)
		case !keepsToken && c.catalog.UserWith(hash).Exists():
			return nil, wire.Errorf(wire.Code_CODE_EXISTS, "another user has that token")
		case keepsToken && proto.Equal(asked, u.Profile.User):
			return nil, nil
		case !keepsToken:
			u.TokenHash = hash
		}
		u.Profile.User = asked
		return new(u.Entry()), nil
	})
}

// DeleteUser succeeds if there is none.
func (c *Cluster) DeleteUser(ctx context.Context, name string) error {
	return c.change(ctx, func() (*catalog.Entry, error) {
		u := c.catalog.User(name)
		if !u.Exists() {
			return nil, nil
		}
		u.TokenHash = nil
		return new(u.Entry()), nil
	})
}

// ListUsers returns a page of those after a name.
func (c *Cluster) ListUsers(ctx context.Context, after string) (page []*wire.User, _ error) {
	err := c.Refresh(ctx)
	names := c.catalog.UserNames()
	for i, size := sort.Search(len(names), func(i int) bool { return names[i] > after }), 0; i < len(names) && size < usersPageBytes; i++ {
		if u := c.catalog.User(names[i]); u.Exists() {
			page, size = append(page, u.Profile.User), size+proto.Size(u.Profile.User)
		}
	}
	return page, err
}
