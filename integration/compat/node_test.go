package compat

import (
	"context"
	"sync"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

const rootToken = "the-root-token-of-these-tests"

// node is a running broker, and a client with every right.
type node struct {
	*brokertest.Broker
	client   *lanemq.Client
	admin    *lanemq.Admin
	producer *lanemq.Producer
}

// start has check-backs come soon, unless cfg says otherwise.
func start(t *testing.T, cfg broker.Config) *node {
	t.Helper()
	cfg.RootToken, cfg.NodeLease = rootToken, time.Minute
	if cfg.CheckAfter == 0 {
		cfg.CheckAfter, cfg.MaxCheckInterval = 50*time.Millisecond, 200*time.Millisecond
	}
	n := &node{Broker: brokertest.Start(t, cfg)}
	n.client = brokertest.NewClient(t, lanemq.Config{Addrs: []string{n.Addr()}, Token: rootToken})
	n.admin = n.client.Admin()
	var err error
	n.producer, err = n.client.NewProducer(lanemq.ProducerConfig{Group: producerGroup})
	require.NoError(t, err)
	return n
}

func (n *node) publish(t *testing.T, messages ...lanemq.Message) []lanemq.Ack {
	t.Helper()
	acks, err := n.producer.Publish(t.Context(), messages...)
	require.NoError(t, err)
	return acks
}

func (n *node) topic(t *testing.T, name string) lanemq.TopicStatus {
	t.Helper()
	status, err := n.admin.Topic(t.Context(), name)
	require.NoError(t, err)
	return status
}

// receive confirms a group's next messages. They must be these, each lane's in this order.
func (n *node) receive(t *testing.T, topic, group string, want ...lanemq.Message) {
	t.Helper()
	var mu sync.Mutex
	var got []lanemq.Message
	cfg := lanemq.ConsumerConfig{Topic: topic, Group: group, MustExist: true, Name: "reader", Filter: n.topic(t, topic).Groups[group].Filter}
	consumer, err := n.client.Consume(t.Context(), cfg, func(_ context.Context, d *lanemq.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		got = append(got, d.Message)
		return nil
	})
	require.NoError(t, err)
	sqltest.Until(t, "the messages of "+group+" in "+topic, func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(got) >= len(want)
	})
	require.NoError(t, consumer.Close())
	require.Equal(t, byLane(want), byLane(got), "group %s of %s", group, topic)
}

// drain is receive for all that the group owes.
func (n *node) drain(t *testing.T, topic, group string, want ...lanemq.Message) {
	t.Helper()
	n.receive(t, topic, group, want...)
	require.Zero(t, n.topic(t, topic).Groups[group].Backlog, "group %s of %s owes more", group, topic)
}

// byLane keeps what a consumer sees of each message.
func byLane(messages []lanemq.Message) map[lanemq.Lane][]lanemq.Message {
	lanes := map[lanemq.Lane][]lanemq.Message{}
	for _, m := range messages {
		m.DedupID, m.Delay, m.DueAt = "", 0, time.Time{}
		if len(m.Payload) == 0 {
			m.Payload = nil
		}
		if len(m.Metadata) == 0 {
			m.Metadata = nil
		}
		lane := lanemq.Lane{Key: m.Key, SubKey: m.SubKey}
		lanes[lane] = append(lanes[lane], m)
	}
	return lanes
}

// borrow takes the group's one ready run.
func (n *node) borrow(t *testing.T, topic, group string) lanemq.Receipt {
	t.Helper()
	loans, err := n.client.Take(t.Context(), lanemq.TakeConfig{
		Topic: topic, Group: group, MustExist: true, Name: "borrower", BatchSize: 8, Wait: sqltest.Patience, Timeout: 12 * time.Hour,
	})
	require.NoError(t, err)
	require.Len(t, loans, 1)
	return loans[0].Receipt
}

// remember keeps a value that the broker chose, such as a token, in the fixture itself.
func (n *node) remember(t *testing.T, key, value string, ttl time.Duration) {
	t.Helper()
	_, err := n.client.Records(notes).Swap(t.Context(), lanemq.Record{Key: key, Value: []byte(value)}, ttl)
	require.NoError(t, err)
}

func (n *node) recall(t *testing.T, key string) string {
	t.Helper()
	record, err := n.client.Records(notes).Get(t.Context(), key)
	require.NoError(t, err)
	return string(record.Value)
}

// withScanner serves MQTT, and connects the device whose session lasts for good.
func (n *node) withScanner(t *testing.T, use func(device paho.Client, sessionPresent bool, payloads <-chan string)) {
	t.Helper()
	server, err := mqtt.Start(t.Context(), mqtt.Config{Client: n.client, Listen: "127.0.0.1:0"})
	require.NoError(t, err)
	defer func() { require.NoError(t, server.Close()) }()

	payloads := make(chan string, 16)
	device := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + server.Addr()).
		SetProtocolVersion(4).SetClientID("scanner-17").SetCleanSession(false).SetAutoReconnect(false).
		SetUsername(scanner.Name).SetPassword(n.recall(t, "token/"+scanner.Name)).
		SetDefaultPublishHandler(func(_ paho.Client, m paho.Message) { payloads <- string(m.Payload()) }))
	connected := device.Connect()
	await(t, connected)
	defer device.Disconnect(uint(sqltest.Patience.Milliseconds()))
	use(device, connected.(*paho.ConnectToken).SessionPresent(), payloads)
}

func await(t *testing.T, token paho.Token) {
	t.Helper()
	sqltest.Next(t, token.Done())
	require.NoError(t, token.Error())
}
