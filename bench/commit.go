package main

import (
	"context"
	"fmt"
)

// calmRate is transactions a second that every way can keep up with, so that
// latency is not the time spent in a queue.
const calmRate = 500

var commitWays = []way{noEvent, viaOutbox, viaTxn, viaForwarder(1), viaForwarder(4), viaForwarder(16)}

// commitToHandler runs the same transactions with each way to send their events.
func commitToHandler(ctx context.Context, n *notebook) error {
	var without float64
	for _, w := range commitWays {
		err := n.tryShop(ctx, w.name, func(ctx context.Context, s *shop) error {
			return s.trade(ctx, w, func() error {
				var rate float64
				err := s.write(ctx, 0, func(ctx context.Context) (err error) {
					rate, err = handledPerSecond(ctx, s.ledger, n.duration)
					return err
				})
				if err != nil {
					return err
				}
				if w.silent {
					without = rate
					n.note(w.name+", committed a second", rate, count, "")
					return nil
				}
				target := "at least 0.5×"
				if w.isPeer {
					target = ""
				}
				n.note(w.name+", committed and handled a second", rate, count, "")
				n.note(w.name+", ratio to no event", rate/without, times, target)
				n.noteLatency(w.name+", commit to handler at full speed", s.watch.take())

				err = s.write(ctx, calmRate, func(ctx context.Context) error { return sleep(ctx, n.duration/3) })
				if err == nil {
					n.noteLatency(fmt.Sprintf("%s, commit to handler at %d a second", w.name, calmRate), s.watch.take())
				}
				return err
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *notebook) noteLatency(name string, all laps) {
	n.note(name+", p50 ms", all.percentile(50), fine, "")
	n.note(name+", p99 ms", all.percentile(99), fine, "")
}
