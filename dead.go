package lanemq

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// DeadMessage is one that a group has set aside.
type DeadMessage struct {
	Message
	Location
	Attempts  int
	LastError string
	// Since is when it became dead.
	Since time.Time
}

// Location is where in its topic a message is stored.
type Location struct {
	Partition int
	Offset    uint64
}

// Selection names the failed messages that match all of the fields that are
// set. So that a forgotten field cannot name them all, that takes All.
type Selection struct {
	All         bool
	Key, SubKey string
	// At names at most 100,000 messages.
	At []Location
}

const maxSelected = 100_000

// Dead lists the group's dead messages, by partition and offset. It ends after an error.
func (g *Group) Dead(ctx context.Context) iter.Seq2[DeadMessage, error] {
	return func(yield func(DeadMessage, error) bool) {
		partitions, err := g.partitions(ctx, false)
		missing := 0
		for _, partition := range partitions {
			var more bool
			if more, err = g.listDead(ctx, partition, yield); errors.Is(err, ErrNotFound) {
				if missing++; missing < len(partitions) {
					err = nil
				}
			} else if !more {
				break
			}
		}
		if err != nil {
			yield(DeadMessage{}, err)
		}
	}
}

func (g *Group) listDead(ctx context.Context, partition *wire.Partition, yield func(DeadMessage, error) bool) (more bool, _ error) {
	for request := (&wire.ListDeadRequest{Partition: partition, Group: g.name}); ; {
		page, err := ask(ctx, g.client, request, wire.AdminServiceClient.ListDead)
		if err != nil || len(page.GetMessages()) == 0 {
			return err == nil, err
		}
		for _, dead := range page.GetMessages() {
			m, err := decodeMessage(partition.GetTopic(), dead.GetMessage())
			if err != nil || !yield(DeadMessage{
				Message: m, Location: Location{int(partition.GetIndex()), dead.GetOffset()},
				Attempts: int(dead.GetAttempts()), LastError: dead.GetLastError(), Since: toTime(dead.GetTime()),
			}, nil) {
				return false, err
			}
			request.FromOffset = dead.GetOffset() + 1
		}
	}
}

// Redrive puts dead messages at the tail of their lanes, for this group alone,
// in their first order and with their attempts at zero. It counts them.
func (g *Group) Redrive(ctx context.Context, s Selection) (int, error) {
	return g.resolve(ctx, wire.Resolve_ACTION_REDRIVE, s)
}

// Drop gives dead messages up for good, and counts them.
func (g *Group) Drop(ctx context.Context, s Selection) (int, error) {
	return g.resolve(ctx, wire.Resolve_ACTION_DROP, s)
}

// Retry has messages that are held, or wait for their backoff, tried now, with
// the full number of attempts again. It counts them.
func (g *Group) Retry(ctx context.Context, s Selection) (int, error) {
	return g.resolve(ctx, wire.Resolve_ACTION_RETRY, s)
}

// Skip makes such messages dead, so that their lanes go on. It counts them. One
// that a handler is trying at that moment is left out, unless it is the only one.
// With All it takes only the held, since the others may yet succeed.
func (g *Group) Skip(ctx context.Context, s Selection) (int, error) {
	return g.resolve(ctx, wire.Resolve_ACTION_SKIP, s)
}

func (g *Group) resolve(ctx context.Context, action wire.Resolve_Action, s Selection) (int, error) {
	switch {
	case s.All == (s.Key != "" || len(s.At) > 0) || s.SubKey != "" && s.Key == "":
		return 0, invalidf("a Selection needs either All, or a Key or At")
	case len(s.At) > maxSelected:
		return 0, invalidf("the Selection names %d messages; the limit is %d", len(s.At), maxSelected)
	}
	for _, text := range []string{s.Key, s.SubKey} {
		if refusal := wire.CheckKey(text); refusal != nil {
			return 0, fromWire(refusal)
		}
	}
	offsets := map[int][]uint64{}
	for _, at := range s.At {
		offsets[at.Partition] = append(offsets[at.Partition], at.Offset)
	}
	return g.manageEach(ctx, func(partition int) *wire.ManageGroupRequest {
		if len(s.At) > 0 && offsets[partition] == nil {
			return nil
		}
		command := &wire.Resolve{Action: action, Key: unlessEmpty(s.Key), SubKey: unlessEmpty(s.SubKey), Offsets: offsets[partition]}
		return &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Resolve{Resolve: command}}
	})
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// toTime is zero for 0.
func toTime(unixNano int64) time.Time {
	if unixNano == 0 {
		return time.Time{}
	}
	return time.Unix(0, unixNano)
}
