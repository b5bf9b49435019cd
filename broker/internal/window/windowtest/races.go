package windowtest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq/broker/internal/window"
)

func (s *suite) node(i int) window.Store { return []window.Store{s.Store, s.Peer}[i%2] }

func (s *suite) race() {
	const rivals, rounds = 6, 20
	var from window.Mark
	for round := range uint64(rounds) {
		var additions [rivals]window.Addition
		var marks [rivals]window.Mark
		var ids []window.ID
		var g errgroup.Group
		for i := range rivals {
			additions[i] = window.Addition{
				From: from, To: window.Mark{Count: round + 1, Checksum: uint64(i)},
				Entries: Entries((round*rivals+uint64(i))*10, 10, Epoch), Window: time.Hour,
			}
			ids = append(ids, IDs(additions[i].Entries)...)
			g.Go(func() (err error) {
				marks[i], err = s.node(i).Add(s.t.Context(), subject, additions[i])
				return err
			})
		}
		require.NoError(s.t, g.Wait())
		from = marks[0]
		require.Equal(s.t, slices.Repeat(marks[:1], rivals), marks[:])
		winner := additions[from.Checksum]
		Expect(s.t, s.Peer, subject, ids, winner.To, winner.Entries)
	}
}

// during calls each of others again and again, until work has returned.
func (s *suite) during(work func(), others ...func(context.Context) error) {
	done, stop := context.WithCancel(s.t.Context())
	var g errgroup.Group
	defer func() {
		stop()
		require.NoError(s.t, g.Wait())
	}()
	for _, other := range others {
		g.Go(func() error {
			for done.Err() == nil {
				if err := other(s.t.Context()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	work()
}

func (s *suite) atomic() {
	const additions, each, rounds = 8, 32, 15
	all := Entries(0, additions*each, Epoch)
	look := func(ctx context.Context) error {
		mark, found, err := s.Peer.Lookup(ctx, subject, IDs(all))
		if err == nil && !slices.Equal(found, all[:mark.Count*each]) {
			err = fmt.Errorf("mark %d came with %d entries, not its %d", mark.Count, len(found), mark.Count*each)
		}
		return err
	}
	addNext := func(ctx context.Context) error {
		mark, _, err := s.Peer.Lookup(ctx, subject, nil)
		if n := mark.Count; err == nil && n < additions {
			_, err = s.Peer.Add(ctx, subject, Addition(n, time.Hour, all[n*each:][:each]))
		}
		return err
	}
	s.during(func() {
		for round := range rounds {
			for range round % additions {
				require.NoError(s.t, addNext(s.t.Context()))
			}
			require.NoError(s.t, s.Store.Clear(s.t.Context(), subject))
			require.NoError(s.t, look(s.t.Context()))
		}
	}, look, addNext)
}

func (s *suite) expiryRace() {
	const count, each, rounds = 6000, 200, 3
	for round := range int64(rounds) {
		now := Epoch + round*10_000
		entries := Entries(0, count, now)
		expire := func(i int) func(context.Context) error {
			return func(ctx context.Context) error { return s.node(i).Expire(ctx, subject, now) }
		}
		s.add(time.Second, entries[:1]) // so that the partition is never all expired
		s.during(func() {
			for part := range slices.Chunk(entries, each) {
				s.add(time.Second, part)
			}
		}, expire(0), expire(1))
		s.has(entries)
	}
	s.add(time.Second, Entries(count, 1, Epoch+rounds*10_000))
	s.expire(Epoch + rounds*10_000)
	s.lacks(Entries(0, count, 0))
}
