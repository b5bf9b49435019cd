package httpapi

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

const (
	// minCheckWait leaves the broker time to ask.
	minCheckWait = time.Second
	// gatherTime is for the questions that are on their way behind the first. One
	// that is missed counts as answered, and its half waits out another backoff.
	gatherTime = 25 * time.Millisecond
	// maxChecks is how many a checker is asked at once.
	maxChecks = 16
)

type checkBack struct {
	ID        uuid.UUID `json:"id"`
	Database  uuid.UUID `json:"database,omitzero"`
	Topic     string    `json:"topic"`
	Partition int       `json:"partition"`
	Key       string    `json:"key,omitempty"`
	SubKey    string    `json:"sub_key,omitempty"`
	Restored  bool      `json:"restored,omitempty"`
	Handle    string    `json:"handle"`
}

// pollCheckBacks is a checker for as long as it waits. It tells the broker
// "unknown" and the caller the question, so the caller's decision is a request
// like any other, and a caller that dies is asked again.
func pollCheckBacks(r *request) (answer, error) {
	wait := r.query.duration("wait", defaultWait, minCheckWait, maxWait)
	if err := r.query.done(); err != nil {
		return answer{}, err
	}
	ctx, stop := r.untilDrain()
	defer stop()
	asked, refused := make(chan lanemq.Check, maxChecks), make(chan error, 1)
	checker, err := r.client.NewProducer(lanemq.ProducerConfig{
		Group: r.PathValue("group"),
		Checker: func(ctx context.Context, check lanemq.Check) (lanemq.Verdict, error) {
			select {
			case asked <- check:
			default:
			}
			<-ctx.Done() // so that the broker asks no more than can be passed on
			return lanemq.VerdictUnknown, nil
		},
		OnCheckerRefused: func(err error) {
			select {
			case refused <- err:
			default:
			}
			stop()
		},
	})
	if err != nil {
		return answer{}, err
	}
	checks := gather(ctx, asked, wait)
	if err := checker.Close(); err != nil {
		return answer{}, err
	}
	if len(refused) > 0 {
		return answer{}, <-refused
	}
	return asJSON(struct {
		CheckBacks []checkBack `json:"check_backs"`
	}{checks})
}

func gather(ctx context.Context, asked <-chan lanemq.Check, wait time.Duration) []checkBack {
	checks := []checkBack{}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for len(checks) < maxChecks {
		select {
		case c := <-asked:
			timer.Reset(gatherTime)
			half := &lanemq.Transaction{ID: c.Transaction, Partitions: []lanemq.Partition{{Topic: c.Topic, Index: c.Partition}}}
			checks = append(checks, checkBack{
				ID: c.Transaction, Database: c.Database, Topic: c.Topic, Partition: c.Partition, Key: c.Key, SubKey: c.SubKey,
				Restored: c.Restored, Handle: toHandle(half),
			})
		case <-timer.C:
			return checks
		case <-ctx.Done():
			return checks
		}
	}
	return checks
}
