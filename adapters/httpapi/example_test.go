package httpapi_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/httpapi"
	"github.com/lanemq/lanemq/broker"
)

// A request that is repeated under one Idempotency-Key is stored once.
func Example() {
	ctx := context.Background()
	client, stop := embeddedBroker(ctx)
	defer stop()

	api, err := httpapi.New(httpapi.Config{Client: client})
	exitOn(err)
	defer api.Close()
	server := httptest.NewServer(api)
	defer server.Close()

	for range 2 {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/v1/topics/orders/messages?key=seller-7", strings.NewReader("placed"))
		exitOn(err)
		req.Header.Set("Idempotency-Key", "order-1001")
		resp, err := server.Client().Do(req)
		exitOn(err)
		var ack struct{ Duplicate bool }
		exitOn(json.NewDecoder(resp.Body).Decode(&ack))
		exitOn(resp.Body.Close())
		fmt.Println(resp.Status, "duplicate:", ack.Duplicate)
	}

	// Output:
	// 200 OK duplicate: false
	// 200 OK duplicate: true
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
