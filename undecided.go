package lanemq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

const defaultHalves = 100

// HalvesQuery narrows what [Admin.Halves] lists. Its zero value works.
type HalvesQuery struct {
	// Topic is the only one to list. Default: all that [Admin.Topics] lists.
	Topic string
	// Transaction, if set, is the only one to list.
	Transaction uuid.UUID
	// Limit is the most halves in a page. Default: 100. At most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// HalvesPage is some of the undecided halves.
type HalvesPage struct {
	// Halves has the oldest first.
	Halves []UndecidedHalf
	// Next is empty on the last page.
	Next       string
	Unsearched []Unsearched
}

// UndecidedHalf is a transaction's messages in one partition, which wait for a
// commit or a rollback.
type UndecidedHalf struct {
	Transaction   uuid.UUID
	ProducerGroup string
	// Database is zero if the producer named none.
	Database uuid.UUID
	Topic    string
	// Location is that of the first of its Messages.
	Location
	Messages int
	// Lanes has the first 8 that it blocks.
	Lanes []Lane
	// PreparedAt and Age are by the broker's clock.
	PreparedAt time.Time
	Age        time.Duration
	// InDoubt means that it is overdue. Checks counts the check-backs since its
	// partition last started or moved; in doubt with none, no checker is connected.
	InDoubt bool
	Checks  int
	// Restored means that it comes from a backup, so its producer may have forgotten it.
	Restored bool
}

// Lane names what messages are ordered by.
type Lane struct {
	Key, SubKey string
}

func (h *UndecidedHalf) place() place {
	return place{h.PreparedAt.UnixNano(), Partition{h.Topic, h.Partition}, h.Offset}
}

// Halves lists undecided halves.
func (a *Admin) Halves(ctx context.Context, query HalvesQuery) (HalvesPage, error) {
	limit := cmp.Or(query.Limit, defaultHalves)
	if limit < 1 || limit > wire.MaxListed {
		return HalvesPage{}, invalidf("the Limit is %d; it must be from 1 to %d", limit, wire.MaxListed)
	}
	from, err := parseCursor(query.Cursor)
	if err != nil {
		return HalvesPage{}, err
	}
	all, err := a.toSearch(ctx, query.Topic, "")
	if err != nil {
		return HalvesPage{}, err
	}
	var mu sync.Mutex
	var page HalvesPage
	var end *place // the page stops before it
	endAt := func(p place) {
		if end == nil || p.compare(*end) < 0 {
			end = &p
		}
	}
	askEach(all, func(s *searched) error {
		request := &wire.ListHalvesRequest{Partition: s.target, Limit: uint32(limit), From: from.in(s.Partition)}
		if query.Transaction != uuid.Nil {
			request.Transaction = query.Transaction[:]
		}
		response, err := ask(ctx, a.client, request, wire.AdminServiceClient.ListHalves)
		mu.Lock()
		defer mu.Unlock()
		for i, h := range response.GetHalves() {
			if page.Halves = append(page.Halves, toUndecidedHalf(s.Partition, h)); response.GetMore() && i == len(response.GetHalves())-1 {
				endAt(place{h.GetPlace().GetTime(), s.Partition, h.GetPlace().GetOffset() + 1})
			}
		}
		slices.SortFunc(page.Halves, func(a, b UndecidedHalf) int { return a.place().compare(b.place()) })
		if len(page.Halves) > limit {
			endAt(page.Halves[limit].place())
			page.Halves = page.Halves[:limit]
		}
		return err
	})
	if end != nil {
		page.Next = end.cursor()
		page.Halves = slices.DeleteFunc(page.Halves, func(h UndecidedHalf) bool { return h.place().compare(*end) >= 0 })
	}
	if page.Unsearched, err = unsearched(ctx, all); err != nil {
		return HalvesPage{}, err
	}
	return page, nil
}

func toUndecidedHalf(partition Partition, h *wire.UndecidedHalf) UndecidedHalf {
	listed := UndecidedHalf{
		Transaction: toID(h.GetTransaction()), ProducerGroup: h.GetProducerGroup(), Database: toID(h.GetDatabase()),
		Topic: partition.Topic, Location: Location{partition.Index, h.GetPlace().GetOffset()}, Messages: int(h.GetMessages()),
		PreparedAt: time.Unix(0, h.GetPlace().GetTime()), Age: fromMillis(h.GetAgeMs()), InDoubt: h.GetInDoubt(), Checks: int(h.GetChecks()),
		Restored: h.GetRestored(),
	}
	for _, lane := range h.GetLanes() {
		listed.Lanes = append(listed.Lanes, Lane{lane.GetKey(), lane.GetSubKey()})
	}
	return listed
}

// CommitHalves commits a transaction's undecided halves in its producer's stead,
// and counts them. That is right only if its database transaction committed, and
// the broker logs it. With an empty topic it takes those of every topic that the user
// may see, which keeps the transaction whole unless it has others.
//
// It decides nothing if a partition cannot be asked, or has decided the other way
// ([ErrDecided]), or none knows the transaction ([ErrNotFound]). It is safe to repeat.
func (a *Admin) CommitHalves(ctx context.Context, topic string, transaction uuid.UUID) (int, error) {
	return a.decideHalves(ctx, topic, transaction, true)
}

// RollbackHalves is [Admin.CommitHalves] for a database transaction that did not
// commit, and never will.
func (a *Admin) RollbackHalves(ctx context.Context, topic string, transaction uuid.UUID) (int, error) {
	return a.decideHalves(ctx, topic, transaction, false)
}

func (a *Admin) decideHalves(ctx context.Context, topic string, transaction uuid.UUID, commit bool) (decided int, _ error) {
	all, err := a.toSearch(ctx, topic, "")
	if err != nil {
		return 0, err
	}
	var mu sync.Mutex
	var undecided []*searched
	known := false
	askEach(all, func(s *searched) error {
		request := &wire.ListHalvesRequest{Partition: s.target, Limit: 1, Transaction: transaction[:]}
		response, err := ask(ctx, a.client, request, wire.AdminServiceClient.ListHalves)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err != nil:
			return err
		case len(response.GetHalves()) > 0:
			undecided, known = append(undecided, s), true
		case response.Committed == nil:
		case response.GetCommitted() == commit:
			known = true
		case commit:
			return fmt.Errorf("%w: transaction %s has been rolled back", ErrDecided, transaction)
		default:
			return fmt.Errorf("%w: transaction %s has been committed", ErrDecided, transaction)
		}
		return nil
	})
	for _, s := range all {
		if s.err != nil {
			return 0, fmt.Errorf("%w (topic %s, partition %d)", s.err, s.Topic, s.Index)
		}
	}
	if !known {
		return 0, fmt.Errorf("%w: transaction %s was never prepared, or was decided long ago", ErrNotFound, transaction)
	}
	for _, s := range undecided {
		request := &wire.DecideHalfRequest{Partition: s.target, Transaction: transaction[:], Commit: &commit}
		if _, err := ask(ctx, a.client, request, wire.AdminServiceClient.DecideHalf); err != nil {
			return decided, fmt.Errorf("%w (topic %s, partition %d)", err, s.Topic, s.Index)
		}
		decided++
	}
	return decided, nil
}
