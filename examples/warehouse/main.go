// Command warehouse has scanners publish over MQTT, a group of Watermill
// handlers share their scans, and a wire-tap keep a copy of each for audit.
// The broker runs in the same process.
//
//	go run ./examples/warehouse
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/broker"
)

const (
	scansTopic, auditTopic = "scans", "audit"

	scanners, scansEach = 8, 25
	packers             = 3

	// patience bounds the whole run.
	patience = 2 * time.Minute
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "warehouse:", err)
		os.Exit(1)
	}
}

// run fails unless the packers and the audit topic each get every scan, in its scanner's order.
func run(ctx context.Context, stdout io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	undo := func(do func() error) { err = errors.Join(err, do()) }

	// This much is lanemq serve --mqtt 127.0.0.1:0 --mqtt-route 'scanners/+/scans=scans'.
	dir, err := os.MkdirTemp("", "lanemq-warehouse-")
	if err != nil {
		return err
	}
	defer undo(func() error { return os.RemoveAll(dir) })
	node, err := broker.Start(ctx, broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer undo(node.Close)
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{node.Addr()}})
	if err != nil {
		return err
	}
	defer undo(client.Close)
	server, err := mqtt.Start(ctx, mqtt.Config{Client: client, Listen: "127.0.0.1:0", Routes: []mqtt.Route{{Filter: "scanners/+/scans", Topic: scansTopic}}})
	if err != nil {
		return err
	}
	defer undo(server.Close)

	// The wire-tap. It copies from now on, whether or not anything reads either topic.
	if err := client.Admin().PutRoute(ctx, lanemq.Route{Name: "audit", From: scansTopic, To: auditTopic}); err != nil {
		return err
	}

	packed := newTally()
	for n := 1; n <= packers; n++ {
		stop, err := startPacker(ctx, node.Addr(), fmt.Sprint("packer-", n), packed)
		if err != nil {
			return err
		}
		defer undo(stop)
	}

	fmt.Fprintf(stdout, "%d scanners send %d scans each, over MQTT at %s.\n\n", scanners, scansEach, server.Addr())
	var shift errgroup.Group
	for n := 1; n <= scanners; n++ {
		shift.Go(func() error { return scanParcels(ctx, server.Addr(), fmt.Sprint("scanner-", n)) })
	}
	if err := shift.Wait(); err != nil {
		return err
	}
	if err := packed.report(ctx, stdout); err != nil {
		return err
	}

	audited := newTally()
	auditor, err := client.Consume(ctx, lanemq.ConsumerConfig{Topic: auditTopic, Group: "auditors"}, func(_ context.Context, d *lanemq.Delivery) error {
		audited.add("auditor", d.Metadata[mqtt.MetadataTopic], d.Payload)
		return nil
	})
	if err != nil {
		return err
	}
	defer undo(auditor.Close)
	if err := audited.report(ctx, stdout); err != nil {
		return err
	}
	fmt.Fprintln(stdout, "\nEvery scan was packed once and audited once, in its scanner's order.")
	return nil
}
