package dedup_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestGuardStoresConform(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) { conforms(t, sqlPlace(d)) })
	t.Run("serializable by default", func(t *testing.T) {
		conforms(t, sqlPlace(sqltest.New(t, sqltest.Pgx).With("default_transaction_isolation", "serializable")))
	})
	t.Run("redis", func(t *testing.T) { conforms(t, placeAt(t, redisDriver, testenv.Redis(t))) })
}

// storeRig is an empty store. Its methods fail the test on an error.
type storeRig struct {
	t       *testing.T
	store   dedup.GuardStore
	entries func() int
}

func (r storeRig) claim(c dedup.Claim) dedup.ClaimState {
	state, _, err := r.store.Claim(r.t.Context(), c)
	assert.NoError(r.t, err)
	return state
}

func (r storeRig) renew(c dedup.Claim) bool {
	held, err := r.store.Renew(r.t.Context(), c)
	require.NoError(r.t, err)
	return held
}

func (r storeRig) complete(c dedup.Claim, result string) bool {
	ours, err := r.store.Complete(r.t.Context(), c, []byte(result))
	require.NoError(r.t, err)
	return ours
}

func (r storeRig) release(c dedup.Claim) { require.NoError(r.t, r.store.Release(r.t.Context(), c)) }

// result is that of an entry that must be done.
func (r storeRig) result(c dedup.Claim) string {
	state, result, err := r.store.Claim(r.t.Context(), c)
	require.NoError(r.t, err)
	require.Equal(r.t, dedup.ClaimDone, state)
	return string(result)
}

// outlast waits until whatever has been given a brief time has expired, by the
// store's own clock.
func (r storeRig) outlast() {
	witness := dedup.Claim{Key: uuid.NewString(), Owner: uuid.NewString(), Lease: brief, Keep: brief}
	require.Equal(r.t, dedup.ClaimGranted, r.claim(witness))
	witness.Owner = uuid.NewString()
	sqltest.Until(r.t, "an expiry", func() bool { return r.claim(witness) == dedup.ClaimGranted })
	r.release(witness)
}

const brief = 10 * time.Millisecond

func briefly(c dedup.Claim) dedup.Claim {
	c.Lease, c.Keep = brief, brief
	return c
}

// storeRules get two owners' claims on one entry, which last for an hour.
var storeRules = map[string]func(t *testing.T, r storeRig, first, second dedup.Claim){
	"only the owner has a say": func(t *testing.T, r storeRig, first, second dedup.Claim) {
		assert.False(t, r.renew(first))
		require.Equal(t, dedup.ClaimGranted, r.claim(first))
		assert.False(t, r.renew(second))
		assert.False(t, r.complete(second, ""))
		r.release(second)
		assert.Equal(t, dedup.ClaimBusy, r.claim(second))
		assert.True(t, r.renew(first))

		second.Key = uuid.NewString()
		assert.Equal(t, dedup.ClaimGranted, r.claim(second))
	},
	"one of many gets the claim": func(t *testing.T, r storeRig, first, _ dedup.Claim) {
		require.Equal(t, dedup.ClaimGranted, r.claim(briefly(first)))
		r.outlast()
		for _, key := range []string{first.Key, uuid.NewString()} {
			var granted atomic.Int32
			var rivals sync.WaitGroup
			for range 16 {
				rivals.Go(func() {
					if r.claim(dedup.Claim{Key: key, Owner: uuid.NewString(), Lease: time.Hour, Keep: time.Hour}) == dedup.ClaimGranted {
						granted.Add(1)
					}
				})
			}
			rivals.Wait()
			assert.EqualValues(t, 1, granted.Load())
		}
	},
	"a repeated call gets the same answer": func(t *testing.T, r storeRig, first, second dedup.Claim) {
		for range 2 {
			assert.Equal(t, dedup.ClaimGranted, r.claim(first))
		}
		for range 2 {
			r.release(first)
			assert.Equal(t, dedup.ClaimGranted, r.claim(second))
		}
		for range 2 {
			assert.True(t, r.complete(second, "paid"))
			assert.Equal(t, "paid", r.result(first))
		}
	},
	"a late call cannot undo a completion": func(t *testing.T, r storeRig, first, second dedup.Claim) {
		require.Equal(t, dedup.ClaimGranted, r.claim(first))
		require.True(t, r.complete(first, ""))
		assert.Empty(t, r.result(briefly(first)))
		assert.False(t, r.renew(briefly(first)))
		r.release(first)
		r.outlast()
		assert.Empty(t, r.result(second))
	},
	"a stale owner cannot complete": func(t *testing.T, r storeRig, first, second dedup.Claim) {
		require.Equal(t, dedup.ClaimGranted, r.claim(briefly(first)))
		r.outlast()
		assert.False(t, r.renew(first))
		require.Equal(t, dedup.ClaimGranted, r.claim(second))
		assert.False(t, r.complete(first, "stale"))
		r.release(first)
		require.True(t, r.renew(second))
		require.True(t, r.complete(second, "\x00\xff'\\"))
		assert.Equal(t, "\x00\xff'\\", r.result(first))
		assert.False(t, r.complete(first, "stale"))
		assert.Equal(t, "\x00\xff'\\", r.result(first))
	},
	"an entry that nobody took over is completed": func(t *testing.T, r storeRig, first, second dedup.Claim) {
		require.Equal(t, dedup.ClaimGranted, r.claim(briefly(first)))
		r.outlast()
		assert.True(t, r.complete(first, "late"))
		assert.Equal(t, "late", r.result(second))
	},
	"a done entry is free after its keep time": func(t *testing.T, r storeRig, first, second dedup.Claim) {
		require.Equal(t, dedup.ClaimGranted, r.claim(first))
		require.True(t, r.complete(briefly(first), "old"))
		r.outlast()
		require.Equal(t, dedup.ClaimGranted, r.claim(second))
		assert.Equal(t, dedup.ClaimBusy, r.claim(first))
	},
	"a renewal extends a claim, and a sighting a done entry": func(t *testing.T, r storeRig, first, second dedup.Claim) {
		// On a busy machine an entry may expire first; another is then tried.
		sqltest.Until(t, "a renewal in time", func() bool {
			return r.claim(briefly(first)) == dedup.ClaimGranted && r.renew(first)
		})
		r.outlast()
		require.Equal(t, dedup.ClaimBusy, r.claim(second))
		sqltest.Until(t, "a sighting in time", func() bool {
			return r.complete(briefly(first), "paid") && r.claim(first) == dedup.ClaimDone
		})
		r.outlast()
		assert.Equal(t, "paid", r.result(second))
	},
}

// conforms is the suite that every store passes.
func conforms(t *testing.T, p place) {
	rig := func(t *testing.T, cleanInterval time.Duration) storeRig {
		cfg := dedup.GuardConfig{Schema: newSchema(), CleanInterval: cleanInterval}
		return storeRig{t, dedup.StoreOf(p.guard(t, cfg)), func() int { return p.entries(cfg.Schema) }}
	}
	newClaim := func(key string) dedup.Claim {
		return dedup.Claim{Key: key, Owner: uuid.NewString(), Lease: time.Hour, Keep: time.Hour}
	}
	for name, rule := range storeRules {
		t.Run(name, func(t *testing.T) {
			key := uuid.NewString()
			rule(t, rig(t, time.Hour), newClaim(key), newClaim(key))
		})
	}
	t.Run("expired entries free their space", func(t *testing.T) {
		r := rig(t, brief)
		claimed, done := newClaim(uuid.NewString()), newClaim(uuid.NewString())
		require.Equal(t, dedup.ClaimGranted, r.claim(claimed))
		require.True(t, r.complete(done, "kept"))
		for range 5 {
			require.Equal(t, dedup.ClaimGranted, r.claim(briefly(newClaim(uuid.NewString()))))
			require.True(t, r.complete(briefly(newClaim(uuid.NewString())), ""))
		}
		sqltest.Until(t, "the clean-up", func() bool { return r.entries() == 2 })
		assert.True(t, r.renew(claimed))
		assert.Equal(t, "kept", r.result(done))
	})
}
