package main

import (
	"context"
	"database/sql"
)

// Stock keeps a ledger of what leaves the warehouse. It has no unique key, so
// that an event handled twice would show in the report and not be refused.
const stockTables = `
CREATE TABLE stock_moves (
	order_id text NOT NULL,
	position integer NOT NULL,
	sku      text NOT NULL,
	units    bigint NOT NULL,
	pence    bigint NOT NULL,
	in_order boolean NOT NULL
);
CREATE INDEX stock_moves_by_order ON stock_moves (order_id, position);
CREATE TABLE shipments (order_id text NOT NULL, market text NOT NULL, in_order boolean NOT NULL)`

// pickLine takes a line's goods out of stock, and notes whether the line
// before it has been picked.
func pickLine(ctx context.Context, tx *sql.Tx, e *LineOrdered) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO stock_moves VALUES ($1, $2, $3, $4, $5,
			$2 = 1 OR EXISTS (SELECT 1 FROM stock_moves WHERE order_id = $1 AND position = $2 - 1))`,
		e.Order, e.Position, e.SKU, e.Quantity, e.Quantity*e.Pence)
	return err
}

// shipOrder sends an order off, and notes whether all its lines have been picked.
func shipOrder(ctx context.Context, tx *sql.Tx, e *OrderClosed) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO shipments VALUES ($1, $2, $3 = (SELECT count(*) FROM stock_moves WHERE order_id = $1))`,
		e.Order, e.Market, e.Lines)
	return err
}
