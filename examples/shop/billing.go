package main

import (
	"context"
	"database/sql"
)

// Billing keeps running totals, which an event handled twice would spoil.
const billingTables = `
CREATE TABLE invoices (
	order_id     text PRIMARY KEY,
	market       text NOT NULL,
	lines        integer NOT NULL DEFAULT 0,
	units        bigint NOT NULL DEFAULT 0,
	pence        bigint NOT NULL DEFAULT 0,
	sent         integer NOT NULL DEFAULT 0,
	out_of_order integer NOT NULL
)`

// billLine adds a line to its invoice, and counts it if it is not the next one.
func billLine(ctx context.Context, tx *sql.Tx, e *LineOrdered) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO invoices AS i (order_id, market, lines, units, pence, out_of_order)
		VALUES ($1, $2, 1, $3, $4, CASE WHEN $5 = 1 THEN 0 ELSE 1 END)
		ON CONFLICT (order_id) DO UPDATE SET lines = i.lines + 1, units = i.units + $3, pence = i.pence + $4,
			out_of_order = i.out_of_order + CASE WHEN $5 = i.lines + 1 THEN 0 ELSE 1 END`,
		e.Order, e.Market, e.Quantity, e.Quantity*e.Pence, e.Position)
	return err
}

// sendInvoice closes an invoice, and counts that if a line is still missing.
func sendInvoice(ctx context.Context, tx *sql.Tx, e *OrderClosed) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO invoices AS i (order_id, market, sent, out_of_order) VALUES ($1, $2, 1, 1)
		ON CONFLICT (order_id) DO UPDATE SET sent = i.sent + 1,
			out_of_order = i.out_of_order + CASE WHEN $3 = i.lines THEN 0 ELSE 1 END`,
		e.Order, e.Market, e.Lines)
	return err
}
