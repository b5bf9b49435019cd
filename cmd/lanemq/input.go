package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/jsonl"
)

const (
	// A batch ends with the line that reaches either limit.
	batchLines = 4096
	batchBytes = 1 << 20
	// Reading waits while batchLines lines, or this many bytes, are not yet in a batch.
	readAheadBytes = 2 * lanemq.MaxPayloadBytes
)

// lineFormat says how a line becomes a message.
type lineFormat struct {
	topic, keyField, subKeyField, dedupField string
	delay                                    time.Duration
	// clear retains an empty payload.
	retain, clear bool
}

func (f lineFormat) message(line []byte) (lanemq.Message, error) {
	m := lanemq.Message{Topic: f.topic, Payload: line, Delay: f.delay, Retain: f.retain || f.clear}
	if f.clear {
		m.Payload = nil
	}
	if f.keyField == "" && f.dedupField == "" {
		return m, nil
	}
	object, err := jsonl.ParseObject(line)
	if err == nil && f.keyField != "" {
		m.Key, err = object.Text(f.keyField)
	}
	if err == nil && f.subKeyField != "" {
		m.SubKey, err = object.Text(f.subKeyField)
	}
	if err == nil && f.dedupField != "" {
		m.DedupID, err = object.Text(f.dedupField)
	}
	if err != nil {
		return m, err
	}
	// Here, because Publish would refuse the good lines of its batch with it.
	return m, m.Validate()
}

// batch is messages and the number of each one's line.
type batch struct {
	messages []lanemq.Message
	lines    []int
}

type numberedMessage struct {
	lanemq.Message
	line int
}

// input reads the next batch while the last one is being stored.
type input struct {
	queue chan numberedMessage
	room  *semaphore.Weighted
	err   error // set before queue is closed
}

// readInput reads until ctx ends. Nobody waits for its goroutine, because a
// read of standard input cannot be cancelled.
func readInput(ctx context.Context, stdin io.Reader, format lineFormat) *input {
	in := &input{queue: make(chan numberedMessage, batchLines), room: semaphore.NewWeighted(readAheadBytes)}
	go func() {
		defer close(in.queue)
		lines := jsonl.NewReader(stdin, lanemq.MaxPayloadBytes)
		if in.err = in.fill(ctx, lines, format); !errors.Is(in.err, io.EOF) {
			in.err = fmt.Errorf("line %d: %w", lines.Line(), in.err)
		}
	}()
	return in
}

func (in *input) fill(ctx context.Context, lines *jsonl.Reader, format lineFormat) error {
	for {
		line, err := lines.Next()
		if err != nil {
			return err
		}
		m, err := format.message(line)
		if err != nil {
			return err
		}
		if err := in.room.Acquire(ctx, int64(len(m.Payload))); err != nil {
			return err
		}
		select {
		case in.queue <- numberedMessage{m, lines.Line()}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// next waits for one line, and adds those that have been read already. The
// lines before a bad one all come before its error, which is [io.EOF] at the end.
func (in *input) next(ctx context.Context) (batch, error) {
	var b batch
	for size := 0; len(b.lines) == 0 || len(in.queue) > 0 && len(b.lines) < batchLines && size < batchBytes; {
		select {
		case m, ok := <-in.queue:
			if !ok {
				return b, in.err
			}
			in.room.Release(int64(len(m.Payload)))
			b.messages, b.lines = append(b.messages, m.Message), append(b.lines, m.line)
			size += len(m.Payload)
		case <-ctx.Done():
			return b, ctx.Err()
		}
	}
	return b, nil
}
