package dedup

import (
	"context"
	"crypto/sha256"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

// Entry names an effect that a [Guard] runs once.
type Entry struct {
	// Group is required, and is spelt like a consumer group.
	Group string
	// Topic may be empty, for an effect that several topics can ask for.
	Topic string
	// ID is a message's ID or a business key: from 1 to 1,024 bytes.
	ID string
}

// key hashes an entry into a UUID, which stores and payment providers all
// accept. Both remember it, so the recipe can never change.
func (e Entry) key() (string, error) {
	refusal := wire.CheckName("group", e.Group)
	if refusal == nil && e.Topic != "" {
		e.Topic, refusal = wire.FullTopic(e.Topic)
	}
	switch {
	case refusal != nil:
		return "", invalidf("%s", refusal.GetReason())
	case e.ID == "":
		return "", invalidf("the guard needs an ID or a business key, and it is empty")
	case len(e.ID) > wire.MaxKeyBytes:
		return "", invalidf("the guard's ID or business key has %d bytes; the limit is %d", len(e.ID), wire.MaxKeyBytes)
	}
	const customVersion = 8
	// Names hold no NUL, so no two entries give the same text.
	text := "lanemq guard\x00" + e.Group + "\x00" + e.Topic + "\x00" + e.ID
	return uuid.NewHash(sha256.New(), uuid.Nil, []byte(text), customVersion).String(), nil
}

type idempotencyKey struct{}

// IdempotencyKey returns a UUID for the entry that ctx runs under, or "" outside
// a [Guard]. It is the same in every attempt and every process. Pass it to the
// other system, because a crash before the entry is completed repeats the call.
func IdempotencyKey(ctx context.Context) string {
	key, _ := ctx.Value(idempotencyKey{}).(string)
	return key
}
