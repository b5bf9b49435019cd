package lanemq

import (
	"errors"
	"fmt"

	"github.com/lanemq/lanemq/internal/wire"
)

// Errors to match with [errors.Is]. After any of them but
// [ErrUnknownOutcome], the message that it is about was not stored.
var (
	// ErrInvalid means that a name, a message or a setting breaks a rule. Fix it.
	ErrInvalid = errors.New("lanemq: invalid")
	// ErrTooLarge means that the input is past the limit that the error names.
	ErrTooLarge = errors.New("lanemq: too large")
	// ErrFull means that the broker is at a limit, or a quota is full. Retry once it
	// has drained, or after [RetryDelay].
	ErrFull = errors.New("lanemq: full")
	// ErrUnavailable means that the broker could not be reached in time, or cannot
	// tell just now whether the message is a duplicate. Retry.
	ErrUnavailable = errors.New("lanemq: unavailable")
	// ErrUnknownOutcome means that the request was sent and no answer came in
	// time. It may have taken effect, or may yet. To publish again may store a
	// second copy; keep the message's ID, and an inbox will drop that copy.
	ErrUnknownOutcome = errors.New("lanemq: unknown outcome")
	// ErrKeyPaused means that the message would have overtaken an earlier one
	// of its key that failed. See [Producer.Resume].
	ErrKeyPaused = errors.New("lanemq: key paused")
	// ErrDecided means that the transaction has been decided the other way, or
	// has been prepared before.
	ErrDecided = errors.New("lanemq: already decided")
	// ErrDuplicate means that a half has the dedup ID of a message that is stored.
	// The error is a [*DuplicateError]. For a plain publish, a duplicate is no
	// error: see [Ack].
	ErrDuplicate = errors.New("lanemq: duplicate")
	// ErrNotFound means that the broker has no such topic, group, transaction or user.
	ErrNotFound = errors.New("lanemq: not found")
	// ErrExists means that the topic, group or route exists with other settings,
	// or that the user's name is taken.
	ErrExists = errors.New("lanemq: already exists")
	// ErrUndecided means that the topic has a half that is not decided. Start
	// a producer of its group, so that a check-back can settle it. A publish gets
	// it, together with ErrUnavailable, if such a half has its dedup ID.
	ErrUndecided = errors.New("lanemq: undecided halves")
	// ErrCorrupt means that the partition has stopped because its stored data
	// fails its checks. Call an operator.
	ErrCorrupt = errors.New("lanemq: corrupt")
	// ErrTooSlow means that a [Subscription] fell too far behind and was cut off.
	ErrTooSlow = errors.New("lanemq: too slow")
	// ErrConflict means that a [Record] has another version. Read it again.
	ErrConflict = errors.New("lanemq: conflict")
	// ErrUnauthenticated means that the broker needs a token, or does not know this one.
	ErrUnauthenticated = errors.New("lanemq: unauthenticated")
	// ErrDenied means that the user lacks the right that the error names.
	ErrDenied = errors.New("lanemq: denied")
	// ErrClosed means that the client or producer has been closed.
	ErrClosed = errors.New("lanemq: closed")
)

// DuplicateError is an [ErrDuplicate] that says where the original is stored.
type DuplicateError struct {
	Partition Partition
	Offset    uint64

	reason string
}

// Error implements error.
func (e *DuplicateError) Error() string { return ErrDuplicate.Error() + ": " + e.reason }

// Unwrap returns [ErrDuplicate].
func (e *DuplicateError) Unwrap() error { return ErrDuplicate }

var errPartlyStored = errors.New("other messages of the call were stored")

// Retryable reports whether the call that returned err had no effect and may
// succeed later as it is. It is false for a call that stored some of its
// messages; ask it of each [Ack]'s error then. An [Admin] call or a confirm whose
// answer was lost is retryable too, though it may have taken effect.
func Retryable(err error) bool {
	return !errors.Is(err, ErrUnknownOutcome) && !errors.Is(err, errPartlyStored) &&
		(errors.Is(err, ErrFull) || errors.Is(err, ErrUnavailable))
}

// fromWire gives a refusal its public identity.
func fromWire(e *wire.Error) error {
	kind := ErrUnavailable
	switch e.GetCode() {
	case wire.Code_CODE_INVALID:
		kind = ErrInvalid
	case wire.Code_CODE_TOO_LARGE:
		kind = ErrTooLarge
	case wire.Code_CODE_FULL:
		kind = ErrFull
	case wire.Code_CODE_UNKNOWN_OUTCOME:
		kind = ErrUnknownOutcome
	case wire.Code_CODE_DECIDED:
		kind = ErrDecided
	case wire.Code_CODE_NOT_FOUND:
		kind = ErrNotFound
	case wire.Code_CODE_EXISTS:
		kind = ErrExists
	case wire.Code_CODE_UNDECIDED:
		kind = ErrUndecided
	case wire.Code_CODE_CORRUPT:
		kind = ErrCorrupt
	case wire.Code_CODE_TOO_SLOW:
		kind = ErrTooSlow
	case wire.Code_CODE_CONFLICT:
		kind = ErrConflict
	case wire.Code_CODE_UNAUTHENTICATED:
		kind = ErrUnauthenticated
	case wire.Code_CODE_DENIED:
		kind = ErrDenied
	case wire.Code_CODE_LEASE_LOST:
		kind = ErrLeaseLost
	}
	err := fmt.Errorf("%w: %s", kind, e.GetReason())
	if pause := millis(int64(e.GetRetryAfterMs())); pause > 0 {
		return &overloadError{cause{err}, min(pause, maxPause)}
	}
	return err
}

// fromRPC is fromWire for the error of a call or a stream.
func fromRPC(err error) error { return fromWire(wire.AsError(err)) }

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
