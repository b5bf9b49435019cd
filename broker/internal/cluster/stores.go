package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/window"
)

const (
	// checkInterval is how often each store after the first is tried.
	checkInterval = 500 * time.Millisecond
	// checkTimeout is how long one gets to answer.
	checkTimeout = 3 * time.Second
)

// Source is a way to open one store.
type Source struct {
	// Name is shown to operators. It has no password.
	Name string
	Open func(context.Context) (store.Store, error)
	// Window has the dedup IDs of the store's partitions. It is not called
	// before Open has succeeded.
	Window func() window.Store
}

// stores are those that this node was given.
type stores struct {
	log *slog.Logger

	mu   sync.Mutex
	list []attached
}

type attached struct {
	Source
	// Until it has been opened, store is nil and err says why.
	id    uuid.UUID
	store store.Store
	err   error
	// answered is when it last did.
	answered time.Time
}

// openStores needs the first store. Another that is down must not stop the rest.
func openStores(ctx context.Context, sources []Source, log *slog.Logger) (*stores, error) {
	s := &stores{log: log, list: make([]attached, len(sources))}
	for i, source := range sources {
		s.list[i].Source = source
		err := s.open(ctx, i)
		if err != nil && (i == 0 || !errors.Is(err, store.ErrUnreachable)) {
			return nil, errors.Join(err, s.close())
		} else if err != nil {
			log.Warn("a store is down; its partitions wait for it", "error", err)
		}
	}
	return s, nil
}

func (s *stores) open(ctx context.Context, i int) error {
	source := s.all()[i].Source
	opened, err := source.Open(ctx)
	var id uuid.UUID
	if err == nil {
		if id, err = s.identify(ctx, i, opened); err != nil {
			err = errors.Join(fmt.Errorf("the store %s: %w", source.Name, err), opened.Close())
			opened = nil
		}
	} else {
		opened = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list[i] = attached{Source: source, id: id, store: opened, err: err, answered: time.Now()}
	return err
}

// identify makes a new store part of the cluster, and refuses one that does not belong.
func (s *stores) identify(ctx context.Context, i int, opened store.Store) (uuid.UUID, error) {
	offered := catalog.Identity{Cluster: s.first().id, Store: uuid.New()}
	if i == 0 {
		offered.Cluster = offered.Store
	} else {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, checkTimeout)
		defer cancel()
	}
	found, err := catalog.Identify(ctx, opened, offered)
	switch {
	case err != nil:
		// It may be able to read and not to commit, for want of a standby.
		return uuid.Nil, fmt.Errorf("%w: %w", store.ErrUnreachable, err)
	case found.Importing:
		return uuid.Nil, catalog.ErrImporting
	case i == 0 && found.Store != found.Cluster:
		return uuid.Nil, errors.New("it is not its cluster's first store; every node must list the one with the catalog first")
	case i > 0 && found.Cluster != offered.Cluster:
		return uuid.Nil, fmt.Errorf("it belongs to cluster %s, and the first store to cluster %s", found.Cluster, offered.Cluster)
	case s.byID(found.Store) != nil:
		return uuid.Nil, errors.New("it is listed twice, or is a copy of another that is listed")
	}
	return found.Store, nil
}

// keepChecking opens the stores that were down at the start, and notes which
// answer. The rounds do that for the first.
func (s *stores) keepChecking(ctx context.Context, opened func()) {
	var checkers sync.WaitGroup
	for i := 1; i < len(s.all()); i++ {
		checkers.Go(func() {
			ticker := time.NewTicker(checkInterval)
			defer ticker.Stop()
			for {
				select {
				case <-ctx.Done():
					return
				case <-ticker.C:
				}
				if a := s.all()[i]; a.store != nil {
					s.check(ctx, i, a.store)
				} else if s.open(ctx, i) == nil {
					s.log.Info("a store has come up", "store", a.Name)
					opened()
				}
			}
		})
	}
	checkers.Wait()
}

func (s *stores) check(ctx context.Context, i int, opened store.Store) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if _, err := opened.Now(ctx); err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.list[i].answered = time.Now()
	}
}

// reachable lists the first store, and the others that have not been silent for a lease.
func (s *stores) reachable(lease time.Duration) (ids []uuid.UUID) {
	for i, a := range s.all() {
		if i == 0 || a.store != nil && time.Since(a.answered) < checkInterval+lease {
			ids = append(ids, a.id)
		}
	}
	return ids
}

func (s *stores) all() []attached {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]attached(nil), s.list...)
}

func (s *stores) first() attached { return s.all()[0] }

func (s *stores) opened() (ids []uuid.UUID) {
	for _, a := range s.all() {
		if a.store != nil {
			ids = append(ids, a.id)
		}
	}
	return ids
}

// byID returns nil unless this node has opened the store.
func (s *stores) byID(id uuid.UUID) store.Store {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.list {
		if a.id == id {
			return a.store
		}
	}
	return nil
}

// windowOf is for a store that byID finds.
func (s *stores) windowOf(id uuid.UUID) window.Store {
	all := s.all()
	return all[slices.IndexFunc(all, func(a attached) bool { return a.id == id })].Window()
}

func (s *stores) close() error {
	var errs []error
	for _, a := range s.all() {
		if a.store != nil {
			errs = append(errs, a.store.Close())
		}
	}
	return errors.Join(errs...)
}
