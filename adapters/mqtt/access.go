package mqtt

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/lanemq/lanemq"
)

// The broker checks each call, so a right ends when it says so. But an idle
// connection and a session whose device is away make no calls: those are looked
// for every accessInterval, and accessPause later for each user.
const (
	accessInterval = time.Second
	accessPause    = 2 * time.Millisecond
	// rootUser is the nodes' own token's, which no list has.
	rootUser = "root"
)

// authenticate takes the password for a token. Its errors never quote the user
// name either, which may be a token in the wrong place.
func (c *conn) authenticate(p *v5.Connect) (err error) {
	s, who := c.server, credentials{token: string(p.Password)}
	c.identity, err = s.own.WithToken(who.token).Admin().Identity(c.ctx)
	switch unknown := errors.Is(err, lanemq.ErrUnauthenticated); {
	case unknown && who.token == "":
		err = because(v5.ConnackNotAuthorized, "the password must be a token")
	case unknown:
		err = because(v5.ConnackBadUsernameOrPassword, "the password is no token, or has been revoked")
	case err != nil:
		return err
	case c.identity.Name == "":
		who = credentials{}
	case p.Username != "" && p.Username != c.identity.Name:
		err = because(v5.ConnackBadUsernameOrPassword, "the user name is not that of the token")
	}
	if err != nil {
		s.count.unauthenticated.Add(1)
		return err
	}
	c.user, err = s.users.hold(who)
	return err
}

// watchConnections ends those whose token or grants are no longer what they connected with.
func (s *Server) watchConnections(ctx context.Context) {
	s.every(ctx, accessInterval, "check its devices' tokens", func() error {
		for u, conns := range s.connsByUser() {
			now, err := u.client.Admin().Identity(ctx)
			if err != nil && !errors.Is(err, lanemq.ErrUnauthenticated) {
				return err
			}
			for _, c := range conns {
				if err != nil {
					c.end(errRevoked)
				} else if !slices.Equal(now.Grants, c.identity.Grants) {
					c.end(errRightsChanged)
				}
			}
			pause(ctx, accessPause)
		}
		return nil
	})
}

func (s *Server) connsByUser() map[*user][]*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	byUser := map[*user][]*conn{}
	for _, c := range s.conns {
		if c.accepted.Load() {
			byUser[c.user] = append(byUser[c.user], c)
		}
	}
	return byUser
}

// roll has the users' grants, by name.
type roll map[string][]lanemq.Grant

// readRoll returns nil if the broker does not authenticate.
func (s *Server) readRoll(ctx context.Context) (roll, error) {
	if self, err := s.own.Admin().Identity(ctx); err != nil || self.Name == "" {
		return nil, err
	}
	listed, err := s.own.Admin().Users(ctx)
	r := roll{rootUser: {{Domain: "*", Topics: "*", Admin: true}}}
	for _, u := range listed {
		r[u.Name] = u.Grants
	}
	return r, err
}

// allows reports whether a session has a user, and nothing that this may not read.
func (r roll) allows(state *sessionState) bool {
	grants, exists := r[state.User]
	return exists && !slices.ContainsFunc(state.Subscriptions, func(sub subscription) bool {
		_, lost := sub.within(grants)
		return len(lost) > 0
	})
}

// watchSessions keeps those whose devices are away from collecting what their users
// may no longer read. It reads them all, so it waits for the roll to change, or for
// pruneInterval: a user may have come and gone between two looks.
func (s *Server) watchSessions(ctx context.Context) {
	var swept roll
	var sweptAt time.Time
	s.every(ctx, accessInterval, "hold sessions to their users' rights", func() error {
		now, err := s.readRoll(ctx)
		if err != nil || now == nil {
			return err
		}
		defer pause(ctx, time.Duration(len(now))*accessPause)
		if maps.EqualFunc(now, swept, slices.Equal) && time.Since(sweptAt) < pruneInterval {
			return nil
		}
		swept = nil
		finished, err := s.sweep(ctx, now)
		if finished && err == nil {
			swept, sweptAt = now, time.Now()
		}
		return err
	})
}

// sweep is not finished while a session that it would change has a connection, which is about to end.
func (s *Server) sweep(ctx context.Context, r roll) (finished bool, _ error) {
	var suspects []lanemq.Record
	finished = true
	for record, err := range s.records.All(ctx, sessionPrefix) {
		var state sessionState
		switch {
		case err != nil:
			return false, err
		case json.Unmarshal(record.Value, &state) != nil || r.allows(&state):
		case state.connected():
			finished = false
		default:
			suspects = append(suspects, lanemq.Record{Key: record.Key, Version: record.Version})
		}
	}
	if len(suspects) == 0 {
		return finished, nil
	}
	// A session may be newer than the first roll, and have its rights from a later change.
	r, err := s.readRoll(ctx)
	if err != nil || r == nil {
		return false, err
	}
	var errs []error
	for _, suspect := range suspects {
		if err := s.curtail(ctx, suspect, r); err != nil {
			finished, errs = false, append(errs, ignoring(lanemq.ErrConflict, err))
		}
	}
	return finished, errors.Join(errs...)
}

// curtail ends a session whose user is gone, or takes from it what that may not read.
func (s *Server) curtail(ctx context.Context, seen lanemq.Record, r roll) error {
	var state sessionState
	switch version, err := load(ctx, s.records, seen.Key, &state); {
	case err != nil || version == 0 || r.allows(&state):
		return err
	case version != seen.Version:
		return lanemq.ErrConflict
	}
	grants, exists := r[state.User]
	var err error
	if exists {
		for i := 0; i < len(state.Subscriptions) && err == nil; i++ {
			state.Subscriptions[i], _, err = s.trim(ctx, state.ID, state.Subscriptions[i], grants)
		}
		// Should the right return, a new group has the name, and none of the messages.
		for i, f := range state.Flights {
			if !slices.ContainsFunc(state.Subscriptions, func(sub subscription) bool { return sub.hasGroup(f.Group) }) {
				state.Flights[i].place = place{}
			}
		}
		if err == nil {
			_, err = store(ctx, s.records, seen.Key, &state, seen.Version, ttl(state.Expiry, 0))
		}
	} else if err = s.discard(ctx, &state); err == nil {
		err = s.records.remove(ctx, seen.Key, seen.Version)
	}
	if err == nil {
		s.noteCurtailed(seen.Key)
	}
	return err
}

func (s *Server) noteCurtailed(key string) {
	s.count.sessionsCurtailed.Add(1)
	s.log.Warn("an MQTT session has lost what its user may no longer read", "session", key)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
