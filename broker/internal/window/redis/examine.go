package redis

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/diagnosis"
)

// Examine reports the outcome of [Store.Check], which changes nothing.
func (s *Store) Examine(ctx context.Context, r *diagnosis.Report) {
	err := s.Check(ctx)
	unfit, isUnfit := errors.AsType[unfitError](err)
	switch {
	case isUnfit:
		r.Fail("settings", string(unfit), "correct that, in the server's configuration file too; until then no node starts on it")
	case errors.Is(err, errReplica):
		r.Fail("connection", err.Error(), "name the primary in the URL, or its Sentinels with redis+sentinel://")
	case redis.HasErrorPrefix(err, cannotSave):
		r.Fail("connection", err.Error(), "see to Redis's disk, or turn its persistence off; until then messages with a dedup ID are refused")
	case errors.Is(err, window.ErrUnreachable):
		r.Fail("connection", err.Error(), "start Redis, or correct the URL; until then messages with a dedup ID are refused")
	case err != nil:
		r.Fail("connection", err.Error(), "check the URL's user, password and tls_ca, and that the user may run scripts")
	case s.unvetted.Load():
		r.Pass("connection", "a primary")
		r.Warn("settings", "the eviction policy is unknown, as the user may not run INFO", "allow it INFO, or see for yourself that maxmemory-policy is noeviction")
	default:
		r.Pass("connection", "a primary")
		r.Pass("settings", "it evicts no keys")
	}
}
