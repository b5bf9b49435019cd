package lanemill

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
)

// delayOf reads the metadata of Watermill's delay component. At most one of its
// results is not zero.
//
// For and Until both write a duration and a time, and neither will do alone. The
// duration is too long by the metadata's age. The time is cut to a whole second,
// and is by the clock of this process, not the broker's. So the broker gets the
// duration, cut to what can be left of it by our clock: never too short, and at
// most a second too long.
func delayOf(msg *message.Message) (after time.Duration, dueAt time.Time, err error) {
	duration, until := msg.Metadata[delay.DelayedForKey], msg.Metadata[delay.DelayedUntilKey]
	if until != "" {
		if dueAt, err = time.Parse(time.RFC3339, until); err != nil {
			return 0, time.Time{}, invalidf("message %q has %.64q as %s, which is not an RFC 3339 time", msg.UUID, until, delay.DelayedUntilKey)
		}
	}
	if duration == "" {
		return 0, dueAt, nil
	}
	if after, err = time.ParseDuration(duration); err != nil {
		return 0, time.Time{}, invalidf("message %q has %.64q as %s, which is not a duration", msg.UUID, duration, delay.DelayedForKey)
	}
	if until != "" {
		after = min(after, time.Until(dueAt.Add(time.Second)))
	}
	return max(after, 0), time.Time{}, nil
}
