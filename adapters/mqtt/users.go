package mqtt

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	// userBufferBytes bounds one user's messages on their way to the broker. Its devices then wait.
	userBufferBytes = 16 << 20
	// keepStream is short because each device may be a user of its own.
	keepStream = time.Second
	// A partition remembers each producer for an hour, and only so many. So a user
	// outlasts its connections for keepUnused, unless maxUnused others do already.
	keepUnused = time.Hour
	maxUnused  = 20_000
)

// credentials have a device's token, or else a name for when the device is gone.
// Both are empty on a broker that does not authenticate.
type credentials struct{ token, name string }

// user calls the broker for all the devices that have the same credentials, over
// the server's own connections.
type user struct {
	client   *lanemq.Client
	producer *lanemq.Producer
	throttle throttle

	// The lock of its users guards these.
	holders  int
	lastHeld time.Time
}

type users struct {
	own *lanemq.Client

	mu  sync.Mutex
	all map[credentials]*user
}

// hold returns a user, which stays open until letGo.
func (us *users) hold(who credentials) (*user, error) {
	us.mu.Lock()
	defer us.mu.Unlock()
	u := us.all[who]
	if u == nil {
		// To impersonate no name would be to act with the server's own rights.
		client := us.own.WithToken(who.token)
		if who.name != "" {
			client = us.own.Impersonate(who.name)
		}
		producer, err := client.NewProducer(lanemq.ProducerConfig{BufferBytes: userBufferBytes, KeepStream: keepStream})
		if err != nil {
			return nil, err
		}
		u = &user{client: client, producer: producer}
		us.all[who] = u
	}
	u.holders++
	return u, nil
}

func (us *users) letGo(u *user) {
	us.mu.Lock()
	defer us.mu.Unlock()
	u.holders--
	u.lastHeld = time.Now()
}

// closeUnused spares up to so many that have been held lately.
func (us *users) closeUnused(spare int) error {
	var unused []*user
	us.mu.Lock()
	for who, u := range us.all {
		if u.holders > 0 {
			continue
		}
		if spare > 0 && time.Since(u.lastHeld) < keepUnused {
			spare--
			continue
		}
		delete(us.all, who)
		unused = append(unused, u)
	}
	us.mu.Unlock()
	var errs []error
	for _, u := range unused {
		errs = append(errs, u.client.Close())
	}
	return errors.Join(errs...)
}

func (s *Server) pruneUsers(ctx context.Context) {
	s.every(ctx, time.Minute, "close the producers of users that have left", func() error { return s.users.closeUnused(maxUnused) })
}
