package txn

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/trace"

	"github.com/lanemq/lanemq"
)

// maxDecisions bounds the decisions in the background. At the limit, Run waits
// for its own.
const maxDecisions = 4096

// maxFailedCommits bounds the commits that Close tries again. It reports any
// more as undecided.
const maxFailedCommits = 4096

// decide tells the broker how a transaction ended, if that is known. A failure
// costs only time, because a check-back reaches the same verdict. The caller is
// counted in p.sending.
func (p *Producer[T]) decide(caller trace.SpanContext, prepared *lanemq.Transaction, verdict lanemq.Verdict) {
	if verdict == lanemq.VerdictUnknown {
		return
	}
	// Without the messages, which a wait for the broker would keep in memory.
	halves := &lanemq.Transaction{ID: prepared.ID, Partitions: prepared.Partitions}
	ctx := p.ctx
	if caller.IsValid() {
		ctx = trace.ContextWithSpanContext(ctx, caller)
	}
	tell := p.commitHalves
	if verdict == lanemq.VerdictRollback {
		tell = p.rollBackHalves
	}
	select {
	case p.decisionSlots <- struct{}{}:
		p.sending.Go(func() {
			tell(ctx, halves)
			<-p.decisionSlots
		})
	default:
		tell(ctx, halves)
	}
}

func (p *Producer[T]) commitHalves(ctx context.Context, halves *lanemq.Transaction) {
	switch err := p.halves.Commit(ctx, halves); {
	case errors.Is(err, lanemq.ErrNotFound):
		// No half waits. The marker stays for a sweep, which checks whose it is.
		p.cfg.Logger.Warn("committing halves found some of them gone", "transaction", halves.ID, "error", err)
	case err != nil:
		p.cfg.Logger.Warn("committing halves failed; they are left to a check-back", "transaction", halves.ID, "error", err)
		p.noteFailedCommit(halves, err)
	default:
		select {
		case p.settled <- halves.ID:
		default: // left to a sweep
		}
	}
}

func (p *Producer[T]) noteFailedCommit(halves *lanemq.Transaction, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.failed) == maxFailedCommits {
		p.undecided++
		if errors.Is(err, lanemq.ErrDenied) || errors.Is(err, lanemq.ErrUnauthenticated) {
			p.refusal = err
		}
		return
	}
	p.failed = append(p.failed, halves)
}

func (p *Producer[T]) rollBackHalves(ctx context.Context, halves *lanemq.Transaction) {
	// After a failed Prepare there is often nothing to find.
	if err := p.halves.Rollback(ctx, halves); err != nil {
		p.cfg.Logger.Debug("rolling halves back failed; any that exist are left to a check-back", "transaction", halves.ID, "error", err)
	}
}
