package lanemill_test

import (
	"hash/crc32"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"

	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

// suiteMode is a way of using the adapter that must pass Watermill's suite.
type suiteMode struct {
	key         lanemill.KeyFunc
	concurrency int
	ordered     bool
}

var (
	oneLane   = suiteMode{ordered: true}
	manyLanes = suiteMode{key: keyByUUID, concurrency: 64}
)

func keyByUUID(_ string, msg *message.Message) (key, subKey string, err error) {
	return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(msg.UUID)) % 256)), "", nil
}

func (m suiteMode) features() tests.Features {
	return tests.Features{Persistent: true, ConsumerGroups: true, GuaranteedOrder: m.ordered}
}

func (m suiteMode) constructor(addr string) tests.ConsumerGroupPubSubConstructor {
	return func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
		return openPublisher(t, addr, lanemill.PublisherConfig{Key: m.key}),
			openSubscriber(t, addr, lanemill.SubscriberConfig{
				ConsumerGroup: group,
				Concurrency:   m.concurrency,
				// The suite nacks one message 300 times, and leaves others unanswered.
				MaxBackoff: time.Millisecond,
				Grace:      200 * time.Millisecond,
			})
	}
}

func (m suiteMode) run(t *testing.T) {
	inGroup := m.constructor(brokertest.Start(t, broker.Config{}).Addr())
	tests.TestPubSub(t, m.features(), func(t *testing.T) (message.Publisher, message.Subscriber) {
		return inGroup(t, "suite")
	}, inGroup)
}

func TestWatermillSuiteInOneLane(t *testing.T) { oneLane.run(t) }

func TestWatermillSuiteWithKeys(t *testing.T) { manyLanes.run(t) }

func TestWatermillSuiteGivesNewGroupsOldMessages(t *testing.T) {
	inGroup := oneLane.constructor(brokertest.Start(t, broker.Config{}).Addr())
	features := oneLane.features()
	features.NewSubscriberReceivesOldMessages = true
	tests.TestNewSubscriberReceivesOldMessages(t, tests.TestContext{TestID: tests.NewTestID(), Features: features},
		func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, watermill.NewUUID()) })
}
