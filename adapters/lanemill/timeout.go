package lanemill

import (
	"errors"
	"fmt"
	"time"

	"github.com/lanemq/lanemq"
)

// looksPerTimeout is how often a worker looks whether its message has been read.
const looksPerTimeout = 8

// awaitInTime is await under HandlerTimeout.
//
// The consumer's own timeout would not do. It would hide the lease behind a
// context for each call, and blame a message for the time that it lay unread.
func (h *handover) awaitInTime(p *pending) error {
	timeout := h.cfg.HandlerTimeout
	for looks := 0; h.isUnread(p); looks++ {
		// The channel's only reader may hang, and another subscriber be idle.
		if looks == looksPerTimeout && !h.cfg.AtMostOnce && !h.cfg.Broadcast {
			h.recall()
		}
		if p.answeredWithin(max(timeout/looksPerTimeout, time.Millisecond)) {
			break
		}
	}
	deadline, _ := p.ctx.Deadline() // This starts the clock, unless the handler has.
	if !p.answeredWithin(time.Until(deadline.Add(maxUnwind))) {
		p.msg.Nack()
	}
	err := p.await()
	if err == nil || time.Now().Before(deadline) {
		return err
	}
	late := fmt.Errorf("the handler passed its timeout of %v", timeout)
	if errors.Is(err, errNacked) || errors.Is(err, lanemq.ErrNotHandled) {
		return late
	}
	return fmt.Errorf("%w: %w", late, err)
}

func (h *handover) isUnread(p *pending) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sent-p.sequence < uint64(len(h.out))
}

func (p *pending) answeredWithin(limit time.Duration) bool {
	select {
	case <-p.msg.Acked():
	case <-p.msg.Nacked():
	case <-time.After(limit):
		return false
	}
	return true
}
