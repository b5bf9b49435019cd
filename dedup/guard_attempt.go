package dedup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/backoff"
)

const (
	// completeTimeout is long, because giving up repeats the effect.
	completeTimeout = 30 * time.Second
	// settleTimeout bounds a release, and the first try to complete.
	settleTimeout = 5 * time.Second
	// releaseTries gets past the dead connections that a fault leaves in a pool.
	releaseTries = 5
)

var storeBackoff = backoff.Policy{Min: 10 * time.Millisecond, Max: 500 * time.Millisecond}

// attempt is one owner's go at an entry.
//
// The store starts a lease at some time after we asked for it. So the claim is
// safe for a lease from the asking, by our monotonic clock, however late the
// answer comes. We trust three quarters of that, which leaves the effect time to
// stop and the clocks room to drift, and renew after one quarter. A timer of its
// own cancels the effect, because a call to the store may hang past its deadline.
type attempt struct {
	*Guard
	claim Claim
	// asked is when the latest successful claim or renewal was sent. Once the
	// effect runs, it belongs to keepRenewing.
	asked time.Time
}

func (a *attempt) quarter() time.Duration  { return a.claim.Lease / 4 }
func (a *attempt) safeFor() time.Duration  { return 3*a.quarter() - time.Since(a.asked) }
func (a *attempt) renewDue() time.Duration { return a.quarter() - time.Since(a.asked) }

// await claims the entry, and asks again while it is busy, until the Wait is
// over. Once it has been busy, every error is also [ErrClaimed].
func (a *attempt) await(ctx context.Context) (done bool, result []byte, err error) {
	if err := ctx.Err(); err != nil {
		return false, nil, err
	}
	waiting, stop := context.WithTimeout(ctx, a.cfg.Wait)
	defer stop()
	for tries := 1; ; tries++ {
		state, result, err := a.tryClaim(ctx)
		switch {
		case err != nil:
			a.release(ctx) // It may have been granted, and would hold the retry up.
			if tries == 1 {
				return false, nil, fmt.Errorf("dedup: claiming key %s: %w", a.claim.Key, err)
			}
		case state == ClaimGranted || state == ClaimDone:
			return state == ClaimDone, result, nil
		case storeBackoff.Wait(waiting, tries):
			continue
		}
		busy := fmt.Errorf("%w on key %s", ErrClaimed, a.claim.Key)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return false, nil, fmt.Errorf("%w: %w", busy, err)
		}
		return false, nil, notHandledError{busy}
	}
}

// notHandledError has a consumer count no attempt. The Wait paces the retries.
type notHandledError struct{ error }

func (e notHandledError) Unwrap() []error { return []error{e.error, lanemq.ErrNotHandled} }

// tryClaim refuses a grant that leaves too little time to renew it.
func (a *attempt) tryClaim(ctx context.Context) (ClaimState, []byte, error) {
	a.asked = time.Now()
	ctx, cancel := context.WithTimeout(ctx, 2*a.quarter())
	defer cancel()
	state, result, err := a.store.Claim(ctx, a.claim)
	if err == nil && state == ClaimGranted {
		if err = ctx.Err(); err == nil && a.safeFor() < a.quarter() {
			err = context.DeadlineExceeded
		}
	}
	return state, result, err
}

// run renews for as long as the effect runs, even if ctx ends: the claim is what
// keeps the worker that gets the message next from starting.
func (a *attempt) run(ctx context.Context, effect func(context.Context) ([]byte, error)) ([]byte, error) {
	guarded, cancel := context.WithCancelCause(context.WithValue(ctx, idempotencyKey{}, a.claim.Key))
	defer cancel(nil)
	lose := func() { cancel(ErrClaimLost) }
	expiry := time.AfterFunc(a.safeFor(), lose)
	defer expiry.Stop()

	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() { a.keepRenewing(renewing, expiry, lose) })
	succeeded := false
	defer func() { // also after a panic
		stopRenewing()
		if !succeeded {
			a.release(ctx)
		}
		renewer.Wait()
	}()

	result, err := effect(guarded)
	switch {
	case err != nil && errors.Is(context.Cause(guarded), ErrClaimLost):
		return nil, fmt.Errorf("%w: %w", ErrClaimLost, err)
	case err != nil:
		return nil, err
	case len(result) > maxResultBytes:
		return nil, invalidf("the result has %d bytes, and the guard keeps at most %d", len(result), maxResultBytes)
	}
	succeeded = true
	if err := a.complete(ctx, result); err != nil {
		return nil, err
	}
	return result, nil
}

func (a *attempt) keepRenewing(ctx context.Context, expiry *time.Timer, lose func()) {
	retry := backoff.Policy{Min: storeBackoff.Min, Max: min(storeBackoff.Max, a.quarter())}
	for failures := 0; ; {
		select {
		case <-time.After(a.renewDue()):
		case <-ctx.Done():
			return
		}
		asked := time.Now()
		call, cancel := context.WithTimeout(ctx, a.quarter())
		held, err := a.store.Renew(call, a.claim)
		cancel()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			if failures++; failures == 1 {
				a.cfg.Logger.Warn("renewing a claim failed", "key", a.claim.Key, "error", err)
			}
			if !retry.Wait(ctx, failures) {
				return
			}
		case !held:
			lose()
			return
		default:
			failures, a.asked = 0, asked
			expiry.Reset(a.safeFor())
		}
	}
}

func (a *attempt) complete(ctx context.Context, result []byte) error {
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), completeTimeout)
	defer stop()
	for failures := 1; ; failures++ {
		// Each try gets longer, in case the result is too large for the last.
		call, cancel := context.WithTimeout(ctx, time.Duration(failures)*settleTimeout)
		ours, err := a.store.Complete(call, a.claim, result)
		cancel()
		switch {
		case err == nil && ours:
			return nil
		case err == nil:
			return fmt.Errorf("%w: the effect with key %s has happened, and another worker has taken it over", ErrClaimLost, a.claim.Key)
		case !storeBackoff.Wait(ctx, failures):
			return fmt.Errorf("dedup: the effect with key %s has happened, and may repeat, because completing failed: %w", a.claim.Key, err)
		}
	}
}

// release soon gives up, since the claim runs out anyway.
func (a *attempt) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(settleTimeout, a.claim.Lease))
	defer cancel()
	err := a.store.Release(ctx, a.claim)
	for failures := 1; err != nil && failures < releaseTries && storeBackoff.Wait(ctx, failures); failures++ {
		err = a.store.Release(ctx, a.claim)
	}
	if err != nil {
		a.cfg.Logger.Warn("releasing a claim failed; it lasts until its lease ends", "key", a.claim.Key, "error", err)
	}
}
