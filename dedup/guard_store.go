package dedup

import (
	"context"
	"time"
)

// GuardStore keeps a [Guard]'s entries. An entry is free, claimed by one owner,
// or done, and becomes free when it expires by the store's clock.
//
// Each method is atomic and safe for concurrent use. A call may be repeated, or
// arrive after a later call of its owner, and must then do no harm.
type GuardStore interface {
	// Claim takes an entry that is free or already the owner's, for the Lease.
	// If the entry is done, Claim returns its result, and keeps it for at least
	// another Keep.
	Claim(ctx context.Context, claim Claim) (state ClaimState, result []byte, err error)
	// Renew makes the claim last for another Lease. It reports false, and
	// changes nothing, unless the owner still has the claim.
	Renew(ctx context.Context, claim Claim) (bool, error)
	// Complete marks the entry as done, for Keep. It reports false, and changes
	// nothing, if another owner has claimed or completed it. A free entry is
	// completed: the effect has happened, even if its claim ran out.
	Complete(ctx context.Context, claim Claim, result []byte) (bool, error)
	// Release frees the entry if the owner has the claim, and it is not done.
	Release(ctx context.Context, claim Claim) error
}

// Claim is one attempt at one entry of a [GuardStore].
type Claim struct {
	// Key names the entry. It is a UUID, and the entry's [IdempotencyKey].
	Key string
	// Owner is a UUID that no other attempt has.
	Owner string
	// Lease and Keep are those of [GuardConfig].
	Lease, Keep time.Duration
}

// ClaimState is the answer of [GuardStore.Claim].
type ClaimState int

// The answers to a claim.
const (
	// ClaimBusy means that another owner has the claim.
	ClaimBusy ClaimState = iota
	// ClaimGranted means that the caller has it.
	ClaimGranted
	// ClaimDone means that the entry has been completed.
	ClaimDone
)
