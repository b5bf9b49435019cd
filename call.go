package lanemq

import (
	"context"
	"fmt"
	"time"

	"github.com/lanemq/lanemq/internal/spans"
)

// deliver returns one of a run's messages as a handler sees it.
func (w *workers) deliver(r *run, index int) (*Delivery, error) {
	m, err := decodeMessage(r.source.topic.name, r.GetMessages()[index])
	return &Delivery{
		Message: m, Group: w.cfg.Group, Partition: r.source.index, Offset: r.GetOffsets()[index], Attempt: int(r.attempt(index)),
		Retained: m.Retain && r.GetOffsets()[index] < r.retainedBefore,
	}, err
}

func (w *workers) deliverAll(r *run) (deliveries []*Delivery, err error) {
	deliveries = make([]*Delivery, len(r.GetMessages()))
	for i := 0; i < len(deliveries) && err == nil; i++ {
		deliveries[i], err = w.deliver(r, i)
	}
	return deliveries, err
}

// call runs the handler on one message of a run, or the batch handler on all of them.
func (w *workers) call(ctx context.Context, r *run, index int) (v verdict) {
	var panicked error
	var span spans.Span
	defer func() {
		if panicked != nil {
			v = failedWith(panicked.Error())
		}
		if w.client.tracer != nil {
			span.End(v.failure())
		}
	}()
	defer w.client.recoverAs(&panicked, "handler")
	if w.batch != nil {
		deliveries, err := w.deliverAll(r)
		if err == nil {
			if w.client.tracer != nil {
				ctx, span = w.client.startBatchSpan(ctx, deliveries)
			}
			err = w.batch(ctx, deliveries)
		}
		return verdictOf(err, len(deliveries))
	}
	delivery, err := w.deliver(r, index)
	if err == nil {
		if w.client.tracer != nil {
			ctx, span = w.client.tracer.Process(ctx, delivery.forSpan())
		}
		err = w.handler(ctx, delivery)
	}
	return verdictOf(err, 1)
}

const goexitReason = "the handler ended its goroutine"

// callInTime is call under HandlerTimeout. A handler that ignores its context is
// left running, so that its lane and its worker can go on. There may be as many
// of those as there are workers; after that, workers wait for theirs.
func (w *workers) callInTime(lease context.Context, r *run, index int) (v verdict) {
	ctx, cancel := context.WithTimeout(lease, w.cfg.HandlerTimeout)
	defer cancel()
	done := make(chan verdict, 1)
	w.running.Go(func() {
		v := failedWith(goexitReason)
		defer func() { done <- v }()
		v = w.call(ctx, r, index)
	})
	select {
	case v = <-done:
	case <-ctx.Done():
		v = w.awaitLate(done)
	}
	if ctx.Err() != nil && v.handled < r.running && v.nack == nil {
		v.nack = w.timedOut().nack
	} else if ctx.Err() != nil && v.nack != nil {
		v.nack.Reason = failedWith(w.timedOut().nack.GetReason() + ": " + v.nack.GetReason()).nack.GetReason()
	}
	return v
}

func (w *workers) timedOut() verdict {
	return failedWith(fmt.Sprintf("the handler passed its timeout of %v", w.cfg.HandlerTimeout))
}

func (w *workers) awaitLate(done <-chan verdict) verdict {
	select {
	case v := <-done:
		return v
	case <-time.After(cancelGrace):
	}
	select {
	case v := <-done:
		return v
	case w.abandoned <- struct{}{}:
	}
	w.client.log.Warn("a handler ignores its cancelled context, and is left running", "topic", w.cfg.Topic, "group", w.cfg.Group)
	w.running.Go(func() {
		<-done
		<-w.abandoned
	})
	return verdict{}
}
