// Package redis is a dedup store in Redis: one server, a primary that Sentinels
// watch, or a Cluster. go-redis sends a command again when its reply is lost,
// so every script may run twice.
package redis

import (
	"context"
	"crypto/tls"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/redisurl"
)

var (
	//go:embed scripts/state.lua
	stateLua string
	//go:embed scripts/lookup.lua
	lookupLua string
	//go:embed scripts/add.lua
	addLua string
	//go:embed scripts/expire.lua
	expireLua string

	lookupScript = redis.NewScript(stateLua + lookupLua)
	addScript    = redis.NewScript(stateLua + addLua)
	expireScript = redis.NewScript(stateLua + expireLua)
)

var errReplica = errors.New("the server is a replica")

// unfitError says why a server is refused. It wraps nothing, as go-redis would
// keep only what is wrapped.
type unfitError string

func (e unfitError) Error() string { return string(e) }

// Store implements [window.Store]. It compares the first 112 bits of an ID.
type Store struct {
	name   string
	client redis.UniversalClient
	log    *slog.Logger
	calls  sync.WaitGroup
	// unvetted is set once a server has refused INFO.
	unvetted atomic.Bool
}

var _ window.Store = (*Store)(nil)

// New checks a URL of package redisurl. The first call that needs to connects.
func New(url string, log *slog.Logger) (*Store, error) {
	config, err := redisurl.Parse(url)
	if err != nil {
		return nil, err
	}
	s := &Store{name: config.Name(), log: log.With("dedup", config.Name())}
	s.client = config.NewClient(func(ctx context.Context, conn *redis.Conn) error { return s.vet(ctx, conn) })
	return s, nil
}

// Name is the URL, with no credentials.
func (s *Store) Name() string { return s.name }

// vet asks INFO, because managed services forbid CONFIG. A Sentinel has neither field.
func (s *Store) vet(ctx context.Context, server redis.Cmdable) error {
	info, err := server.Info(ctx).Result()
	if redis.IsPermissionError(err) {
		s.unvetted.Store(true)
		s.log.Warn("cannot tell whether Redis evicts keys, as its user may not run INFO", "error", err)
		return nil
	}
	_, asCluster := s.client.(*redis.ClusterClient)
	for line := range strings.Lines(info) {
		switch field, value, _ := strings.Cut(strings.TrimSpace(line), ":"); {
		case field == "maxmemory_policy" && value != "noeviction":
			return unfitError("the server may evict keys, and with them dedup IDs: set its maxmemory-policy to noeviction (it is " + value + ")")
		case field == "cluster_enabled" && value == "1" && !asCluster:
			return unfitError("the server is part of a Cluster: use redis+cluster://")
		}
	}
	return err
}

// Check implements [window.Store].
func (s *Store) Check(ctx context.Context) error {
	_, err := s.call(ctx, func() (string, error) {
		if cluster, ok := s.client.(*redis.ClusterClient); ok {
			return "", cluster.ForEachMaster(ctx, func(ctx context.Context, server *redis.Client) error {
				// A dead primary stays on the list after its replica has taken over.
				if err := s.vet(ctx, server); needsOperator(err) {
					return err
				}
				return nil
			})
		}
		return "", s.vet(ctx, s.client)
	})
	if err == nil {
		_, _, err = s.Lookup(ctx, window.Partition{}, nil)
	}
	return err
}

// Close implements [window.Store].
func (s *Store) Close() error {
	defer s.calls.Wait()
	return s.client.Close()
}

func (s *Store) run(ctx context.Context, script *redis.Script, p window.Partition, args ...any) (string, error) {
	return s.call(ctx, func() (string, error) { return script.Run(ctx, s.client, []string{key(p)}, args...).Text() })
}

// call returns when ctx ends. go-redis, once it waits for a reply, heeds only
// the deadline, so f may run on until its own timeout, and must share no memory
// with the caller.
func (s *Store) call(ctx context.Context, f func() (string, error)) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", s.explain(err)
	}
	var reply string
	done := make(chan error, 1)
	s.calls.Go(func() {
		var err error
		reply, err = f()
		if cluster, ok := s.client.(*redis.ClusterClient); ok && err != nil && !needsOperator(err) {
			cluster.ReloadState(ctx) // A dead server redirects nobody to its successor.
		}
		done <- err
	})
	select {
	case err := <-done:
		return reply, s.explain(err)
	case <-ctx.Done():
		return "", s.explain(ctx.Err())
	}
}

func (s *Store) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case needsOperator(err):
		return fmt.Errorf("the dedup store %s: %w", s.name, err)
	case isReadOnly(err): // It may be about to be promoted, or its name to move.
		err = fmt.Errorf("%w: %w", errReplica, err)
	case errors.Is(err, redis.Nil):
		err = errors.New("no Sentinel knows a primary of that name")
	}
	return fmt.Errorf("%w: %s: %w", window.ErrUnreachable, s.name, err)
}

// passing are the refusals that a server gives only for a time.
var passing = []string{
	"LOADING ", "BUSY ", "MASTERDOWN ", "CLUSTERDOWN ", "TRYAGAIN ", "NOREPLICAS ", "MOVED ", "ASK ", "NOSCRIPT ", "max number of clients", cannotSave,
}

// cannotSave answers every write from a failed snapshot or log write, as on a full disk, until one succeeds.
const cannotSave = "MISCONF "

func needsOperator(err error) bool {
	_, unfit := errors.AsType[unfitError](err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || unfit {
		return true
	}
	refusal, ok := errors.AsType[redis.Error](err)
	return ok && !errors.Is(err, redis.Nil) && !isReadOnly(err) &&
		!slices.ContainsFunc(passing, func(prefix string) bool { return redis.HasErrorPrefix(refusal, prefix) })
}

// isReadOnly looks within the text, where Redis 6 puts the errors of a script's commands.
func isReadOnly(err error) bool { return strings.Contains(err.Error(), "READONLY ") }
