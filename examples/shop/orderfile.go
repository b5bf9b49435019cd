package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/lanemq/lanemq/internal/jsonl"
)

// Limits on a file of orders, which is checked and held in memory before any is placed.
const (
	maxFileLines  = 2_000_000
	maxLineBytes  = 64 << 10
	maxOrderLines = 10_000 // all of an order's events go in one transaction
	maxNameBytes  = 100
	// These two keep every sum within 64 bits.
	maxAmount     = 1_000_000_000
	maxTotalPence = maxAmount * maxAmount
)

// readOrders reads a file with a JSON object for each order line. An order's
// lines may be anywhere in it.
func readOrders(path string) ([]Order, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	book := orderBook{drafts: map[string]*draft{}}
	lines := jsonl.NewReader(file, maxLineBytes)
	for {
		text, err := lines.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = book.add(text)
		}
		if err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, lines.Line(), err)
		}
	}
	if book.lines == 0 {
		return nil, fmt.Errorf("%s has no orders", path)
	}
	return book.orders(), nil
}

// orderBook gathers lines into orders.
type orderBook struct {
	ids        []string // in the order of the file
	drafts     map[string]*draft
	lines      int
	totalPence int64
}

type draft struct {
	market string
	lines  map[int64]Line // by their numbers
}

func (b *orderBook) add(text []byte) error {
	object, err := jsonl.ParseObject(text)
	if err != nil {
		return err
	}
	f := fields{object: object}
	id, number, market := f.name("order"), f.amount("line"), f.name("market")
	line := Line{SKU: f.name("sku"), Quantity: f.amount("quantity"), Pence: f.amount("pence")}
	if f.err != nil {
		return f.err
	}

	d := b.drafts[id]
	if d == nil {
		d = &draft{market: market, lines: map[int64]Line{}}
		b.ids, b.drafts[id] = append(b.ids, id), d
	}
	_, repeated := d.lines[number]
	d.lines[number] = line
	b.lines++
	b.totalPence += abs(line.Quantity * line.Pence)
	switch {
	case repeated:
		return fmt.Errorf("order %q has its line %d twice", id, number)
	case market != d.market:
		return fmt.Errorf("order %q is in market %q here, and in %q earlier", id, market, d.market)
	case len(d.lines) > maxOrderLines:
		return fmt.Errorf("order %q is past the limit of %d lines", id, maxOrderLines)
	case b.lines > maxFileLines:
		return fmt.Errorf("the file is past the limit of %d lines", maxFileLines)
	case b.totalPence > maxTotalPence:
		return fmt.Errorf("the file's value is past the limit of %d pence", int64(maxTotalPence))
	}
	return nil
}

func (b *orderBook) orders() []Order {
	orders := make([]Order, len(b.ids))
	for i, id := range b.ids {
		d := b.drafts[id]
		orders[i] = Order{ID: id, Market: d.market}
		for _, number := range slices.Sorted(maps.Keys(d.lines)) {
			orders[i].Lines = append(orders[i].Lines, d.lines[number])
		}
	}
	return orders
}

// fields reads one line's fields, and keeps the first error.
type fields struct {
	object jsonl.Object
	err    error
}

func (f *fields) name(field string) (text string) {
	if f.err == nil {
		text, f.err = f.object.Text(field)
	}
	if len(text) > maxNameBytes || strings.ContainsRune(text, 0) {
		f.err = fmt.Errorf("field %q must have at most %d bytes and no NUL", field, maxNameBytes)
	}
	return text
}

func (f *fields) amount(field string) (n int64) {
	if f.err == nil {
		n, f.err = f.object.Int(field)
	}
	if n < -maxAmount || n > maxAmount {
		f.err = fmt.Errorf("field %q is %d; the limit is ±%d", field, n, maxAmount)
	}
	return n
}

func abs(n int64) int64 { return max(n, -n) }
