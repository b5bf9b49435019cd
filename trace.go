package lanemq

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	defaultTraced      = 20
	defaultPayloadSize = 1 << 10
	// traceRounds is how often one page may ask a partition to search on.
	traceRounds = 16
)

// TraceQuery finds the messages that match all of Term, ID, Key and SubKey that
// are set. It needs one of them. Each must match in full.
type TraceQuery struct {
	// Topic is the only one to search. Default: all that [Admin.Topics] lists.
	Topic string
	// Term matches an ID, a key or a sub-key.
	Term            string
	ID, Key, SubKey string
	// Group, if set, is the only one to report on.
	Group string
	// Limit is the most messages in a page. Default: 20. At most 100.
	Limit int
	// PayloadBytes cuts each payload. Default: 1 KiB. At most 64 KiB; negative for none.
	PayloadBytes int
	// Cursor is the Next of the page before.
	Cursor string
}

// TracePage is a part of what a trace finds.
type TracePage struct {
	// Messages has the newest first.
	Messages []TracedMessage
	// Next is empty once the search has ended. One page reads only so much of a
	// long journal, so it may have no message and still a Next.
	Next string
	// DeletedUntil, unless zero, is the time up to which retention has deleted
	// messages in some partition. Nothing is known of those.
	DeletedUntil time.Time
	Unsearched   []Unsearched
}

// Trace finds messages, and tells what has become of each and why it waits.
func (a *Admin) Trace(ctx context.Context, query TraceQuery) (TracePage, error) {
	t, err := newTracing(a.client, query)
	if err != nil {
		return TracePage{}, err
	}
	before, err := parseCursor(query.Cursor)
	if err != nil {
		return TracePage{}, err
	}
	all, err := a.toSearch(ctx, query.Topic, query.Key)
	if err != nil {
		return TracePage{}, err
	}
	for round, asked := 0, all; round < traceRounds && len(asked) > 0; round, asked = round+1, t.behind() {
		askEach(asked, func(s *searched) error { return t.ask(ctx, s, before) })
	}
	page := t.page()
	if page.Unsearched, err = unsearched(ctx, all); err != nil {
		return TracePage{}, err
	}
	return page, nil
}

// tracing merges the partitions' answers into one page.
type tracing struct {
	client  *Client
	request *wire.TraceRequest
	limit   int

	mu sync.Mutex
	// found has the newest so far, and one more than fit if there are more.
	found []TracedMessage
	// reached is how far back each unfinished partition has been searched.
	reached      map[*searched]place
	deletedUntil int64
}

func newTracing(client *Client, q TraceQuery) (*tracing, error) {
	limit, size := cmp.Or(q.Limit, defaultTraced), max(cmp.Or(q.PayloadBytes, defaultPayloadSize), 0)
	switch {
	case limit < 1 || limit > wire.MaxTraced:
		return nil, invalidf("the Limit is %d; it must be from 1 to %d", limit, wire.MaxTraced)
	case size > wire.MaxTracedPayloadSize:
		return nil, invalidf("PayloadBytes is %d; the limit is %d", size, wire.MaxTracedPayloadSize)
	}
	request := &wire.TraceRequest{Term: q.Term, Id: q.ID, Key: q.Key, SubKey: q.SubKey, Group: q.Group, Limit: uint32(limit), PayloadBytes: uint32(size)}
	if refusal := wire.CheckTrace(request); refusal != nil {
		return nil, fromWire(refusal)
	}
	return &tracing{client: client, request: request, limit: limit, reached: map[*searched]place{}}, nil
}

// ask has a partition search on from where it had got, or else from before.
func (t *tracing) ask(ctx context.Context, s *searched, before *place) error {
	t.mu.Lock()
	if reached, ok := t.reached[s]; ok {
		before = &reached
		delete(t.reached, s)
	}
	request := proto.CloneOf(t.request)
	t.mu.Unlock()
	request.Partition, request.Before = s.target, before.in(s.Partition)
	response, err := ask(ctx, t.client, request, wire.AdminServiceClient.Trace)
	if err != nil {
		return err
	}
	found := make([]TracedMessage, len(response.GetMessages()))
	for i, m := range response.GetMessages() {
		if found[i], err = toTracedMessage(s.Partition, m); err != nil {
			return err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.found = append(t.found, found...)
	slices.SortFunc(t.found, func(a, b TracedMessage) int { return b.place().compare(a.place()) })
	t.found = slices.Delete(t.found, min(len(t.found), t.limit+1), len(t.found))
	if response.GetNext() != nil {
		t.reached[s] = s.place(response.GetNext())
	}
	t.deletedUntil = max(t.deletedUntil, response.GetDeletedUntil())
	return nil
}

// behind returns the partitions that may still have a message for this page.
func (t *tracing) behind() (partitions []*searched) {
	for s, reached := range t.reached {
		if len(t.found) < t.limit || reached.compare(t.found[t.limit-1].place()) > 0 {
			partitions = append(partitions, s)
		}
	}
	return partitions
}

// page ends where a partition's search does, or it could pass over a message.
func (t *tracing) page() TracePage {
	var end *place
	if len(t.found) >= t.limit && (len(t.found) > t.limit || len(t.reached) > 0) {
		last := t.found[t.limit-1].place()
		end = &last
	}
	for _, reached := range t.reached {
		if end == nil || reached.compare(*end) > 0 {
			end = &reached
		}
	}
	page := TracePage{Messages: t.found, DeletedUntil: toTime(t.deletedUntil)}
	if end != nil {
		page.Next = end.cursor()
		page.Messages = slices.DeleteFunc(t.found, func(m TracedMessage) bool { return m.place().compare(*end) < 0 })
	}
	return page
}
