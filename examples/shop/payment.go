package main

import (
	"context"
	"database/sql"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
)

// payWithin is how long a customer has to pay. A real shop gives half an hour.
const payWithin = time.Second

// pay reports whether the payment came before the order was cancelled.
func (o *orderService) pay(ctx context.Context, order string) (inTime bool, err error) {
	result, err := o.db.ExecContext(ctx, `UPDATE orders SET status = 'paid' WHERE id = $1 AND status = 'unpaid'`, order)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows == 1, err
}

// cancelIfUnpaid needs no inbox, because a second delivery changes nothing.
func cancelIfUnpaid(db *sql.DB) cqrs.GroupEventHandler {
	return cqrs.NewGroupEventHandler(func(ctx context.Context, e *PaymentDue) error {
		_, err := db.ExecContext(ctx, `UPDATE orders SET status = 'cancelled', cancelled_at = $2 WHERE id = $1 AND status = 'unpaid'`,
			e.Order, time.Now().UnixMilli())
		return err
	})
}
