package mqtt

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
)

const (
	beatsPerLease = 6
	// maxReleases is how many of a dead server's sessions are released at once.
	maxReleases = 64
	// noticesIdle is when the broker deletes a dead server's group.
	noticesIdle = 10 * time.Minute
	willsGroup  = "mqtt.wills"
)

var alive, dead = []byte("alive"), []byte("dead")

// life is one lease of a server, under an ID that its sessions name.
//
// A server swaps its record beatsPerLease times a lease, and looks at the others'
// as often. Having seen one version for a whole lease, it marks that record
// dead, releases the sessions that name it, and deletes it. Should it die too,
// the record stays unchanged and a third does the same. A server that finds
// itself marked drops its connections, and begins another life.
//
// A record with a TTL would not do: after an outage of the broker every server
// would seem dead, and every will would be published.
type life struct {
	id      uuid.UUID
	version uint64
	ctx     context.Context // the parent of its connections'
	end     context.CancelCauseFunc
	// notices hears of takeovers, and wills of the wills that fall due.
	notices, wills *lanemq.Consumer
	// unreleased means that a session still names it.
	unreleased atomic.Bool
}

func serverKey(id uuid.UUID) string    { return serverPrefix + id.String() }
func noticesGroup(id uuid.UUID) string { return "mqtt.server." + id.String() }

func (s *Server) beginLife(ctx context.Context) (err error) {
	l := &life{id: uuid.New()}
	l.ctx, l.end = context.WithCancelCause(s.ctx)
	l.notices, err = s.own.Consume(ctx, lanemq.ConsumerConfig{
		Topic: StateTopic, Group: noticesGroup(l.id), Start: lanemq.Latest(), Concurrency: 1,
		Filter: lanemq.Filter{KeyPattern: serverKey(l.id)}, Limits: &lanemq.GroupLimits{Idle: noticesIdle},
	}, s.hearOfTakeover)
	if err == nil {
		l.wills, err = s.own.Consume(ctx, lanemq.ConsumerConfig{
			Topic: StateTopic, Group: willsGroup, Filter: lanemq.Filter{KeyPattern: willPrefix + "*"}, Grace: time.Second,
		}, s.hearOfWill)
	}
	if err == nil {
		l.version, err = s.records.Swap(ctx, lanemq.Record{Key: serverKey(l.id), Value: alive}, 0)
	}
	if err != nil {
		l.close(err)
		return fmt.Errorf("joining the other MQTT servers: %w", err)
	}
	s.life.Store(l)
	return nil
}

func (l *life) close(cause error) {
	l.end(cause)
	for _, consumer := range []*lanemq.Consumer{l.notices, l.wills} {
		if consumer != nil {
			_ = consumer.Close() // both kinds of notice are safe to repeat
		}
	}
}

// retire ends a life whose connections have ended.
func (s *Server) retire(l *life) error {
	l.close(errShuttingDown)
	if l.unreleased.Load() {
		return errors.New("mqtt: the broker did not answer, so another server will have to publish some wills")
	}
	// What is left, other servers and the group's limit clear away.
	ctx, cancel := context.WithTimeout(s.ctx, closeGrace)
	defer cancel()
	if record, err := s.records.Get(ctx, serverKey(l.id)); err == nil {
		_ = s.forgetServer(ctx, l.id, record.Version)
	}
	return nil
}

func (s *Server) forgetServer(ctx context.Context, id uuid.UUID, version uint64) error {
	if err := s.deleteGroup(ctx, StateTopic, noticesGroup(id)); err != nil {
		return err
	}
	return s.records.remove(ctx, serverKey(id), version)
}

// every calls do until ctx ends, and logs the first of its failures in a row.
// The wait is between the calls, so that those after a slow one do not bunch up.
func (s *Server) every(ctx context.Context, wait time.Duration, what string, do func() error) {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for failed := false; ; timer.Reset(wait) {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		err := do()
		if err != nil && !failed && ctx.Err() == nil {
			s.log.Warn("the MQTT server cannot "+what, "error", err)
		}
		failed = err != nil
	}
}

func (s *Server) keepLease(ctx context.Context) {
	s.every(ctx, s.cfg.Lease/beatsPerLease, "renew its lease", func() error {
		l := s.life.Load()
		if l == nil {
			return s.beginLife(ctx)
		}
		err := s.renew(ctx, l)
		if errors.Is(err, errLeaseLost) {
			s.life.Store(nil)
			l.close(err)
		}
		return err
	})
}

func (s *Server) renew(ctx context.Context, l *life) error {
	select {
	case <-l.notices.Done():
		return errLeaseLost
	case <-l.wills.Done():
		return errLeaseLost
	default:
	}
	version, err := s.records.Swap(ctx, lanemq.Record{Key: serverKey(l.id), Value: alive, Version: l.version}, 0)
	if errors.Is(err, lanemq.ErrConflict) {
		// Perhaps only an answer was lost.
		var record lanemq.Record
		if record, err = s.records.Get(ctx, serverKey(l.id)); err == nil && !bytes.Equal(record.Value, alive) {
			return errLeaseLost
		}
		version = record.Version
	}
	if err == nil {
		l.version = version
	}
	return err
}

// sighting is a version of a server's record, and how often in a row it was seen.
type sighting struct {
	version uint64
	times   int
}

func (s *Server) watchServers(ctx context.Context) {
	var last map[string]sighting
	s.every(ctx, s.cfg.Lease/beatsPerLease, "watch the others", func() error {
		before, began := last, time.Now()
		last = nil
		now := map[string]sighting{}
		for record, err := range s.records.All(ctx, serverPrefix) {
			if err != nil {
				return err
			}
			seen := sighting{version: record.Version}
			if before[record.Key].version == record.Version {
				seen.times = before[record.Key].times + 1
			}
			now[record.Key] = seen
		}
		if time.Since(began) > s.cfg.Lease/2 {
			return nil // the broker was away, for the others too
		}
		last = now
		var errs []error
		for key, seen := range now {
			if l := s.life.Load(); seen.times >= beatsPerLease && (l == nil || key != serverKey(l.id)) {
				errs = append(errs, s.bury(ctx, key, seen.version))
			}
		}
		return errors.Join(errs...)
	})
}

// bury releases the sessions of a server that has been silent for a lease.
func (s *Server) bury(ctx context.Context, key string, version uint64) error {
	id, err := uuid.Parse(strings.TrimPrefix(key, serverPrefix))
	if err == nil {
		version, err = s.records.Swap(ctx, lanemq.Record{Key: key, Value: dead, Version: version}, 0)
	}
	if err != nil {
		return ignoring(lanemq.ErrConflict, err)
	}
	s.log.Warn("an MQTT server is silent; publishing its devices' wills", "server", id)
	var releases errgroup.Group
	releases.SetLimit(maxReleases)
	for record, err := range s.records.All(ctx, sessionPrefix) {
		var state sessionState
		if err != nil {
			return errors.Join(err, releases.Wait())
		} else if json.Unmarshal(record.Value, &state) == nil && state.Server == id {
			releases.Go(func() error { return s.release(ctx, record.Key, state.Conn, nil) })
		}
	}
	if err := releases.Wait(); err != nil {
		return err
	}
	return ignoring(lanemq.ErrConflict, s.forgetServer(ctx, id, version))
}

func ignoring(harmless, err error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
