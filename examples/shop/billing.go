package main

import (
	"context"
	"database/sql"
)

// Billing adds to what an invoice holds, so that an event handled twice would
// show in the report.
const billingTables = `
CREATE TABLE invoices (
	order_id text PRIMARY KEY,
	market   text NOT NULL,
	lines    integer NOT NULL DEFAULT 0,
	units    bigint NOT NULL DEFAULT 0,
	pence    bigint NOT NULL DEFAULT 0,
	sent     integer NOT NULL DEFAULT 0,
	in_order boolean NOT NULL
)`

// openInvoice charges for an order.
func openInvoice(ctx context.Context, tx *sql.Tx, e *OrderPlaced) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO invoices AS i (order_id, market, lines, units, pence, in_order) VALUES ($1, $2, $3, $4, $5, true)
		ON CONFLICT (order_id) DO UPDATE SET lines = i.lines + $3, units = i.units + $4, pence = i.pence + $5`,
		e.Order, e.Market, e.Lines, e.Units, e.Pence)
	return err
}

// sendInvoice closes an invoice, and notes if it had not been opened.
func sendInvoice(ctx context.Context, tx *sql.Tx, e *OrderClosed) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO invoices AS i (order_id, market, sent, in_order) VALUES ($1, $2, 1, false)
		ON CONFLICT (order_id) DO UPDATE SET sent = i.sent + 1`,
		e.Order, e.Market)
	return err
}
