package broker

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/broker/internal/window/postgres"
	"github.com/lanemq/lanemq/broker/internal/window/redis"
	"github.com/lanemq/lanemq/internal/diagnosis"
)

const (
	// windowDir is the sub-folder in which a single node indexes its dedup IDs.
	windowDir = "dedup"
	// windowCheckTimeout is how long a start waits for Config.Dedup's store.
	windowCheckTimeout = 5 * time.Second
)

// postgresForm matches a URL or a keyword/value string. pgx would also take
// "host:6379,password=x", as an unknown setting for a server on this machine.
var postgresForm = regexp.MustCompile(`^(postgres(ql)?://|\s*[a-z_]+\s*=)`)

// sharedWindow is a store that Config.Dedup can name.
type sharedWindow interface {
	window.Store
	Name() string
	Examine(context.Context, *diagnosis.Report)
}

func newWindow(cfg Config) (sharedWindow, error) {
	switch {
	case strings.HasPrefix(cfg.Dedup, "redis"):
		return redis.New(cfg.Dedup, cfg.Logger)
	case postgresForm.MatchString(cfg.Dedup):
		return postgres.New(cfg.Dedup, cfg.Schema, cfg.Logger)
	}
	return nil, errors.New("it must be a Redis or PostgreSQL URL, such as redis://HOST:6379")
}

// openWindow opens Config.Dedup's store. One that is down stops only the
// messages that need it, so the node starts without.
func openWindow(ctx context.Context, cfg Config) (window.Store, error) {
	opened, err := newWindow(cfg)
	if err != nil {
		return nil, fmt.Errorf("Config.Dedup: %w", err)
	}
	checking, cancel := context.WithTimeout(ctx, windowCheckTimeout)
	defer cancel()
	switch err := opened.Check(checking); {
	case err == nil:
	case errors.Is(err, window.ErrUnreachable) || checking.Err() != nil:
		cfg.Logger.Warn("the dedup store is down; messages with a dedup ID are refused until it is up", "error", err)
	default:
		return nil, errors.Join(fmt.Errorf("Config.Dedup: %w", err), opened.Close())
	}
	return opened, nil
}
