package lanetest_test

import (
	"testing"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanetest"
)

// A producer rides out a restart of the test's own broker.
func ExampleStart() {
	var t *testing.T // The test's parameter.

	b := lanetest.Start(t)
	producer, err := b.Client().NewProducer(lanemq.ProducerConfig{})
	if err != nil {
		t.Fatal(err)
	}
	b.Restart()
	if _, err := producer.Publish(t.Context(), lanemq.Message{Topic: "orders", Key: "A1"}); err != nil {
		t.Fatal(err)
	}
}
