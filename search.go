package lanemq

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq/internal/wire"
)

// Unsearched is a partition that could not be asked, so a page may lack its part.
type Unsearched struct {
	Partition
	Err error
}

// place puts what all partitions hold in one order, by time. So a cursor is
// one place, however many partitions there are.
type place struct {
	time   int64
	of     Partition
	offset uint64
}

func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(p.time, other.time), comparePartitions(p.of, other.of), cmp.Compare(p.offset, other.offset))
}

func comparePartitions(a, b Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), a.Index-b.Index)
}

// in returns the place that divides a partition as p divides them all. Nil has none.
func (p *place) in(partition Partition) *wire.Place {
	if p == nil {
		return nil
	}
	switch order := comparePartitions(partition, p.of); {
	case order < 0:
		return &wire.Place{Time: p.time, Offset: math.MaxUint64}
	case order > 0:
		return &wire.Place{Time: p.time}
	}
	return &wire.Place{Time: p.time, Offset: p.offset}
}

func (p place) cursor() string {
	return base64.RawURLEncoding.EncodeToString(fmt.Append(nil, p.time, " ", p.of.Topic, " ", p.of.Index, " ", p.offset))
}

// parseCursor returns nil for an empty one.
func parseCursor(cursor string) (p *place, err error) {
	if cursor != "" {
		p = &place{}
		text, _ := base64.RawURLEncoding.DecodeString(cursor)
		if _, err = fmt.Sscan(string(text), &p.time, &p.of.Topic, &p.of.Index, &p.offset); err != nil || p.cursor() != cursor {
			return nil, invalidf("the cursor %.64q is not from an earlier page", cursor)
		}
	}
	return p, nil
}

// searched is one partition of a search.
type searched struct {
	Partition
	target *wire.Partition
	err    error
}

func (s *searched) place(p *wire.Place) place { return place{p.GetTime(), s.Partition, p.GetOffset()} }

// toSearch returns the partitions of a topic, or of all if it is empty. With a
// key, it leaves out those that cannot have it.
func (a *Admin) toSearch(ctx context.Context, topic, key string) (all []*searched, err error) {
	add := func(t *wire.Topic) {
		for i := range t.GetPartitions() {
			if key == "" || t.GetSpread() || wire.PartitionOf([]byte(key), len(t.GetPartitions())) == i {
				all = append(all, &searched{Partition: Partition{wire.ShortTopic(t.GetName()), i}, target: partitionOf(t, i)})
			}
		}
	}
	if topic == "" {
		err = a.eachTopic(ctx, add)
		return all, err
	}
	if topic, err = topicName(topic); err != nil {
		return nil, err
	}
	found, err := a.client.locate(ctx, topic, false)
	add(found)
	return all, err
}

// askEach notes each partition's error in it. A topic that has been deleted
// meanwhile has nothing to find.
func askEach(partitions []*searched, do func(*searched) error) {
	var asking errgroup.Group
	asking.SetLimit(maxAsked)
	for _, s := range partitions {
		asking.Go(func() error {
			if err := do(s); !errors.Is(err, ErrNotFound) {
				s.err = err
			}
			return nil
		})
	}
	_ = asking.Wait()
}

// unsearched fails if the search was cancelled, or no partition has answered.
func unsearched(ctx context.Context, partitions []*searched) (failed []Unsearched, _ error) {
	for _, s := range partitions {
		if s.err != nil {
			failed = append(failed, Unsearched{s.Partition, s.err})
		}
	}
	if len(failed) > 0 && (len(failed) == len(partitions) || ctx.Err() != nil) {
		return nil, failed[0].Err
	}
	return failed, nil
}
