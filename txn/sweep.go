package txn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

const (
	// maxSettled bounds the markers that wait for their deletion. Any more are
	// left to a sweep.
	maxSettled = 16384
	// batchMarkers is how many markers one statement deletes or claims.
	batchMarkers = 512
	// deleteInterval lets markers gather, so that their deletion does not cost
	// each transaction a second commit. Nobody waits for it.
	deleteInterval = 250 * time.Millisecond
	// maxSweepBatches bounds one sweep; the next goes on where it stopped.
	maxSweepBatches = 128
	batchTimeout    = time.Minute
	// keepRolledBack is only for whoever investigates a check-back.
	keepRolledBack = time.Hour
)

// deleteSettled deletes the markers of this producer's own commits, until
// p.settled is closed.
func (p *Producer[T]) deleteSettled() {
	ticker := time.NewTicker(deleteInterval)
	defer ticker.Stop()
	batch := make([]uuid.UUID, 0, batchMarkers)
	for open := true; open; {
		var id uuid.UUID
		select {
		case id, open = <-p.settled:
			if open {
				batch = append(batch, id)
			}
			if open && len(batch) < batchMarkers {
				continue
			}
		case <-ticker.C:
		}
		if len(batch) == 0 {
			continue
		}
		ctx, cancel := context.WithTimeout(p.ctx, batchTimeout)
		if err := p.markers.delete(ctx, batch); err != nil {
			p.cfg.Logger.Warn("deleting markers failed; they are left to a sweep", "error", err)
		}
		cancel()
		batch = batch[:0]
	}
}

// keepSweeping sweeps at once, for the sake of programs that do not run for long.
func (p *Producer[T]) keepSweeping(ctx context.Context) {
	ticker := time.NewTicker(p.cfg.SweepInterval)
	defer ticker.Stop()
	for {
		err := errors.Join(inBatches(ctx, p.sweepRolledBack), inBatches(ctx, p.sweepCommitted))
		if err != nil && ctx.Err() == nil {
			p.cfg.Logger.Warn("sweeping markers failed", "error", err)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// inBatches calls batch until it finds less than a full one.
func inBatches(ctx context.Context, batch func(context.Context) (int, error)) error {
	for range maxSweepBatches {
		ctx, cancel := context.WithTimeout(ctx, batchTimeout)
		found, err := batch(ctx)
		cancel()
		if err != nil || found < batchMarkers {
			return err
		}
	}
	return nil
}

func (p *Producer[T]) sweepRolledBack(ctx context.Context) (int, error) {
	return p.markers.expire(ctx, keepRolledBack, batchMarkers)
}

// sweepCommitted commits the halves of markers that were left behind, and
// deletes the markers that no check-back can need any more. Age never decides
// that: without its marker, a committed transaction reads as rolled back.
func (p *Producer[T]) sweepCommitted(ctx context.Context) (int, error) {
	broker, err := p.identity.fresh(ctx)
	if err != nil {
		return 0, err
	}
	claimed, err := p.markers.claim(ctx, broker, p.cfg.SweepInterval, batchMarkers)
	if err != nil || len(claimed) == 0 {
		return 0, err
	}
	answers := p.commitAll(ctx, claimed)
	// The answers count only if they came from the markers' own broker.
	after, err := p.identity.fresh(ctx)
	if err != nil {
		return 0, err
	}
	if after != broker {
		return 0, errBrokerChanged
	}
	var settled []uuid.UUID
	for i, answer := range answers {
		switch id := claimed[i].ID; {
		case answer == nil || errors.Is(answer, lanemq.ErrNotFound):
			settled = append(settled, id)
		case errors.Is(answer, lanemq.ErrDecided):
			p.cfg.Logger.Error("the broker has rolled back the messages of a committed transaction", "transaction", id, "error", answer)
		default:
			p.cfg.Logger.Warn("a marker cannot be settled, and is kept", "transaction", id, "error", answer)
		}
	}
	return len(claimed), p.markers.delete(ctx, settled)
}

// commitAll leaves half of the batch's time for what follows, so that one
// partition that does not answer keeps no other's markers.
func (p *Producer[T]) commitAll(ctx context.Context, claimed []*lanemq.Transaction) []error {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout/2)
	defer cancel()
	answers := make([]error, len(claimed))
	var commits sync.WaitGroup
	for i, halves := range claimed {
		if len(halves.Partitions) == 0 {
			answers[i] = errors.New("its partitions cannot be read")
			continue
		}
		commits.Go(func() { answers[i] = p.halves.Commit(ctx, halves) })
	}
	commits.Wait()
	return answers
}
