package lanemq

import (
	"context"
	"time"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// maxPatternPartitions is how many partitions one consumer or subscription
	// reads by a pattern.
	maxPatternPartitions = 1024

	// changeWait is the longest that the broker keeps a wait for a change unanswered.
	changeWait = 10 * time.Second
)

// IsPattern reports whether a name has a *, and so stands for every topic of one
// domain and tier that it matches: "orders.*" or "lane://shop~dev/*". A star
// matches any text, dots included.
//
// One consumer or subscription reads at most 1,024 partitions by a pattern. More
// at the start is an [ErrTooLarge]. A topic that would pass the limit later is
// logged, and not read until there is room.
func IsPattern(name string) bool { return wire.IsPattern(name) }

// topicOrPattern is topicName for a name that may be a pattern.
func topicOrPattern(name string) (string, error) {
	if !IsPattern(name) {
		return topicName(name)
	}
	full, refusal := wire.FullPattern(name)
	if refusal != nil {
		return "", fromWire(refusal)
	}
	return wire.ShortTopic(full), nil
}

// topicRef is one topic, and not an earlier or later one of its name.
type topicRef struct {
	name       string
	id         uint64
	partitions int
}

func refTo(t *wire.Topic) topicRef {
	return topicRef{name: wire.ShortTopic(t.GetName()), id: t.GetId(), partitions: len(t.GetPartitions())}
}

func (t topicRef) partition(index int) *wire.Partition {
	return &wire.Partition{Topic: t.name, Index: uint32(index), TopicId: t.id}
}

// matches are the topics that a name stood for at one time.
type matches struct {
	topics []topicRef
	digest uint64
}

func (m matches) partitions() (n int) {
	for _, t := range m.topics {
		n += t.partitions
	}
	return n
}

// MatchingTopics names the topics that a pattern matches now and that the user may
// consume, in order. See [IsPattern].
func (a *Admin) MatchingTopics(ctx context.Context, pattern string) ([]string, error) {
	pattern, err := topicOrPattern(pattern)
	if err != nil {
		return nil, err
	}
	found, err := a.client.match(ctx, pattern)
	var names []string
	for _, t := range found.topics {
		names = append(names, t.name)
	}
	return names, err
}

// resolve finds the topics that a name or a pattern stands for. With create, it
// makes one that is named and missing.
func (c *Client) resolve(ctx context.Context, name string, create bool) (matches, error) {
	if IsPattern(name) {
		return c.match(ctx, name)
	}
	found, err := c.locate(ctx, name, create)
	if err != nil {
		return matches{}, err
	}
	return matches{topics: []topicRef{refTo(found)}}, nil
}

func (c *Client) match(ctx context.Context, pattern string) (matches, error) {
	first, err := ask(ctx, c, &wire.ListTopicsRequest{Pattern: pattern}, wire.AdminServiceClient.ListTopics)
	if err != nil {
		return matches{}, err
	}
	return c.matchFrom(ctx, pattern, first)
}

// matchFrom keeps the first page's digest, so that a change between pages ends the next wait at once.
func (c *Client) matchFrom(ctx context.Context, pattern string, page *wire.ListTopicsResponse) (_ matches, err error) {
	found := matches{digest: page.GetDigest()}
	for len(page.GetTopics()) > 0 {
		next := &wire.ListTopicsRequest{Pattern: pattern}
		for _, t := range page.GetTopics() {
			found.topics, next.After = append(found.topics, refTo(t)), t.GetName()
		}
		if page, err = ask(ctx, c, next, wire.AdminServiceClient.ListTopics); err != nil {
			return matches{}, err
		}
	}
	return found, nil
}

// awaitChange returns the matches once they differ from last, or the broker has waited long enough.
func (c *Client) awaitChange(ctx context.Context, pattern string, last matches) (matches, error) {
	waiting, cancel := context.WithTimeout(ctx, changeWait+c.timeout)
	defer cancel()
	request := &wire.ListTopicsRequest{Pattern: pattern, WaitForChange: &last.digest}
	first, err := link.Call(waiting, c.pool, request, wire.AdminServiceClient.ListTopics)
	if err != nil {
		return matches{}, fromRPC(err)
	}
	return c.matchFrom(ctx, pattern, first)
}
