package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lanemq/lanemq/broker/internal/store/pebble"
	"github.com/lanemq/lanemq/broker/internal/store/postgres"
	"github.com/lanemq/lanemq/internal/diagnosis"
)

const (
	defaultMinFreeBytes = 256 << 20
	// lowRoom is the multiple of Config.MinFreeBytes below which a disk gets a warning.
	lowRoom = 4
)

// The levels of a [Finding].
const (
	LevelOK = diagnosis.OK
	// LevelWarning means that the guarantees hold, but only with an operator's care.
	LevelWarning = diagnosis.Warning
	// LevelFailure means that a guarantee does not hold, or that something does not work.
	LevelFailure = diagnosis.Failure
)

// Finding is the result of one of [Examine]'s checks.
type Finding struct {
	// Subject is the folder or server, with no credentials.
	Subject string
	Check   string
	// Level is [LevelOK], [LevelWarning] or [LevelFailure].
	Level string
	Found string
	// Advice says what to do, unless the level is [LevelOK].
	Advice string
}

// Examine checks those of cfg's Dir, Stores and Dedup that are set, as [Start]
// does and more. It changes nothing, and nodes may be running.
func Examine(ctx context.Context, cfg Config) (findings []Finding) {
	cfg.Logger = slog.New(slog.DiscardHandler)
	reports := make([]diagnosis.Report, len(cfg.Stores)+2)
	var examining sync.WaitGroup
	if cfg.Dir != "" {
		examineFolder(&reports[0], cfg.Dir, cmp.Or(cfg.MinFreeBytes, defaultMinFreeBytes))
	}
	for i := range cfg.Stores {
		examining.Go(func() { examineStore(ctx, &reports[1+i], cfg, i) })
	}
	if cfg.Dedup != "" {
		examineWindow(ctx, &reports[len(reports)-1], cfg)
	}
	examining.Wait()
	for _, r := range reports {
		for _, f := range r.Findings {
			findings = append(findings, Finding(f))
		}
	}
	return findings
}

func examineFolder(r *diagnosis.Report, dir string, minFree int64) {
	r.Subject = "folder " + dir
	switch found, err := pebble.Exists(vfs.Default, dir); {
	case err != nil:
		r.Fail("store", err.Error(), "check the path and its permissions, and that lanemq is no older than the node that wrote it")
		return
	case found:
		r.Pass("store", "in a format that this version reads")
	default:
		r.Warn("store", "there is none", "if a node has run before, check the path and that its disk is mounted; otherwise the first node makes it")
	}

	usage, err := vfs.Default.GetDiskUsage(dir)
	for errors.Is(err, fs.ErrNotExist) && filepath.Dir(dir) != dir {
		dir = filepath.Dir(dir)
		usage, err = vfs.Default.GetDiskUsage(dir)
	}
	const advice = "make room on the disk, or lower the topics' retention"
	free := fmt.Sprintf("%d MiB is free, and publishes are refused below %d MiB", usage.AvailBytes>>20, minFree>>20)
	switch {
	case err != nil:
		r.Warn("free space", err.Error(), "watch the disk yourself, as the node cannot refuse publishes before it is full")
	case usage.AvailBytes < uint64(minFree):
		r.Fail("free space", free, advice)
	case usage.AvailBytes/lowRoom < uint64(minFree):
		r.Warn("free space", free, advice)
	default:
		r.Pass("free space", free)
	}
}

func examineStore(ctx context.Context, r *diagnosis.Report, cfg Config, i int) {
	database, err := postgres.Parse(cfg.Stores[i], cfg.Schema)
	if err != nil {
		r.Subject = fmt.Sprintf("store %d of %d", i+1, len(cfg.Stores))
		r.Fail("connection", err.Error(), "correct the URL or the schema")
		return
	}
	r.Subject = "store " + database.Name()
	database.Examine(ctx, r)
}

func examineWindow(ctx context.Context, r *diagnosis.Report, cfg Config) {
	r.Subject = "dedup store"
	opened, err := newWindow(cfg)
	if err != nil {
		r.Fail("connection", err.Error(), "correct the URL")
		return
	}
	defer opened.Close()
	r.Subject += " " + opened.Name()
	opened.Examine(ctx, r)
}
