package mqtt

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

const (
	// never is the session expiry of one that does not.
	never = math.MaxUint32
	// maxTTL is in seconds. What is to last longer lasts for good.
	maxTTL = 10 * 366 * 24 * 60 * 60
)

// sessionState is a session's record. Whoever swaps in its Conn owns it.
type sessionState struct {
	// ID is new for each session that a client ID has, and Term counts its connections.
	ID   uuid.UUID
	Term uint32
	// User is a name. No record has a token.
	User string `json:",omitempty"`
	// Conn is the connection that has it, and Server that one's. Without one, they are
	// zero and the record has a TTL.
	Server uuid.UUID `json:",omitzero"`
	Conn   uuid.UUID `json:",omitzero"`
	// Expiry is in seconds. With 0, the session ends with its connection.
	Expiry        uint32
	Will          *will          `json:",omitempty"`
	Subscriptions []subscription `json:",omitempty"`
	Generations   generations    `json:",omitempty"`
	Flights       []savedFlight  `json:",omitempty"`
}

func (s *sessionState) connected() bool { return s.Conn != uuid.Nil }

// ttl is 0 for an expiry that never comes.
func ttl(expiry uint32, slack time.Duration) time.Duration {
	if expiry > maxTTL {
		return 0
	}
	return seconds(expiry) + slack
}

// session is a connection's copy of its record.
type session struct {
	key string

	mu sync.Mutex // guards sessionState. Only the connection's reader changes it
	sessionState

	asked atomic.Uint64 // counts the calls to save
	// saving guards these. The record has the changes before the first covered calls.
	saving           sync.Mutex
	version, covered uint64
}

// save makes the changes so far durable, if the session can be resumed.
func (c *conn) save() bool { return !c.persistent || c.saveAny() }

// saveAny shares a write among calls that come together. A failure ends the connection.
func (c *conn) saveAny() bool {
	s := &c.session
	call := s.asked.Add(1)
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.covered >= call {
		return true
	}
	calls, state := s.asked.Load(), c.snapshot()
	version, err := store(c.ctx, c.server.records, s.key, &state, s.version, 0)
	switch {
	case err == nil:
		s.version, s.covered = version, calls
	case errors.Is(err, lanemq.ErrConflict):
		c.end(errTakenOver)
	default:
		c.end(unavailable(err))
	}
	return err == nil
}

func (c *conn) snapshot() sessionState {
	c.session.mu.Lock()
	state := c.session.sessionState
	state.Subscriptions = append([]subscription(nil), state.Subscriptions...)
	state.Generations = append(generations(nil), state.Generations...)
	c.session.mu.Unlock()
	state.Flights = c.flights.saved()
	return state
}

// claim makes the client ID's session this connection's: the one that it has, if
// resume is set, or else a new one. It reports which.
func (c *conn) claim(resume bool, expiry uint32, will *will) (present bool, _ error) {
	s, key := c.server, c.session.key
	err := untilSwapped(c.ctx, func() error {
		var state sessionState
		version, err := load(c.ctx, s.records, key, &state)
		if err == nil && state.connected() {
			if err = s.takeOver(c.ctx, key, &state); err == nil {
				state = sessionState{}
				version, err = load(c.ctx, s.records, key, &state)
			}
		}
		switch present = version != 0 && resume; {
		case err != nil:
			return err
		case state.connected():
			return lanemq.ErrConflict
		case present:
			err = s.cancelWill(c.ctx, state.Will)
		default:
			err = s.discard(c.ctx, &state)
			state = sessionState{ID: uuid.New(), User: c.identity.Name}
		}
		if err != nil {
			return err
		}
		state.Term++
		state.Server, state.Conn, state.Expiry, state.Will = c.life.id, c.id, expiry, will
		c.session.sessionState, c.claimed = state, true
		c.flights.restore(state.Flights)
		c.session.version, err = store(c.ctx, s.records, key, &state, version, 0)
		return err
	})
	return present, err
}

// takeOver ends the connection that has a session, and waits until it has
// released that. If its server does not answer, it releases it in its place.
func (s *Server) takeOver(ctx context.Context, key string, old *sessionState) error {
	if local := s.conn(old.Conn); local != nil {
		local.end(errTakenOver)
		select {
		case <-local.done:
		case <-ctx.Done():
		}
		return s.release(ctx, key, old.Conn, nil)
	}
	server, err := s.records.Get(ctx, serverKey(old.Server))
	if err == nil && string(server.Value) == string(alive) {
		_, err = s.producer.Publish(ctx, lanemq.Message{Topic: StateTopic, Key: server.Key, Payload: old.Conn[:]})
		for polls, deadline := 1, time.Now().Add(s.cfg.Lease/2); err == nil && time.Now().Before(deadline); polls++ {
			retries.Wait(ctx, min(polls, 4))
			var state sessionState
			if _, err = load(ctx, s.records, key, &state); state.Conn != old.Conn {
				return err
			}
		}
	}
	if err != nil {
		return err
	}
	return s.release(ctx, key, old.Conn, nil)
}

func (s *Server) hearOfTakeover(_ context.Context, d *lanemq.Delivery) error {
	if id, err := uuid.FromBytes(d.Payload); err == nil {
		if c := s.conn(id); c != nil {
			c.end(errTakenOver)
		}
	}
	return nil
}

// release puts a session away after its connection has ended, unless that no
// longer has it. last is what the connection knew, or nil if its server is dead.
// The record changes last, so whoever finds it half done does it again.
func (s *Server) release(ctx context.Context, key string, conn uuid.UUID, last *sessionState) error {
	return untilSwapped(ctx, func() error {
		var state sessionState
		version, err := load(ctx, s.records, key, &state)
		if err != nil || state.Conn != conn {
			return err
		}
		if last != nil {
			state = *last
		}
		if state.Will, err = s.sendWill(ctx, state.Will, state.Expiry); err != nil {
			return err
		}
		if state.Expiry == 0 {
			state.Will = nil // if it waits for another try, its timer has it
			if err := s.discard(ctx, &state); err != nil {
				return err
			}
			return s.records.remove(ctx, key, version)
		}
		state.Server, state.Conn = uuid.Nil, uuid.Nil
		_, err = store(ctx, s.records, key, &state, version, ttl(state.Expiry, 0))
		if errors.Is(err, lanemq.ErrTooLarge) && last != nil {
			last = nil // what was saved is all that the device was promised
			return lanemq.ErrConflict
		}
		return err
	})
}

// discard clears away what a session has beside its record.
func (s *Server) discard(ctx context.Context, state *sessionState) error {
	if state.Will != nil {
		// One that is refused is left to its timer.
		if err := s.fireWill(ctx, state.Will); err != nil && !failedAs(err, lanemq.ErrFull) {
			return err
		}
	}
	for _, sub := range state.Subscriptions {
		if err := s.dropParts(ctx, state.ID, sub, sub.Parts); err != nil {
			return err
		}
	}
	return nil
}
