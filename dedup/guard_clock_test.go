package dedup_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/dedup"
)

const fakeLease = 40 * time.Second

// laggingStore is a user's store that agrees to everything, late and whatever
// the context says. It lets the guard's timers run on a fake clock.
type laggingStore struct {
	claimLag, renewLag time.Duration
	// renew and complete answer the nth call. Default: true.
	renew, complete func(n int32) (bool, error)

	renewals, completions, releases atomic.Int32
}

func (s *laggingStore) Claim(context.Context, dedup.Claim) (dedup.ClaimState, []byte, error) {
	time.Sleep(s.claimLag)
	return dedup.ClaimGranted, nil, nil
}

func (s *laggingStore) Renew(context.Context, dedup.Claim) (bool, error) {
	time.Sleep(s.renewLag)
	if n := s.renewals.Add(1); s.renew != nil {
		return s.renew(n)
	}
	return true, nil
}

func (s *laggingStore) Complete(ctx context.Context, _ dedup.Claim, _ []byte) (bool, error) {
	if n := s.completions.Add(1); s.complete != nil {
		return s.complete(n)
	}
	return true, ctx.Err()
}

func (s *laggingStore) Release(context.Context, dedup.Claim) error {
	s.releases.Add(1)
	return nil
}

func (s *laggingStore) do(ctx context.Context, t *testing.T, effect func(context.Context) ([]byte, error)) error {
	g, err := dedup.NewGuard(s, dedup.GuardConfig{Lease: fakeLease})
	require.NoError(t, err)
	_, err = g.Do(ctx, payment, effect)
	return err
}

func TestEffectIsCancelledBeforeItsClaimCanHaveRunOut(t *testing.T) {
	onlyFirst := func(n int32) (bool, error) {
		if n > 1 {
			return false, errOnPurpose
		}
		return true, nil
	}
	for name, c := range map[string]struct {
		store *laggingStore
		want  time.Duration
	}{
		"a renewal hangs":              {&laggingStore{renewLag: time.Hour}, 30 * time.Second},
		"counted from asking to claim": {&laggingStore{claimLag: 15 * time.Second, renewLag: time.Hour}, 30 * time.Second},
		"counted from asking to renew": {&laggingStore{renewLag: 9 * time.Second, renew: onlyFirst}, 40 * time.Second},
		"at once if the store disowns": {&laggingStore{renew: func(int32) (bool, error) { return false, nil }}, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				err := c.store.do(t.Context(), t, func(ctx context.Context) ([]byte, error) {
					<-ctx.Done()
					assert.Equal(t, c.want, time.Since(start))
					return nil, ctx.Err()
				})
				assert.ErrorIs(t, err, dedup.ErrClaimLost)
				assert.Zero(t, c.store.completions.Load())
			})
		})
	}
}

func TestGrantThatComesTooLateStartsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &laggingStore{claimLag: fakeLease}
		assert.ErrorIs(t, s.do(t.Context(), t, mustNotRun(t)), context.DeadlineExceeded)
		assert.EqualValues(t, 1, s.releases.Load())
	})
}

func TestClaimOutlastsFailedRenewalsAndTheCallersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &laggingStore{renew: func(n int32) (bool, error) {
			if n%4 != 0 {
				return false, errOnPurpose
			}
			return true, nil
		}}
		ctx, cancel := context.WithCancel(t.Context())
		require.NoError(t, s.do(ctx, t, func(ctx context.Context) ([]byte, error) {
			time.Sleep(3 * fakeLease)
			assert.NoError(t, ctx.Err())
			cancel()
			before := s.renewals.Load()
			time.Sleep(fakeLease)
			assert.Greater(t, s.renewals.Load(), before+4)
			return nil, nil
		}))
		assert.EqualValues(t, 1, s.completions.Load())
	})
}

func TestEffectThatCannotBeCompletedIsReportedAndNotReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &laggingStore{complete: func(int32) (bool, error) { return false, errOnPurpose }}
		err := s.do(t.Context(), t, returning(""))
		assert.ErrorIs(t, err, errOnPurpose)
		assert.ErrorContains(t, err, "may repeat")
		assert.Greater(t, s.completions.Load(), int32(1))
		assert.Zero(t, s.releases.Load())
	})
}
