package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"time"
)

// Each query gives the fields of totals, from one service's own tables.
const (
	orderTotals = `SELECT count(*), count(DISTINCT market), coalesce(sum(lines), 0),
		coalesce(sum(units), 0), coalesce(sum(pence), 0), 0 FROM orders`
	stockTotals = `SELECT (SELECT count(*) FROM shipments), (SELECT count(DISTINCT market) FROM shipments),
		count(*), coalesce(sum(units), 0), coalesce(sum(pence), 0),
		count(*) FILTER (WHERE NOT in_order) + (SELECT count(*) FROM shipments WHERE NOT in_order) FROM stock_moves`
	billingTotals = `SELECT coalesce(sum(sent), 0), count(DISTINCT market), coalesce(sum(lines), 0),
		coalesce(sum(units), 0), coalesce(sum(pence), 0), count(*) FILTER (WHERE NOT in_order) FROM invoices`
)

type totals struct {
	orders, markets, lines, units, pence, violations int64
}

func (t *totals) read(ctx context.Context, db *sql.DB, query string) error {
	return db.QueryRowContext(ctx, query).Scan(&t.orders, &t.markets, &t.lines, &t.units, &t.pence, &t.violations)
}

const paymentTotals = `SELECT count(*) FILTER (WHERE status = 'paid'), count(*) FILTER (WHERE status = 'cancelled'),
	count(*) FILTER (WHERE cancelled_at < pay_by) FROM orders`

// payments is what became of the orders. accepted is as the customers saw it.
type payments struct {
	paid, cancelled, cancelledEarly, accepted int64
}

type report struct {
	payments               payments
	placed, stock, billing totals
	faults                 faultCounts
	elapsed                time.Duration
}

func readReport(ctx context.Context, s *shop, elapsed time.Duration) (*report, error) {
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	r := &report{faults: s.faults.counts(), elapsed: elapsed, payments: payments{accepted: s.paid.Load()}}
	return r, errors.Join(
		r.placed.read(ctx, s.dbs.orders, orderTotals),
		r.stock.read(ctx, s.dbs.stock, stockTotals),
		r.billing.read(ctx, s.dbs.billing, billingTotals),
		s.dbs.orders.QueryRowContext(ctx, paymentTotals).Scan(&r.payments.paid, &r.payments.cancelled, &r.payments.cancelledEarly),
	)
}

// conclude prints the report, and fails if it shows anything wrong.
func (r *report) conclude(w io.Writer) error {
	fmt.Fprintf(w, "%-16s %12s %12s %12s\n", "", "order table", "stock", "billing")
	row := func(name string, placed, stock, billing int64) {
		fmt.Fprintf(w, "%-16s %12d %12d %12d\n", name, placed, stock, billing)
	}
	row("orders", r.placed.orders, r.stock.orders, r.billing.orders)
	row("markets", r.placed.markets, r.stock.markets, r.billing.markets)
	row("lines", r.placed.lines, r.stock.lines, r.billing.lines)
	row("units", r.placed.units, r.stock.units, r.billing.units)
	row("value in pence", r.placed.pence, r.stock.pence, r.billing.pence)
	fmt.Fprintf(w, "%-16s %12s %12d %12d\n", "order violations", "", r.stock.violations, r.billing.violations)

	fmt.Fprintf(w, "\nOrders paid: %d. Cancelled as unpaid after %v: %d.\n", r.payments.paid, payWithin, r.payments.cancelled)

	fmt.Fprintf(w, "\nFaults survived:\n")
	fmt.Fprintf(w, "%6d transactions rolled back and retried\n", r.faults.rollbacks)
	if r.faults.outages > 0 {
		fmt.Fprintf(w, "%6d broker outages, with up to %d events waiting in the outbox\n", r.faults.outages, r.faults.mostWaiting)
	} else {
		fmt.Fprintf(w, "%6d broker commits lost, %d of them settled by check-back\n", r.faults.lostCommits, r.faults.settledByCheckBack)
	}
	fmt.Fprintf(w, "%6d handlers failed before their commit\n", r.faults.handlerFailures)
	fmt.Fprintf(w, "%6d events delivered again after their commit\n", r.faults.lostConfirms)

	seconds := r.elapsed.Seconds()
	fmt.Fprintf(w, "\nRate: %.0f orders and %.0f lines a second, over %.1f s.\n",
		float64(r.stock.orders)/seconds, float64(r.stock.lines)/seconds, seconds)

	switch {
	case r.stock.violations+r.billing.violations > 0:
		return errors.New("events were handled out of order")
	case r.stock != r.placed:
		return errors.New("stock disagrees with the order table")
	case r.billing != r.placed:
		return errors.New("billing disagrees with the order table")
	case r.payments.cancelledEarly > 0:
		return errors.New("an order was cancelled before its payment was due")
	case r.payments.paid != r.payments.accepted:
		return errors.New("the paid orders disagree with the payments")
	case r.payments.paid+r.payments.cancelled != r.placed.orders:
		return errors.New("an unpaid order was not cancelled")
	case r.faults.settledByCheckBack != r.faults.lostCommits:
		return errors.New("check-back did not settle every lost commit")
	}
	fmt.Fprintln(w, "OK: stock and billing agree with the order table, and every unpaid order is cancelled.")
	return nil
}
