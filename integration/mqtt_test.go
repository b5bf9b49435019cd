//go:build unix

package integration

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/output"
)

var mqttAddrs = regexp.MustCompile(`msg=ready .* mqtt=(\S+) mqtt-ws=(\S+)`)

// mqttSite is a cluster that serves MQTT, with scans/# as a virtual topic.
type mqttSite struct {
	*trio
	producer *lanemq.Producer
	client   *lanemq.Client
}

func TestMQTTOnACluster(t *testing.T) {
	t.Parallel()
	c := serveTrio(t, testenv.Postgres(t), "--mqtt", "127.0.0.1:0", "--mqtt-ws", "127.0.0.1:0", "--mqtt-route", "scans/#="+topic)
	require.NoError(t, c.admin.CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: topicPartitions}))
	c.awaitSpread()
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{c.nodes[0].addr, c.nodes[1].addr, c.nodes[2].addr}, Timeout: patience})
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)

	for _, test := range []struct {
		name string
		run  func(mqttSite, *testing.T)
	}{
		{"every client reaches every other at each QoS", mqttSite.testEachQoS},
		{"a Watermill group shares a virtual topic", mqttSite.testWatermillGroup},
		{"a Go publisher sets QoS and the retain flag", mqttSite.testGoPublisher},
		{"a node is killed", mqttSite.testKill}, // last, as the node stays dead
	} {
		t.Run(test.name, func(t *testing.T) {
			test.run(mqttSite{&trio{t: t, nodes: c.nodes, admin: c.admin}, producer, client}, t)
		})
	}
}

func (s *server) mqttAddrs() (tcp, webSocket string) {
	bound := mqttAddrs.FindStringSubmatch(s.stderr.String())
	require.NotNil(s.t, bound, s.stderr.String())
	return bound[1], bound[2]
}

// eachDevice has a device of every client at each QoS, spread over the nodes.
func (s mqttSite) eachDevice(role string, use func(mqttClient, device)) {
	for i, client := range allClients {
		for qos := range 3 {
			tcp, webSocket := s.nodes[(i+qos)%len(s.nodes)].mqttAddrs()
			use(client, device{id: fmt.Sprintf("%s-%s-%d", role, client.name, qos), qos: byte(qos), gate: startGate(s.t, tcp, 0), webSocket: webSocket})
		}
	}
}

// publish is what a Go service does to reach devices.
func (s mqttSite) publish(mqttTopic string, qos byte, retain bool, payload string) {
	s.t.Helper()
	m := lanemq.Message{Topic: mqtt.DefaultTopic, Key: mqttTopic, Retain: retain, Payload: []byte(payload), Metadata: map[string]string{mqtt.MetadataQoS: fmt.Sprint(qos)}}
	if strings.HasPrefix(mqttTopic, "scans/") {
		m.Topic = topic
	}
	_, err := s.producer.Publish(s.t.Context(), m)
	require.NoError(s.t, err)
}

// awaitLines returns the lines of one MQTT topic, once one has the given payload.
// A topic keeps its order, so a message that came twice shows before a later one.
func awaitLines(t *testing.T, got *output.Buffer, mqttTopic, payload string) (lines string) {
	t.Helper()
	eventually(t, payload+" has come on "+mqttTopic, func() bool {
		lines = ""
		for l := range strings.Lines(got.String()) {
			if strings.HasPrefix(l, mqttTopic+" ") {
				lines += l
			}
		}
		return strings.Contains(lines, " "+payload+"\n")
	})
	return lines
}

func (s mqttSite) testEachQoS(t *testing.T) {
	receivers := map[device]*output.Buffer{}
	s.eachDevice("hearing", func(client mqttClient, d device) {
		d.topic = "talk/+"
		receivers[d] = client.receiver(t, d)
	})
	var senders []device
	s.eachDevice("talking", func(client mqttClient, d device) {
		d.topic = "talk/" + d.id
		client.sender(t, d)("hello")()
		senders = append(senders, d)
	})
	for _, from := range senders {
		for _, got := range receivers {
			awaitLines(t, got, from.topic, "hello")
		}
		s.publish(from.topic, 0, false, "last")
		for to, got := range receivers {
			want := line(from.topic, min(from.qos, to.qos), false, "hello") + line(from.topic, 0, false, "last")
			assert.Equal(t, want, awaitLines(t, got, from.topic, "last"), to.id)
		}
	}
}

func (s mqttSite) testWatermillGroup(t *testing.T) {
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	var got output.Buffer
	// Neither member finishes a message before the other has one.
	working := [2]chan struct{}{make(chan struct{}), make(chan struct{})}
	for i := range working {
		member, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: []string{s.nodes[i].addr}, ConsumerGroup: "packing", Concurrency: 1}, nil)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, member.Close()) })
		begin := sync.OnceFunc(func() { close(working[i]) })
		router.AddConsumerHandler(fmt.Sprint(i), topic, member, func(m *message.Message) error {
			begin()
			select {
			case <-working[1-i]:
			case <-t.Context().Done():
			}
			fmt.Fprintf(&got, "%s qos=%s %s\n", m.Metadata.Get(mqtt.MetadataTopic), m.Metadata.Get(mqtt.MetadataQoS), m.Payload)
			return nil
		})
	}
	ended := make(chan error, 1)
	go func() { ended <- router.Run(context.Background()) }()
	t.Cleanup(func() {
		assert.NoError(t, router.Close())
		assert.NoError(t, <-ended)
	})
	select {
	case <-router.Running():
	case err := <-ended:
		ended <- nil
		t.Fatal(err)
	}

	var senders []device
	s.eachDevice("scanner", func(client mqttClient, d device) {
		d.topic = "scans/dock/" + d.id
		client.sender(t, d)("parcel")()
		senders = append(senders, d)
	})
	for _, d := range senders {
		awaitLines(t, &got, d.topic, "parcel")
	}
	eventually(t, "the group has confirmed them", func() bool { return status(t, s.client).Groups["packing"].Backlog == 0 })
	var want []string
	for _, d := range senders {
		want = append(want, fmt.Sprintf("%s qos=%d parcel", d.topic, d.qos))
	}
	require.ElementsMatch(t, want, strings.Split(strings.TrimSpace(got.String()), "\n"))
}

func (s mqttSite) testGoPublisher(t *testing.T) {
	name := func(qos byte) string { return fmt.Sprint("config/", qos) }
	for qos := range byte(3) {
		s.publish(name(qos), qos, true, "replaced")
		s.publish(name(qos), qos, true, "kept")
		s.publish(name(qos), qos, false, "missed")
	}
	receivers := map[device]*output.Buffer{}
	s.eachDevice("configured", func(client mqttClient, d device) {
		d.topic = "config/#"
		receivers[d] = client.receiver(t, d)
	})
	for qos := range byte(3) {
		for _, got := range receivers {
			awaitLines(t, got, name(qos), "kept")
		}
		// The flag tells a subscriber only that a message is older than its subscription.
		s.publish(name(qos), qos, true, "live")
		for d, got := range receivers {
			want := line(name(qos), min(qos, d.qos), true, "kept") + line(name(qos), min(qos, d.qos), false, "live")
			assert.Equal(t, want, awaitLines(t, got, name(qos), "live"), d.id)
		}
	}
}
