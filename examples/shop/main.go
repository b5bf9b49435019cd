// Command shop is an order service and two Watermill services, stock and
// billing, joined by LaneMQ. It places orders while things go wrong on purpose,
// and then checks that every order line took effect once, in order, and that
// a delayed message cancelled every order that was not paid for.
//
//	go run ./examples/shop [--orders FILE.jsonl] [--db POSTGRES_URL] [--broker HOST:PORT] [--via txn|outbox]
//
// The code to copy is in orderservice.go, viatxn.go or viaoutbox.go,
// payment.go, handlers.go, stock.go and billing.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const generatedOrders = 400

type config struct {
	ordersFile, postgresURL, brokerAddr string
	// outbox sends the events through an outbox, and not as half messages.
	outbox bool
	// patience is how long the shop waits for anything to move.
	patience time.Duration
}

func (cfg *config) setVia(way string) error {
	if way != "txn" && way != "outbox" {
		return errors.New("expected txn or outbox")
	}
	cfg.outbox = way == "outbox"
	return nil
}

func main() {
	cfg := config{patience: 30 * time.Second}
	flag.StringVar(&cfg.ordersFile, "orders", "", "a `FILE` with a JSON object for each order line, with the fields\n"+
		"order, line, market, sku, quantity and pence (default: generated orders)")
	flag.StringVar(&cfg.postgresURL, "db", "", "a `POSTGRES_URL`, where the run makes and drops a schema of its own\n(default: SQLite in a temporary folder)")
	flag.StringVar(&cfg.brokerAddr, "broker", "", "the `HOST:PORT` of a broker, where the run makes a topic of its own\n(default: a broker in this process)")
	flag.Func("via", "the `WAY` in which events leave the order's transaction: txn or outbox (default: txn)", cfg.setVia)
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "shop: unexpected argument %q; a file of orders goes after --orders\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, cfg, os.Stdout); err != nil {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

// run fails unless the handlers' tables end up agreeing with the order table.
func run(ctx context.Context, cfg config, stdout io.Writer) (err error) {
	orders := generateOrders(generatedOrders)
	if cfg.ordersFile != "" {
		if orders, err = readOrders(cfg.ordersFile); err != nil {
			return err
		}
	}
	s, err := openShop(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()

	fmt.Fprintf(stdout, "Placing %d orders, with %s and the broker at %s.\n\n", len(orders), s.dbs.kind, s.brokerAddr)
	start := time.Now()
	if err := s.trade(ctx, orders); err != nil {
		return err
	}
	r, err := readReport(ctx, s, time.Since(start))
	if err != nil {
		return err
	}
	return r.conclude(stdout)
}
