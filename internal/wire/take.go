package wire

import (
	"cmp"
	"encoding/base64"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
)

// Limits on a take.
const (
	MaxTakenRuns = 256
	// MaxTakenBytes ends its runs. The message that passes it still goes in.
	MaxTakenBytes = 1 << 20
	MaxTakeWait   = 5 * time.Minute
	MaxLoan       = 12 * time.Hour

	maxReceiptBytes = 2 << 10
)

// CheckTaker checks all but the group's config.
func CheckTaker(t *Taker) *Error {
	switch {
	case t.GetRuns() < 1 || t.GetRuns() > MaxTakenRuns:
		return Errorf(Code_CODE_INVALID, "a take is for 1 to %d runs, not %d", MaxTakenRuns, t.GetRuns())
	case t.GetRunLength() < 1 || t.GetRunLength() > MaxRunLength:
		return Errorf(Code_CODE_INVALID, "a run has 1 to %d messages, not %d", MaxRunLength, t.GetRunLength())
	}
	return cmp.Or(CheckName("group", t.GetGroup()), CheckLoan(t.GetTimeoutMs()))
}

// CheckLoan checks the time that a run is lent for.
func CheckLoan(ms uint64) *Error {
	if ms < uint64(MinLease.Milliseconds()) || ms > uint64(MaxLoan.Milliseconds()) {
		return Errorf(Code_CODE_INVALID, "the timeout is %d ms; it must be from %v to %v", ms, MinLease, MaxLoan)
	}
	return nil
}

// Text is the receipt as a caller sees it. Its names must have been checked.
func (r *Receipt) Text() string {
	data, _ := proto.Marshal(r) // only a name that is not UTF-8 could fail it
	return base64.RawURLEncoding.EncodeToString(data)
}

// ParseReceipt checks a receipt's form. Its partition tells whether it is true.
func ParseReceipt(text string) (*Receipt, *Error) {
	r := &Receipt{}
	data, err := base64.RawURLEncoding.DecodeString(text[:min(len(text), maxReceiptBytes)])
	if err == nil {
		err = proto.Unmarshal(data, r)
	}
	// Without the topic's ID, a receipt could make a topic.
	if err != nil || len(r.GetLoan()) != len(uuid.Nil) || r.GetPartition().GetTopicId() == 0 || r.Text() != text {
		return nil, Errorf(Code_CODE_INVALID, "the receipt is not one that a broker gave; pass it on whole and unchanged")
	}
	return r, nil
}
