package main

import (
	"fmt"
	"math/rand/v2"
)

// generateOrders makes the same orders every time. As in a real shop, the home
// market has most of them, which makes it a hot key.
func generateOrders(count int) []Order {
	abroad := []string{"France", "Germany", "Ireland", "Japan", "Norway", "Portugal", "Spain"}
	random := rand.New(rand.NewPCG(1, 2))
	orders := make([]Order, count)
	for i := range orders {
		order := Order{ID: fmt.Sprintf("A%05d", i+1), Market: "United Kingdom"}
		if random.IntN(10) < 2 {
			order.Market = abroad[random.IntN(len(abroad))]
		}
		for range 1 + random.IntN(12) {
			product := 1 + random.Int64N(200)
			order.Lines = append(order.Lines, Line{
				SKU: fmt.Sprintf("P%03d", product), Quantity: 1 + random.Int64N(24), Pence: 5 * product,
			})
		}
		orders[i] = order
	}
	return orders
}
