package httpapi

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

// undoTimeout bounds what is done for a request that has failed or gone. What
// that misses is left to a check-back or a timeout.
const undoTimeout = 5 * time.Second

type toPrepare struct {
	ProducerGroup string      `json:"producer_group"`
	ID            *uuid.UUID  `json:"id"`
	Database      uuid.UUID   `json:"database"`
	Messages      messageList `json:"messages"`
}

type prepared struct {
	ID     uuid.UUID `json:"id"`
	Handle string    `json:"handle"`
}

func prepare(r *request) (answer, error) {
	var body toPrepare
	switch err := readMessages(r, &body, &body.Messages); {
	case err != nil:
		return answer{}, err
	case body.ProducerGroup == "":
		return answer{}, problemf(invalid, "producer_group is missing, so nobody could be asked about the transaction")
	case body.ID != nil && *body.ID == uuid.Nil:
		return answer{}, problemf(invalid, "id is all zeros")
	}
	var result prepared
	err := r.withProducer(body.ProducerGroup, func(p *lanemq.Producer) error {
		tx, err := r.prepare(p, &body)
		// Under the caller's own ID, only if no other partition can have a half by now.
		if tx != nil && isGone(err) && (body.ID == nil || len(tx.Partitions) == 1) {
			tx, err = r.prepare(p, &body)
		}
		if tx == nil {
			return err
		}
		if result = (prepared{ID: tx.ID, Handle: toHandle(tx)}); err == nil {
			return nil
		}
		failure := toProblem(err)
		failure.Handle = result.Handle
		return failure
	})
	if err != nil {
		return answer{}, err
	}
	return asJSON(result)
}

// prepare returns a transaction, also with an error, if it has tried to store its halves.
func (r *request) prepare(p *lanemq.Producer, body *toPrepare) (*lanemq.Transaction, error) {
	tx, err := p.NewTransaction(r.ctx, body.Messages...)
	if err != nil {
		return nil, err
	}
	if tx.Database = body.Database; body.ID != nil {
		tx.ID = *body.ID
	}
	if len(toHandle(tx)) > maxHandleBytes {
		return nil, problemf(tooLarge, "the transaction has so many topics and partitions that its handle would pass %d bytes", maxHandleBytes)
	}
	// An ID of the caller's may be that of an earlier prepare, which it means to commit.
	if err = p.Prepare(r.ctx, tx); err != nil && body.ID == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), undoTimeout)
		defer cancel()
		_ = p.Rollback(ctx, tx) // only to free the lanes early
	}
	return tx, err
}

func commit(r *request) (answer, error)   { return decide(r, (*lanemq.Producer).Commit) }
func rollback(r *request) (answer, error) { return decide(r, (*lanemq.Producer).Rollback) }

func decide(r *request, decision func(*lanemq.Producer, context.Context, *lanemq.Transaction) error) (answer, error) {
	if err := r.query.done(); err != nil {
		return answer{}, err
	}
	tx, err := parseHandle(r.PathValue("handle"))
	if err != nil {
		return answer{}, err
	}
	return answer{}, r.withProducer("", func(p *lanemq.Producer) error { return decision(p, r.ctx, tx) })
}
