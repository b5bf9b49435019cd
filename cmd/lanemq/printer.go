package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/lanemq/lanemq"
)

// printer is the handler of consume. It does not buffer, because a message
// that is confirmed must have left the process.
type printer struct {
	stdout  io.Writer
	asJSON  bool
	limit   int64 // zero for none
	printed *atomic.Int64
	// writing is set during a write, which blocks if nobody reads.
	writing atomic.Bool
	// finished gets nil at the limit, or the error of a write.
	finished chan error

	mu    sync.Mutex // guards stdout and the fields below
	line  []byte
	ended bool
}

func (p *printer) handle(ctx context.Context, delivery *lanemq.Delivery) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended || ctx.Err() != nil {
		return lanemq.ErrNotHandled
	}
	p.writing.Store(true)
	defer p.writing.Store(false)

	if err := p.write(delivery); err != nil {
		p.finish(fmt.Errorf("cannot print: %w", err))
		return lanemq.ErrNotHandled
	}
	if p.printed.Add(1) == p.limit {
		p.finish(nil)
	}
	return nil
}

type deliveryJSON struct {
	Topic    string `json:"topic"`
	At       string `json:"at"`
	ID       string `json:"id"`
	Key      string `json:"key"`
	SubKey   string `json:"sub_key"`
	Retained bool   `json:"retained"`
	contentJSON
}

// write makes one call, so that consumers which share a file do not mix their lines.
func (p *printer) write(d *lanemq.Delivery) error {
	if p.asJSON {
		at := showLocation(lanemq.Location{Partition: d.Partition, Offset: d.Offset})
		return printJSON(p.stdout, deliveryJSON{d.Topic, at, d.ID, d.Key, d.SubKey, d.Retained, toContentJSON(d.Message)})
	}
	p.line = append(append(p.line[:0], d.Payload...), '\n')
	_, err := p.stdout.Write(p.line)
	return err
}

func (p *printer) finish(err error) {
	p.ended = true
	p.finished <- err
}

// activeSince tells whether anything has been or is being printed since the
// count was as given.
func (p *printer) activeSince(count int64) bool {
	return p.writing.Load() || p.printed.Load() != count
}
