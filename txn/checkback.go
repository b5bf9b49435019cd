package txn

import (
	"context"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	// maxChecks bounds the connections that check-backs hold. A small pool
	// gives them fewer; the rest wait their turn.
	maxChecks = 4
	// checkTimeout bounds one check's wait for a connection and its statements.
	checkTimeout = 10 * time.Second
)

func (p *Producer[T]) checkBack(ctx context.Context, check lanemq.Check) (lanemq.Verdict, error) {
	verdict, err := p.check(ctx, check)
	if p.cfg.OnCheckBack != nil && ctx.Err() == nil {
		p.cfg.OnCheckBack(check, verdict)
	}
	return verdict, err
}

func (p *Producer[T]) check(ctx context.Context, check lanemq.Check) (lanemq.Verdict, error) {
	select {
	case p.checkSlots <- struct{}{}:
		defer func() { <-p.checkSlots }()
	case <-ctx.Done():
		return lanemq.VerdictUnknown, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return p.markers.check(ctx, check)
}
