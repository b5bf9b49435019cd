package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// redisLogInterval is the least time between two lines. While Redis is down,
// its client has one for every dial.
const redisLogInterval = 30 * time.Second

// redisLog passes what the Redis client logs to the node's logger.
type redisLog struct {
	logger *slog.Logger

	mu      sync.Mutex // guards the fields below
	next    time.Time
	omitted int
}

func (l *redisLog) Printf(ctx context.Context, format string, args ...any) {
	if omitted, ok := l.admit(time.Now()); ok {
		text := strings.TrimPrefix(fmt.Sprintf(format, args...), "redis: ")
		l.logger.WarnContext(ctx, "redis client", "said", maskPasswords(text), "omitted", omitted)
	}
}

// admit tells whether to log a line, and how many have been left out since the last.
func (l *redisLog) admit(now time.Time) (omitted int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Before(l.next) {
		l.omitted++
		return 0, false
	}
	omitted, l.omitted, l.next = l.omitted, 0, now.Add(redisLogInterval)
	return omitted, true
}
