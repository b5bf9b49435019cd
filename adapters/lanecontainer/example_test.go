package lanecontainer_test

import (
	"context"
	"fmt"

	"github.com/testcontainers/testcontainers-go"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanecontainer"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func ExampleRunCluster() {
	ctx := context.Background()
	cluster, err := lanecontainer.RunCluster(ctx, lanecontainer.ClusterConfig{
		Image: "lanemq:dev", PostgresImage: "postgres:17",
		NodeOptions: []testcontainers.ContainerCustomizer{
			testcontainers.WithEnv(map[string]string{"LANEMQ_CHECK_AFTER": "1s"}),
		},
	})
	check(err)
	defer func() { check(cluster.Terminate(ctx)) }()

	client, err := lanemq.NewClient(lanemq.Config{Addrs: cluster.Addrs()})
	check(err)
	defer client.Close()
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	check(err)

	check(cluster.Nodes()[0].Kill(ctx))
	_, err = producer.Publish(ctx, lanemq.Message{Topic: "orders", Key: "536365", Payload: []byte("placed")})
	fmt.Println(err)
}
