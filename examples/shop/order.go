package main

// Order is what a customer buys in one go.
type Order struct {
	ID     string
	Market string
	Lines  []Line
}

// Line is one product of an order. A return has a negative quantity.
type Line struct {
	SKU      string
	Quantity int64
	Pence    int64 // for one unit
}

// Lane is what an event is ordered by. The market is the key and the order the
// sub-key, so a busy market's orders are handled in parallel, each in sequence,
// and do not crowd the other markets out.
type Lane struct {
	Market string `json:"market"`
	Order  string `json:"order"`
}

func (l Lane) lane() Lane { return l }

// OrderPlaced is an order's first event.
type OrderPlaced struct {
	Lane
	Lines int   `json:"lines"`
	Units int64 `json:"units"`
	Pence int64 `json:"pence"`
}

func newOrderPlaced(order Order) OrderPlaced {
	e := OrderPlaced{Lane: Lane{Market: order.Market, Order: order.ID}, Lines: len(order.Lines)}
	for _, line := range order.Lines {
		e.Units += line.Quantity
		e.Pence += line.Quantity * line.Pence
	}
	return e
}

// LineOrdered is the event for each line of an order.
type LineOrdered struct {
	Lane
	Position int    `json:"position"` // from 1
	SKU      string `json:"sku"`
	Quantity int64  `json:"quantity"`
	Pence    int64  `json:"pence"`
}

// OrderClosed follows an order's last line.
type OrderClosed struct {
	Lane
	Lines int `json:"lines"`
}

// PaymentDue is sent with the order, and arrives when its time to pay is up.
type PaymentDue struct {
	Lane
}
