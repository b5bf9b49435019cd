package httpapi

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/lanemq/lanemq"
)

// ack has either where the message is stored, or an error.
type ack struct {
	ID        string   `json:"id"`
	Partition *int     `json:"partition,omitempty"`
	Offset    *uint64  `json:"offset,omitempty"`
	Duplicate *bool    `json:"duplicate,omitempty"`
	Error     *problem `json:"error,omitempty"`
}

func toAck(a lanemq.Ack) ack {
	if a.Err != nil {
		return ack{ID: a.ID, Error: toProblem(a.Err)}
	}
	return ack{ID: a.ID, Partition: &a.Partition, Offset: &a.Offset, Duplicate: &a.Duplicate}
}

func publishOne(r *request) (answer, error) {
	q := &r.query
	o := outgoing{
		Topic: r.topic(), ID: q.text("id"), Key: q.text("key"), SubKey: q.text("sub_key"),
		Delay: q.text("delay"), DueAt: q.text("due_at"), Retain: q.flag("retain"),
		content: content{Metadata: map[string]string{}},
	}
	for _, entry := range q.list("metadata") {
		name, value, ok := strings.Cut(entry, "=")
		if _, twice := o.Metadata[name]; twice || !ok {
			q.failf("metadata is %.64q; it must be NAME=VALUE, once for each name", entry)
		}
		o.Metadata[name] = value
	}
	m, err := o.envelope()
	if err != nil {
		q.failf("%v", err)
	}
	if err := q.done(); err != nil {
		return answer{}, err
	}
	if m.DedupID, err = r.idempotencyKey(); err != nil {
		return answer{}, err
	}
	if m.Payload, err = r.body(lanemq.MaxPayloadBytes); err != nil {
		return answer{}, err
	}
	acks, err := r.publish(m)
	if err != nil {
		return answer{}, err
	}
	return asJSON(toAck(acks[0]))
}

func publishMany(r *request) (answer, error) {
	var body struct {
		Messages messageList `json:"messages"`
	}
	if err := readMessages(r, &body, &body.Messages); err != nil {
		return answer{}, err
	}
	results, err := r.publish(body.Messages...)
	acks := make([]ack, len(results))
	for i, result := range results {
		acks[i] = toAck(result)
	}
	if err == nil {
		return asJSON(struct {
			Acks []ack `json:"acks"`
		}{acks})
	}
	p := failureOf(results, err)
	if p.Code == partlyStored.code && r.Header.Get("Idempotency-Key") != "" {
		p.Detail += ". Repeat the whole list: under this Idempotency-Key, a part of it would pass for the messages that are stored"
	}
	p.Acks = acks
	for _, result := range results {
		p.pause = max(p.pause, lanemq.RetryDelay(result.Err))
	}
	return answer{}, p
}

// failureOf gives a status that invites a plain retry only if nothing was stored.
func failureOf(results []lanemq.Ack, err error) *problem {
	if i := slices.IndexFunc(results, func(a lanemq.Ack) bool { return errors.Is(a.Err, lanemq.ErrUnknownOutcome) }); i >= 0 {
		return toProblem(results[i].Err)
	}
	if slices.ContainsFunc(results, func(a lanemq.Ack) bool { return a.Err == nil }) {
		return problemf(partlyStored, "some messages were stored and some refused; see acks")
	}
	return toProblem(err)
}

func (r *request) publish(messages ...lanemq.Message) (acks []lanemq.Ack, err error) {
	err = r.withProducer("", func(p *lanemq.Producer) error {
		acks, err = p.Publish(r.ctx, messages...)
		if err != nil && !slices.ContainsFunc(acks, func(a lanemq.Ack) bool { return !isGone(a.Err) }) {
			acks, err = p.Publish(r.ctx, messages...)
		}
		return err
	})
	return acks, err
}

// isGone reports whether a message was not stored for want of its topic. That may be
// only the producer's memory of a deleted one, which it has then forgotten.
func isGone(err error) bool {
	return errors.Is(err, lanemq.ErrNotFound) && !errors.Is(err, lanemq.ErrUnknownOutcome)
}

// readMessages reads a body of which messages is a field, and gives them their dedup IDs.
func readMessages[T any](r *request, body *T, messages *messageList) error {
	if err := r.query.done(); err != nil {
		return err
	}
	key, err := r.idempotencyKey()
	if err != nil {
		return err
	}
	if err := readJSON(r, body); err != nil {
		return err
	}
	if len(*messages) == 0 {
		return problemf(invalid, "the body has no messages")
	}
	for i := range *messages {
		if m := &(*messages)[i]; key != "" && m.DedupID == "" {
			m.DedupID = key + "#" + strconv.Itoa(i)
		}
	}
	return nil
}

// idempotencyKey takes the header with or without quotes. An empty one is a
// script's unset variable, and must not turn dedup off unseen.
func (r *request) idempotencyKey() (string, error) {
	values := r.Header.Values("Idempotency-Key")
	if len(values) == 0 {
		return "", nil
	}
	key := values[0]
	if len(key) >= 2 && key[0] == '"' && key[len(key)-1] == '"' {
		key = key[1 : len(key)-1]
	}
	if key == "" || len(values) > 1 {
		return "", problemf(invalid, "Idempotency-Key must be given once, and not be empty")
	}
	return key, nil
}
