package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/wire"
)

// deleteTimeout bounds the check before a deletion. The leader lifts a mark
// that is twice as old, since its maker has died.
const deleteTimeout = 5 * time.Second

// DeleteTopic deletes the topic with the given ID, unless it is gone already.
// undecided must count its halves from every primary, each after a Refresh.
//
// The topic is marked first, which stops every write. Otherwise a half could be
// prepared after the count, and its transaction commit without its messages, or
// a primary ack a message before it has heard of the deletion.
func (c *Cluster) DeleteTopic(ctx context.Context, name string, id uint64, undecided func(context.Context, catalog.Topic) (uint64, error)) error {
	check := func(t catalog.Topic) error {
		ctx, cancel := context.WithTimeout(ctx, deleteTimeout)
		defer cancel()
		count, err := undecided(ctx, t)
		if err == nil && count > 0 {
			return wire.Errorf(wire.Code_CODE_UNDECIDED, "topic %s has %d undecided halves", wire.ShortTopic(name), count)
		}
		return err
	}
	if err := c.Refresh(ctx); err != nil || c.catalog.Topic(name).ID() != id {
		return err
	}
	if err := c.checkUnrouted(name); err != nil {
		return err
	}
	// A deletion that is bound to be refused should stop nobody.
	if err := check(c.catalog.Topic(name)); err != nil {
		return err
	}

	mark := uuid.New()
	marked, refusal := c.update(ctx, name, func(t *catalog.Topic) (bool, error) {
		t.Deleting = mark
		return t.ID() == id, nil
	})
	if marked.ID() != id {
		return nil
	}
	if refusal == nil {
		refusal = check(marked)
	}
	// The mark must go even if the caller has.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
	defer cancel()
	if refusal != nil {
		_ = c.Refresh(ctx) // to see a mark whose swap had no answer; the leader lifts one that is missed
	}
	_, err := c.update(ctx, name, func(t *catalog.Topic) (bool, error) {
		if t.Deleting != mark {
			return false, wire.Unavailablef("the deletion of topic %s was overtaken", wire.ShortTopic(name))
		}
		if t.Deleting = uuid.Nil; refusal == nil {
			t.Partitions, t.Garbage = nil, append(t.Garbage, t.Partitions...)
		}
		return true, nil
	})
	return cmp.Or(refusal, err)
}

// keepTidy has the leader finish deletions.
func (c *Cluster) keepTidy(changed <-chan struct{}) {
	ticker := time.NewTicker(tidyInterval)
	defer ticker.Stop()
	marks := map[uuid.UUID]time.Time{}
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-changed:
		case <-ticker.C:
		}
		seen := map[uuid.UUID]time.Time{}
		for _, t := range c.catalog.Unfinished() {
			if t.Deleting != uuid.Nil {
				seen[t.Deleting] = cmp.Or(marks[t.Deleting], time.Now())
			}
			if c.leads() {
				c.tidy(t, t.Deleting != uuid.Nil && time.Since(seen[t.Deleting]) > 2*deleteTimeout)
			}
		}
		marks = seen
	}
}

// tidy leaves what fails for the next time.
func (c *Cluster) tidy(t catalog.Topic, unmark bool) {
	dropped := map[uint64]bool{}
	for _, p := range t.Garbage {
		if in := c.stores.byID(p.Store); in != nil && in.Drop(c.ctx, p.ID) == nil && c.forgetIDs(p) == nil {
			dropped[p.ID] = true
		}
	}
	if len(dropped) == 0 && !unmark {
		return
	}
	_, _ = c.update(c.ctx, t.Name, func(latest *catalog.Topic) (bool, error) {
		latest.Garbage = slices.DeleteFunc(latest.Garbage, func(p catalog.Placement) bool { return dropped[p.ID] })
		if unmark && latest.Deleting == t.Deleting {
			latest.Deleting = uuid.Nil
		}
		return true, nil
	})
}

// forgetIDs frees a deleted partition's dedup IDs.
func (c *Cluster) forgetIDs(p catalog.Placement) error {
	ctx, cancel := context.WithTimeout(c.ctx, deleteTimeout)
	defer cancel()
	return c.stores.windowOf(p.Store).Clear(ctx, window.Partition{Broker: c.id, ID: p.ID})
}
