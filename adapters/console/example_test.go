package console_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/console"
	"github.com/lanemq/lanemq/broker"
)

// The console is an http.Handler, and needs only a client.
func Example() {
	ctx := context.Background()
	client, stop := embeddedBroker(ctx)
	defer stop()
	exitOn(client.Admin().Group("shipments", "tracking").Create(ctx, lanemq.GroupConfig{}))

	handler, err := console.New(console.Config{Client: client})
	exitOn(err)
	server := httptest.NewServer(handler)
	defer server.Close()

	resp, err := server.Client().Get(server.URL)
	exitOn(err)
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	exitOn(err)
	fmt.Println(resp.Status, "shows the topic:", strings.Contains(string(page), "shipments"))

	// Output: 200 OK shows the topic: true
}

// embeddedBroker stands in for lanemq serve.
func embeddedBroker(ctx context.Context) (client *lanemq.Client, stop func()) {
	dir, err := os.MkdirTemp("", "lanemq-example-")
	exitOn(err)
	node, err := broker.Start(ctx, broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
	exitOn(err)
	client, err = lanemq.NewClient(lanemq.Config{Addrs: []string{node.Addr()}})
	exitOn(err)
	return client, func() { exitOn(errors.Join(client.Close(), node.Close(), os.RemoveAll(dir))) }
}

func exitOn(err error) {
	if err != nil {
		log.Panic(err)
	}
}
