package httpapi

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	// defaultWait is below the idle timeout of common load balancers.
	defaultWait = 20 * time.Second
	maxWait     = time.Minute

	maxRuns      = 256
	maxRunLength = 1024

	defaultTimeout = 30 * time.Second
	minTimeout     = 200 * time.Millisecond
	maxTimeout     = 12 * time.Hour
)

type run struct {
	Receipt  lanemq.Receipt `json:"receipt"`
	Messages []delivery     `json:"messages"`
}

type delivery struct {
	Topic     string `json:"topic"`
	ID        string `json:"id"`
	Key       string `json:"key,omitempty"`
	SubKey    string `json:"sub_key,omitempty"`
	Partition int    `json:"partition"`
	Offset    uint64 `json:"offset"`
	Attempt   int    `json:"attempt"`
	Retained  bool   `json:"retained,omitempty"`
	content
}

func takeConfig(r *request) lanemq.TakeConfig {
	q := &r.query
	cfg := lanemq.TakeConfig{
		Topic: r.topic(), Group: r.PathValue("group"), MustExist: q.flag("must_exist"),
		Runs: q.number("runs", 1, 1, maxRuns), BatchSize: q.number("batch_size", 1, 1, maxRunLength),
		Wait: q.duration("wait", defaultWait, 0, maxWait), Timeout: q.duration("timeout", defaultTimeout, minTimeout, maxTimeout),
		Priority: int32(q.number("priority", 0, math.MinInt32, math.MaxInt32)), Name: cmp.Or(q.text("name"), "http "+r.RemoteAddr),
		Create: lanemq.GroupConfig{
			Strict: q.flag("strict"),
			Filter: lanemq.Filter{KeyPattern: q.text("key_pattern"), MQTT: q.text("mqtt_filter"), Expression: q.text("filter")},
			FailurePolicy: lanemq.FailurePolicy{
				MaxAttempts: q.number("max_attempts", 0, 1, math.MaxInt32),
				OnLimit:     lanemq.OnLimit(q.choice("on_limit", string(lanemq.Hold), string(lanemq.Dead))),
			},
		},
	}
	if q.choice("start", "earliest", "latest") == "latest" {
		cfg.Create.Start = lanemq.Latest()
	}
	return cfg
}

func pull(r *request) (answer, error) {
	cfg, encoding := takeConfig(r), r.query.choice("encoding", "text", "json", "base64")
	if err := r.query.done(); err != nil {
		return answer{}, err
	}
	ctx, stop := r.untilDrain()
	defer stop()
	loans, err := r.client.Take(ctx, cfg)
	if err != nil && !errors.Is(err, context.Canceled) {
		return answer{}, err
	}
	runs := make([]run, len(loans))
	for i, loan := range loans {
		runs[i].Receipt = loan.Receipt
		for _, d := range loan.Deliveries {
			runs[i].Messages = append(runs[i].Messages, delivery{
				Topic: d.Topic, ID: d.ID, Key: d.Key, SubKey: d.SubKey, Partition: d.Partition, Offset: d.Offset,
				Attempt: d.Attempt, Retained: d.Retained, content: toContent(&d.Message, encoding),
			})
		}
	}
	a, err := asJSON(struct {
		Runs []run `json:"runs"`
	}{runs})
	a.unsent = func() { r.giveBack(loans) }
	return a, err
}

// giveBack spares runs that never reached the caller their timeout, and the attempt.
func (r *request) giveBack(loans []lanemq.Loan) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), undoTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for _, loan := range loans {
		calls.Go(func() { _ = r.client.Nack(ctx, loan.Receipt, nil) })
	}
	calls.Wait()
}

// withReceipt calls the broker, once the route has read its parameters.
func withReceipt(r *request, call func(lanemq.Receipt) error) (answer, error) {
	if err := r.query.done(); err != nil {
		return answer{}, err
	}
	return answer{}, call(lanemq.Receipt(r.PathValue("receipt")))
}

func confirm(r *request) (answer, error) {
	handled := r.query.number("handled", 0, 1, maxRunLength)
	return withReceipt(r, func(receipt lanemq.Receipt) error {
		if handled == 0 {
			return r.client.Confirm(r.ctx, receipt)
		}
		return r.client.ConfirmFirst(r.ctx, receipt, handled)
	})
}

func nack(r *request) (answer, error) {
	q := &r.query
	handled := q.number("handled", 0, 0, maxRunLength-1)
	failure := errors.New(cmp.Or(q.text("reason"), "the caller gave no reason"))
	after, permanent := q.duration("retry_after", 0, time.Millisecond, maxDelay), q.flag("permanent")
	switch {
	case permanent && after > 0:
		q.failf("a permanent nack cannot have retry_after")
	case permanent:
		failure = lanemq.Permanent(failure)
	case after > 0:
		failure = lanemq.RetryAfter(after, failure)
	}
	return withReceipt(r, func(receipt lanemq.Receipt) error {
		return r.client.Nack(r.ctx, receipt, lanemq.Partial(handled, failure))
	})
}

func release(r *request) (answer, error) {
	handled := r.query.number("handled", 0, 0, maxRunLength)
	return withReceipt(r, func(receipt lanemq.Receipt) error {
		return r.client.Nack(r.ctx, receipt, lanemq.Partial(handled, nil))
	})
}

func extend(r *request) (answer, error) {
	timeout := r.query.duration("timeout", defaultTimeout, minTimeout, maxTimeout)
	return withReceipt(r, func(receipt lanemq.Receipt) error { return r.client.Extend(r.ctx, receipt, timeout) })
}
