package catalog

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/lanemq/lanemq/internal/wire"
)

const userPrefix = "user/"

// User is a user's entry. One that the catalog has returned must not be changed.
type User struct {
	Name    string `json:"-"`
	Version uint64 `json:"-"`
	// TokenHash is empty unless the user exists.
	TokenHash []byte  `json:"token_sha256"`
	Profile   Profile `json:"user"`
	// Current ends when the entry changes.
	Current context.Context `json:"-"`

	outdate context.CancelFunc
}

// Profile is a user as the protocol has it.
type Profile struct {
	*wire.User
}

// MarshalJSON implements [encoding/json.Marshaler].
func (p Profile) MarshalJSON() ([]byte, error) { return protojson.Marshal(p.User) }

// UnmarshalJSON refuses a field that only a later version knows, since it might narrow a right.
func (p *Profile) UnmarshalJSON(data []byte) error {
	p.User = &wire.User{}
	return protojson.Unmarshal(data, p.User)
}

// Exists is false for a user who was never made or has been deleted.
func (u User) Exists() bool { return len(u.TokenHash) > 0 }

// Entry is the swap that stores u over the version that it was read at.
func (u User) Entry() Entry {
	e := Entry{Key: userPrefix + u.Name, Version: u.Version}
	if u.Exists() {
		e.Value = encode(u)
	}
	return e
}

func (c *Catalog) putUser(name string, e Entry) (err error) {
	var u User
	if e.Value != nil {
		if u, err = decode[User](e); err != nil {
			return err
		}
	}
	if old := c.users[name]; old.Exists() {
		delete(c.byToken, string(old.TokenHash))
		old.outdate()
	}
	if u.Name, u.Version = name, e.Version; u.Exists() {
		u.Current, u.outdate = context.WithCancel(context.Background())
		c.byToken[string(u.TokenHash)] = name
	}
	c.users[name] = u
	return nil
}

// User returns the entry for a name. There is always one, which may not exist.
func (c *Catalog) User(name string) User {
	c.mu.RLock()
	defer c.mu.RUnlock()
	u := c.users[name]
	u.Name = name
	return u
}

// UserWith is User by the hash of a token.
func (c *Catalog) UserWith(tokenHash []byte) User {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.users[c.byToken[string(tokenHash)]]
}

// UserCount counts the users that exist.
func (c *Catalog) UserCount() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.byToken)
}

// UserNames names them, in order.
func (c *Catalog) UserNames() []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Sorted(maps.Values(c.byToken))
}
