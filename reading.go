package lanemq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/link"
)

// A topic that a pattern matches, and that has refused, is asked again within these bounds.
const (
	minRefusedWait = 100 * time.Millisecond
	maxRefusedWait = 5 * time.Second
)

// reading keeps a stream to each partition that a [Consumer] or a [Subscription] reads.
//
// The start is over once every partition has been tried, and one has accepted.
// Until then any refusal ends the reading, but for a pattern's topic that has been
// deleted. After that, a refusal still ends the reading of a single topic. That of
// a pattern ends only for a revoked token, or a subscriber that is too slow.
//
// A pattern's topics are added as the broker lists them. One is given up only
// when it both refuses and is no longer listed. The list alone would not do: a
// node that lags leaves a new topic out, and to drop and add that again would
// lose its confirms, or repeat its broadcast.
type reading struct {
	client *Client
	name   string // a topic's, or a pattern
	log    *slog.Logger
	// open prepares for one partition. late means that its topic came after the start.
	open func(topic topicRef, index int, late bool) partitionReader

	streams errgroup.Group
	// following ends when no more is to be added, nor tried again after a refusal.
	following     context.Context
	stopFollowing context.CancelFunc
	follower      sync.WaitGroup
	started       chan struct{} // closed when the start is over

	mu sync.Mutex
	// listed has the topics of the latest list, and says whether each is read.
	listed map[topicRef]bool
	// reading has the partitions that have a goroutine.
	reading map[partitionRef]struct{}
	// Of the partitions at the start, these count those not tried yet, and not deleted.
	untried, initial int
	accepted         bool // by any
	isStarted        bool
	failure          error // why a stream last broke
}

type partitionRef struct {
	topic topicRef
	index int
}

// partitionReader is a consumer's or a subscription's side of one partition's streams.
type partitionReader interface {
	// serve holds one stream, and returns what ended it, or nil if it was meant to end.
	serve(ctx context.Context, accepted func()) error
	// forget says that the topic or the group has been deleted. serve may be called again.
	forget()
	// drop says that it will not, although the reading goes on.
	drop()
}

// newReading looks a name up, and returns what to start with.
func (c *Client) newReading(ctx context.Context, name string, log *slog.Logger) (*reading, matches, error) {
	first, err := c.resolve(ctx, name, true)
	if err != nil {
		return nil, first, err
	}
	n := first.partitions()
	if n > maxPatternPartitions {
		return nil, first, fmt.Errorf("%w: the topics that match %s have %d partitions; the limit is %d", ErrTooLarge, name, n, maxPatternPartitions)
	}
	return &reading{client: c, name: name, log: log, untried: n, initial: n, started: make(chan struct{}), reading: map[partitionRef]struct{}{}}, first, nil
}

// start reads until ctx ends. It calls fail with a refusal that is for good.
// The caller must then call stopAdding and wait.
func (r *reading) start(ctx context.Context, first matches, fail func(error)) {
	r.following, r.stopFollowing = context.WithCancel(ctx)
	r.add(ctx, first, false, fail)
	if IsPattern(r.name) {
		r.follower.Go(func() { r.follow(ctx, first, fail) })
	}
}

func (r *reading) stopAdding() {
	r.stopFollowing()
	r.follower.Wait()
}

// wait returns the first refusal that was for good, once every stream has ended.
func (r *reading) wait() error { return r.streams.Wait() }

func (r *reading) follow(ctx context.Context, last matches, fail func(error)) {
	// The pause also lets topics that are made together share one list.
	for failures := 0; link.WaitToRedial(r.following, failures+1); {
		next, err := r.client.awaitChange(r.following, r.name, last)
		if err == nil {
			failures, last = 0, next
			r.add(ctx, next, true, fail)
		} else if errors.Is(err, ErrUnauthenticated) {
			r.streams.Go(func() error { return err }) // for wait to return
			fail(err)
			return
		} else if failures++; failures == 1 && r.following.Err() == nil {
			r.log.Warn("cannot look for new topics", "pattern", r.name, "error", err)
		}
	}
}

// add takes the latest list, and starts on the partitions that are not being read.
func (r *reading) add(ctx context.Context, found matches, late bool, fail func(error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	readers := map[partitionRef]partitionReader{}
	for _, topic := range r.admit(found) {
		for index := range topic.partitions {
			p := partitionRef{topic, index}
			if _, has := r.reading[p]; !has {
				r.reading[p], readers[p] = struct{}{}, r.open(topic, index, late)
			}
		}
	}
	for p, reader := range readers {
		r.streams.Go(func() error {
			err := r.keep(ctx, p, reader, !late)
			if err != nil {
				fail(err)
			}
			return err
		})
	}
	r.checkStarted()
}

// admit returns the topics that fit the limit. Those that are read already keep their place.
func (r *reading) admit(found matches) (admitted []topicRef) {
	before, room := r.listed, maxPatternPartitions
	for _, topic := range found.topics {
		if before[topic] {
			room -= topic.partitions
		}
	}
	r.listed = make(map[topicRef]bool, len(found.topics))
	for _, topic := range found.topics {
		read, known := before[topic]
		if !read && topic.partitions <= room {
			read, room = true, room-topic.partitions
		}
		if r.listed[topic] = read; read {
			admitted = append(admitted, topic)
		} else if !known {
			r.log.Error("a topic is not read, because its pattern matches too many partitions", "topic", topic.name, "pattern", r.name, "limit", maxPatternPartitions)
		}
	}
	return admitted
}

// keep opens one stream after another. Its only error is a refusal that is for good.
func (r *reading) keep(ctx context.Context, p partitionRef, reader partitionReader, initial bool) error {
	log, untried := r.log.With("topic", p.topic.name, "partition", p.index), initial
	note := func(failure error) {
		r.noteTry(untried, failure)
		untried = false
	}
	for failures, refusals := 0, 0; ; {
		err := reader.serve(ctx, func() {
			failures, refusals = 0, 0
			note(nil)
		})
		if err == nil || ctx.Err() != nil {
			return nil //nolint:nilerr // it was stopped
		}
		// One corrupt partition must not stop the others.
		if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrCorrupt) && (p.topic.partitions > 1 || IsPattern(r.name)) {
			note(err)
			if failures++; failures == 1 {
				log.Warn("a partition has no stream", "error", err)
			}
			if !link.WaitToRedial(ctx, failures) {
				return nil
			}
			continue
		}
		if !IsPattern(r.name) || errors.Is(err, ErrTooSlow) || errors.Is(err, ErrUnauthenticated) {
			return err
		}
		deleted := errors.Is(err, ErrNotFound) && r.isDeleted(p.topic)
		if initial && !r.excuse(untried, deleted) {
			return fmt.Errorf("topic %s: %w", p.topic.name, err)
		}
		if initial, untried = false, false; errors.Is(err, ErrNotFound) {
			reader.forget()
		}
		if refusals++; refusals == 1 && !deleted && r.following.Err() == nil {
			log.Error("a topic that matches the pattern refuses to be read, and will be asked again", "pattern", r.name, "error", err)
		}
		if !(backoff.Policy{Min: minRefusedWait, Max: maxRefusedWait}).Wait(r.following, refusals) {
			return nil
		}
		if r.dropUnlisted(p) {
			reader.drop()
			return nil
		}
	}
}

// isDeleted tells a topic that is gone from a group that is. In doubt it is false.
func (r *reading) isDeleted(topic topicRef) bool {
	found, err := r.client.locate(r.following, topic.name, false)
	return errors.Is(err, ErrNotFound) || err == nil && found.GetId() != topic.id
}

func (r *reading) dropUnlisted(p partitionRef) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.listed[p.topic] {
		delete(r.reading, p)
	}
	return !r.listed[p.topic]
}

// excuse reports whether the reading goes on although one of its first partitions has refused.
func (r *reading) excuse(untried, deleted bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if deleted {
		if r.initial--; untried {
			r.untried--
		}
		r.checkStarted()
	}
	return deleted || r.isStarted
}

// noteTry records that a partition has accepted a stream, or why not.
func (r *reading) noteTry(first bool, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if first {
		r.untried--
	}
	r.failure, r.accepted = cmp.Or(failure, r.failure), r.accepted || failure == nil
	r.checkStarted()
}

func (r *reading) checkStarted() {
	if !r.isStarted && r.untried == 0 && (r.accepted || r.initial == 0) {
		r.isStarted = true
		close(r.started)
	}
}

// lastFailure is never nil.
func (r *reading) lastFailure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.failure, ErrUnavailable)
}
