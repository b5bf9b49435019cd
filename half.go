package lanemq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/spans"
	"github.com/lanemq/lanemq/internal/wire"
)

// Transaction is a set of half messages that are committed or rolled back
// together. Package txn manages these for a SQL database; use them directly
// with a [Checker] of your own.
//
// Commit and Rollback need only ID and Partitions, so a transaction can be
// stored, and decided by another process.
type Transaction struct {
	// ID is what a check-back asks about. Record it in the database
	// transaction that the messages belong to.
	ID uuid.UUID
	// Partitions are where the messages go.
	Partitions []Partition
	// Database, if set before Prepare, is handed to the checker, which can then
	// tell whether it is connected to the right one.
	Database uuid.UUID

	halves []half // one for each partition
}

// half is a transaction's messages for one partition.
type half struct {
	target                target
	transaction, database uuid.UUID
	messages              []encoded
	bytes                 int
}

func (h *half) addTo(request *wire.ProduceRequest, producerGroup string) {
	prepare := &wire.Prepare{
		Transaction:   h.transaction[:],
		First:         uint32(len(request.Messages)),
		Count:         uint32(len(h.messages)),
		ProducerGroup: producerGroup,
	}
	if h.database != uuid.Nil {
		prepare.Database = h.database[:]
	}
	request.Prepares = append(request.Prepares, prepare)
	for _, m := range h.messages {
		request.Messages = append(request.Messages, m.data)
	}
}

// NewTransaction checks and routes messages, and gives them a transaction ID.
// It stores no message, but makes a topic that is missing. One partition takes at most 16,384 messages and 8 MiB
// from a transaction.
func (p *Producer) NewTransaction(ctx context.Context, messages ...Message) (*Transaction, error) {
	if p.client.tracer != nil {
		return p.newTransactionInSpans(ctx, messages)
	}
	return p.newTransaction(ctx, messages)
}

func (p *Producer) newTransaction(ctx context.Context, messages []Message) (*Transaction, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if p.group == "" {
		return nil, invalidf("halves need ProducerConfig.Group, or nobody could be asked about them")
	}
	all := make([]encoded, len(messages))
	if err := encodeAll(messages, make([]byte, sizeOf(messages)), func(i int, e encoded) { all[i] = e }); err != nil {
		return nil, err
	}
	tx := &Transaction{ID: newID()}
	index := map[target]int{}
	routes := router{producer: p, deadline: time.Now().Add(p.client.timeout)}
	for _, e := range all {
		to, err := routes.route(ctx, e)
		if err != nil {
			return nil, err
		}
		i, ok := index[to]
		if !ok {
			i = len(tx.halves)
			index[to] = i
			tx.halves = append(tx.halves, half{target: to})
			tx.Partitions = append(tx.Partitions, Partition{Topic: to.topic, Index: to.index})
		}
		h := &tx.halves[i]
		h.messages = append(h.messages, e)
		if h.bytes += len(e.data); h.bytes > wire.MaxHalfBytes || len(h.messages) > wire.MaxFrameMessages {
			return nil, fmt.Errorf("%w: a transaction may send one partition of topic %s at most %d messages and %d bytes",
				ErrTooLarge, e.topic, wire.MaxFrameMessages, wire.MaxHalfBytes)
		}
	}
	return tx, nil
}

// Prepare stores the messages of a transaction from [Producer.NewTransaction].
// Each holds its place in its lane, and blocks that lane alone, until the
// transaction is decided by Commit, Rollback or a check-back.
//
// A dedup ID's window starts at the commit. Until the decision a copy gets
// [ErrUnavailable], and a half that is itself a copy gets [ErrDuplicate].
//
// After an error some partitions may hold their halves. Do not commit the
// database transaction, and call Rollback to free their lanes early.
func (p *Producer) Prepare(ctx context.Context, tx *Transaction) error {
	if len(tx.halves) != len(tx.Partitions) {
		return invalidf("only a transaction from NewTransaction can be prepared")
	}
	r := &Result{items: make([]item, len(tx.halves)), deadline: time.Now().Add(p.client.timeout)}
	for i, h := range tx.halves {
		h.transaction, h.database = tx.ID, tx.Database
		r.items[i] = item{target: h.target, half: &h}
	}
	span := p.startStep(ctx, spans.Prepare, tx)
	err := p.call(ctx, r)
	span.End(err)
	return err
}

// Commit makes a prepared transaction's messages visible. A nil error means
// that every partition has the decision on disk.
//
// A repeat gets the same answer, and the opposite decision gets [ErrDecided],
// for as long as the partition remembers: a day, or its latest 250,000
// decisions. [ErrNotFound] means that some partition has no such half, because
// it never had or has forgotten it, and that all others have the decision.
func (p *Producer) Commit(ctx context.Context, tx *Transaction) error {
	span := p.startStep(ctx, spans.Commit, tx)
	err := p.decide(ctx, tx, wire.Verdict_VERDICT_COMMIT)
	span.End(err)
	return err
}

// Rollback discards a prepared transaction's messages. Its answers are those
// of [Producer.Commit].
func (p *Producer) Rollback(ctx context.Context, tx *Transaction) error {
	span := p.startStep(ctx, spans.Rollback, tx)
	err := p.decide(ctx, tx, wire.Verdict_VERDICT_ROLLBACK)
	span.End(err)
	return err
}

func (p *Producer) decide(ctx context.Context, tx *Transaction, verdict wire.Verdict) error {
	id, deadline := tx.ID, time.Now().Add(p.client.timeout)
	decision := &wire.Decision{Transaction: id[:], Verdict: verdict}
	for {
		r := &Result{deadline: deadline}
		var missing error
		for _, partition := range tx.Partitions {
			to, err := p.find(ctx, partition, deadline)
			switch {
			case errors.Is(err, ErrNotFound):
				missing = err
			case err != nil:
				return err
			default:
				r.items = append(r.items, item{target: to, decision: decision})
			}
		}
		items := r.items
		err := p.call(ctx, r)
		// A topic that we remembered may have been deleted, and the half be in
		// its successor. "Not found" would have the caller forget the transaction.
		stale := func(it item) bool { return !p.layouts.isCurrent(it.target.layout) }
		if !errors.Is(err, ErrNotFound) || !slices.ContainsFunc(items, stale) {
			return cmp.Or(err, missing)
		}
	}
}

func (p *Producer) call(ctx context.Context, r *Result) error {
	r.awaited = true
	if err := p.submit(ctx, r); err != nil {
		return err
	}
	_, err := p.await(ctx, r)
	return err
}
