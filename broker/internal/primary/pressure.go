package primary

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// roomWait is how long messages wait for room on their way to the store, and
	// how long their producer is then asked to pause.
	roomWait = time.Second
	// readPause is how long a backlog's read gives way to writes.
	readPause = 50 * time.Millisecond
	// diskInterval is how often a busy node looks at its free space.
	diskInterval = 50 * time.Millisecond
	warnInterval = 10 * time.Second
)

// budget bounds the bytes that are on their way to one store.
//
// How full it is shows whether the store keeps up. From half on, the node is under
// pressure: it sheds broadcasts, and slows the reading of backlogs. When it is
// full, publishes wait a moment and are then refused. Confirms and decisions take
// no part of it, since they are what relieves a broker.
type budget struct {
	limit int64
	all   *semaphore.Weighted
	used  atomic.Int64

	mu sync.Mutex
	// byUser gives each at most half, so that one cannot keep the others out.
	byUser map[string]*portion

	// warned is when the node last logged that it sheds publishes.
	warned atomic.Int64
	// The disk's last reading.
	looked atomic.Int64
	free   atomic.Uint64
}

type portion struct {
	*semaphore.Weighted
	holders int
}

func newBudget(limit int64) *budget {
	return &budget{limit: limit, all: semaphore.NewWeighted(limit), byUser: map[string]*portion{}}
}

func (b *budget) pressed() bool { return b.used.Load() > b.limit/2 }

// reserve returns a refusal for the messages if there is no room. The caller
// must call release in any case.
func (b *budget) reserve(ctx context.Context, user string, size int64) (release func(), _ *wire.Error) {
	size = min(size, b.limit/2)
	releaseOwn, deadline := func() {}, time.Now().Add(roomWait)
	if user != "" {
		own := b.portionOf(user, 1)
		if !acquire(ctx, own.Weighted, size, deadline) {
			return func() { b.portionOf(user, -1) }, wire.Overloadedf(roomWait, "user %s has its limit of %d bytes on their way to the store", user, b.limit/2)
		}
		releaseOwn = func() {
			own.Release(size)
			b.portionOf(user, -1)
		}
	}
	if !acquire(ctx, b.all, size, deadline) {
		return releaseOwn, wire.Overloadedf(roomWait, "the node is overloaded: it has its limit of %d bytes on their way to the store", b.limit)
	}
	b.used.Add(size)
	return func() {
		b.used.Add(-size)
		b.all.Release(size)
		releaseOwn()
	}, nil
}

// portionOf counts n more holders of a user's, or -n fewer.
func (b *budget) portionOf(user string, n int) *portion {
	b.mu.Lock()
	defer b.mu.Unlock()
	own := b.byUser[user]
	if own == nil {
		own = &portion{Weighted: semaphore.NewWeighted(b.limit / 2)}
		b.byUser[user] = own
	}
	if own.holders += n; own.holders == 0 {
		delete(b.byUser, user)
	}
	return own
}

func acquire(ctx context.Context, s *semaphore.Weighted, size int64, deadline time.Time) bool {
	if s.TryAcquire(size) {
		return true
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return s.Acquire(ctx, size) == nil
}

// giveWay holds a read of the store back for a moment under pressure.
func (b *budget) giveWay(ctx context.Context) {
	if b.pressed() {
		select {
		case <-time.After(readPause):
		case <-ctx.Done():
		}
	}
}

// checkDisk refuses messages while a store on this machine has less than so much room.
func (b *budget) checkDisk(s store.Store, minFree uint64) *wire.Error {
	disk, local := s.(store.Disk)
	if !local {
		return nil
	}
	if now, last := time.Now().UnixNano(), b.looked.Load(); time.Duration(now-last).Abs() > diskInterval {
		b.free.Store(disk.FreeBytes())
		b.looked.Store(now)
	}
	if free := b.free.Load(); free < minFree {
		return wire.Overloadedf(roomWait, "the node's disk has %d bytes free, and it takes no message below %d", free, minFree)
	}
	return nil
}

// warn logs a refusal for overload, unless one has been lately.
func (b *budget) warn(log *slog.Logger, refusal *wire.Error) {
	if now, last := time.Now().UnixNano(), b.warned.Load(); time.Duration(now-last).Abs() > warnInterval && b.warned.CompareAndSwap(last, now) {
		log.Warn("refusing publishes", "reason", refusal.GetReason())
	}
}
