package outboxmetrics_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"
	_ "modernc.org/sqlite"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/outbox/outboxmetrics"
)

// A row waits, and no relay runs.
func ExampleNewCollector() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:")
	exitOn(err)
	defer db.Close()
	db.SetMaxOpenConns(1) // Each connection would have its own database.
	box, err := outbox.NewSQL(ctx, db, outbox.Config{})
	exitOn(err)
	tx, err := db.BeginTx(ctx, nil)
	exitOn(err)
	exitOn(box.Add(ctx, tx, lanemq.Message{Topic: "orders", Key: "seller-7", Payload: []byte("placed")}))
	exitOn(tx.Commit())

	registry := prometheus.NewRegistry()
	registry.MustRegister(outboxmetrics.NewCollector(box.Status))

	families, err := registry.Gather()
	exitOn(err)
	for _, family := range families {
		if family.GetName() != "lanemq_outbox_oldest_seconds" {
			fmt.Println(family.GetName(), family.GetMetric()[0].GetGauge().GetValue())
		}
	}

	// Output:
	// lanemq_outbox_backlog 1
	// lanemq_outbox_parked 0
	// lanemq_outbox_relays 0
	// lanemq_outbox_up 1
}

func exitOn(err error) {
	if err != nil {
		log.Panic(err)
	}
}
