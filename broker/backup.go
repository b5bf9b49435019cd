package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/backup"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
	"github.com/lanemq/lanemq/broker/internal/store/postgres"
)

// Storage is where a broker's data is, as in [Config]. It needs exactly one of Dir and Stores.
type Storage struct {
	Dir    string
	Stores []string
	Schema string
	// Logger hears of settings that are not durable. Default: none.
	Logger *slog.Logger
}

// ExportSummary describes an export.
type ExportSummary struct {
	// Broker is the broker's ID.
	Broker uuid.UUID
	// Time is when the export was taken.
	Time               time.Time
	Topics, Partitions int
	// Bytes is the size of the file.
	Bytes int64
	// Damaged names the partitions whose data was already corrupt in the store.
	// They are carried as they are.
	Damaged []string
}

// Export writes all that a broker has stored to w, as it was at one instant. No
// node may be running on a folder, nor on a cluster that has several stores. A
// cluster with one may run. After an error, [Import] refuses what was written.
func Export(ctx context.Context, from Storage, w io.Writer) (ExportSummary, error) {
	stores, err := from.open(ctx, true)
	if err != nil {
		return ExportSummary{}, fmt.Errorf("broker: %w", err)
	}
	summary, err := backup.Export(ctx, stores, w)
	return summarize(summary, errors.Join(err, closeStores(stores)))
}

// ImportConfig configures [Import].
type ImportConfig struct {
	// Storage must never have had a node. Partitions are spread over its stores.
	Storage
	// NewID is for a copy that runs beside the original. Without it the broker keeps
	// its ID, and so takes over the original's markers and its keys in a dedup store.
	NewID bool
}

// Import fills empty storage from an export, and flags the undecided halves as
// restored. No node starts on an import that has not finished.
//
// If r can seek, it is checked whole before anything is written.
func Import(ctx context.Context, cfg ImportConfig, r io.Reader) (ExportSummary, error) {
	if err := checkAhead(ctx, r); err != nil {
		return summarize(backup.Summary{}, err)
	}
	var stores []backup.Store
	summary, err := backup.Import(ctx, r, cfg.NewID, func() (_ []backup.Store, err error) {
		stores, err = cfg.open(ctx, false)
		return stores, err
	})
	return summarize(summary, errors.Join(err, closeStores(stores)))
}

func checkAhead(ctx context.Context, r io.Reader) error {
	file, ok := r.(io.Seeker)
	if !ok {
		return nil
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil //nolint:nilerr // A pipe is an *os.File too.
	}
	if _, err := backup.Check(ctx, r); err != nil {
		return err
	}
	_, err = file.Seek(start, io.SeekStart)
	return err
}

// CheckExport reads an export to its end, and fails unless it is whole.
func CheckExport(ctx context.Context, r io.Reader) (ExportSummary, error) {
	return summarize(backup.Check(ctx, r))
}

// MarkRestored flags the undecided halves as restored; see [lanemq.Check]. Call it
// after a folder or a database has been put back to an earlier state, before any
// node starts. It waits for up to [Config.NodeLease] to see that none is running.
func MarkRestored(ctx context.Context, in Storage) error {
	stores, err := in.open(ctx, true)
	if err == nil {
		err = errors.Join(backup.MarkRestored(ctx, stores), closeStores(stores))
	}
	if err != nil {
		return fmt.Errorf("broker: %w", err)
	}
	return nil
}

func summarize(summary backup.Summary, err error) (ExportSummary, error) {
	if err != nil {
		return ExportSummary{}, fmt.Errorf("broker: %w", err)
	}
	return ExportSummary(summary), nil
}

func (s Storage) check() error {
	switch {
	case (s.Dir == "") == (len(s.Stores) == 0):
		return errors.New("Storage needs exactly one of Dir and Stores")
	case len(s.Stores) > maxStores:
		return fmt.Errorf("Storage.Stores has %d; the limit is %d", len(s.Stores), maxStores)
	}
	return nil
}

// open makes nothing if the stores must exist.
func (s Storage) open(ctx context.Context, mustExist bool) (stores []backup.Store, err error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	s.Logger = cmp.Or(s.Logger, slog.New(slog.DiscardHandler))
	if s.Dir != "" {
		return s.openFolder(mustExist)
	}
	for i, url := range s.Stores {
		opened, err := s.openDatabase(ctx, url, mustExist)
		if err == nil {
			listed := slices.ContainsFunc(stores, func(other backup.Store) bool { return other.Name == opened.Name })
			if stores = append(stores, opened); listed {
				err = errors.New("it is listed twice")
			}
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("store %d of %d: %w", i+1, len(s.Stores), err), closeStores(stores))
		}
	}
	return stores, nil
}

func (s Storage) openFolder(mustExist bool) ([]backup.Store, error) {
	if found, err := pebble.Exists(vfs.Default, s.Dir); err != nil {
		return nil, err
	} else if mustExist && !found {
		return nil, fmt.Errorf("there is no LaneMQ store in the folder %s", s.Dir)
	}
	opened, err := pebble.Open(vfs.Default, s.Dir, s.Logger)
	if err != nil {
		return nil, err
	}
	return []backup.Store{{Store: opened, Name: s.Dir}}, nil
}

func (s Storage) openDatabase(ctx context.Context, url string, mustExist bool) (backup.Store, error) {
	database, err := postgres.Parse(url, s.Schema)
	if err != nil {
		return backup.Store{}, err
	}
	if found, err := database.Exists(ctx); err != nil {
		return backup.Store{}, err
	} else if mustExist && !found {
		return backup.Store{}, fmt.Errorf("there is no LaneMQ store in that schema of %s", database.Name())
	}
	opened, err := database.Open(ctx, s.Logger)
	return backup.Store{Store: opened, Name: database.Name()}, err
}

func closeStores(stores []backup.Store) (err error) {
	for _, s := range stores {
		err = errors.Join(err, s.Close())
	}
	return err
}
