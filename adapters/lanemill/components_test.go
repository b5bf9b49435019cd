package lanemill_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/requestreply"
	"github.com/ThreeDotsLabs/watermill/components/requeuer"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

type placeOrder struct{ Order string }

func commandBus(t *testing.T, pub message.Publisher) *cqrs.CommandBus {
	t.Helper()
	bus, err := cqrs.NewCommandBusWithConfig(pub, cqrs.CommandBusConfig{
		GeneratePublishTopic: func(cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return "commands", nil },
		Marshaler:            cqrs.JSONMarshaler{},
	})
	require.NoError(t, err)
	return bus
}

func handleCommands(t *testing.T, router *message.Router, addr string, handler cqrs.CommandHandler) {
	t.Helper()
	processor, err := cqrs.NewCommandProcessorWithConfig(router, cqrs.CommandProcessorConfig{
		GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) { return "commands", nil },
		SubscriberConstructor: func(p cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return openSubscriber(t, addr, lanemill.SubscriberConfig{ConsumerGroup: p.HandlerName}), nil
		},
		Marshaler: cqrs.JSONMarshaler{},
	})
	require.NoError(t, err)
	require.NoError(t, processor.AddHandlers(handler))
}

func TestCQRSTakesCommandsToEachEventHandlerInOrder(t *testing.T) {
	addr := brokertest.Start(t, broker.Config{}).Addr()
	pub := openPublisher(t, addr, lanemill.PublisherConfig{})
	events, err := ordersBus(pub)
	require.NoError(t, err)
	orders := []string{"1", "2", "3"}
	seen := map[string]chan string{"billing": make(chan string, len(orders)), "shipping": make(chan string, len(orders))}
	runRouterWith(t, func(router *message.Router) {
		handleCommands(t, router, addr, cqrs.NewCommandHandler("place", func(ctx context.Context, c *placeOrder) error {
			return events.Publish(ctx, orderPlaced(*c))
		}))
		processor, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
			GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return "orders", nil },
			SubscriberConstructor: func(p cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return openSubscriber(t, addr, lanemill.SubscriberConfig{ConsumerGroup: p.HandlerName}), nil
			},
			Marshaler: cqrs.JSONMarshaler{},
		})
		require.NoError(t, err)
		for name, got := range seen {
			require.NoError(t, processor.AddHandlers(cqrs.NewEventHandler(name, func(ctx context.Context, e *orderPlaced) error {
				if d, _ := lanemill.DeliveryFromContext(ctx); e.Order == "1" && d.Attempt == 1 {
					return errOnPurpose
				}
				got <- e.Order
				return nil
			})))
		}
	})
	commands := commandBus(t, pub)
	for _, order := range orders {
		require.NoError(t, commands.Send(t.Context(), placeOrder{order}))
	}
	for name, got := range seen {
		for _, order := range orders {
			assert.Equal(t, order, nextFrom(t, got), name)
		}
	}
}

func TestRequestReplyLeavesNothingOnTheBroker(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	client := b.Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), "replies", lanemq.TopicConfig{Settings: lanemq.Settings{Mode: lanemq.Broadcast}}))
	pub, replies := openPublisher(t, b.Addr(), lanemill.PublisherConfig{Unordered: true}), openBroadcast(t, b.Addr(), lanemill.SubscriberConfig{})
	backend, err := requestreply.NewPubSubBackend(requestreply.PubSubBackendConfig{
		Publisher:              pub,
		SubscriberConstructor:  func(requestreply.PubSubBackendSubscribeParams) (message.Subscriber, error) { return replies, nil },
		GeneratePublishTopic:   func(requestreply.PubSubBackendPublishParams) (string, error) { return "replies", nil },
		GenerateSubscribeTopic: func(requestreply.PubSubBackendSubscribeParams) (string, error) { return "replies", nil },
		AckCommandErrors:       true,
	}, requestreply.BackendPubsubJSONMarshaler[string]{})
	require.NoError(t, err)
	runRouterWith(t, func(router *message.Router) {
		handleCommands(t, router, b.Addr(), requestreply.NewCommandHandlerWithResult("place", backend, func(_ context.Context, c *placeOrder) (string, error) {
			if c.Order == "bad" {
				return "", errOnPurpose
			}
			return "placed " + c.Order, nil
		}))
	})

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	commands := commandBus(t, pub)
	var requests sync.WaitGroup
	for order := range 20 {
		requests.Go(func() {
			reply, err := requestreply.SendWithReply[string](ctx, commands, backend, placeOrder{fmt.Sprint(order)})
			assert.NoError(t, err)
			assert.Equal(t, fmt.Sprint("placed ", order), reply.HandlerResult)
		})
	}
	requests.Wait()
	reply, err := requestreply.SendWithReply[string](ctx, commands, backend, placeOrder{"bad"})
	require.NoError(t, err)
	assert.ErrorContains(t, reply.Error, errOnPurpose.Error())

	awaitTopic(t, client, "replies", "no trace of the requests", func(s lanemq.TopicStatus) bool {
		return s.Subscribers == 0 && len(s.Groups) == 0 && s.Unconfirmed == 0 && s.JournalBytes == 0
	})
	topics, err := client.Admin().MatchingTopics(t.Context(), "*")
	require.NoError(t, err)
	assert.Equal(t, []string{"commands", "replies"}, topics)
}

func TestFanOutSharesOneSubscriptionWithinAProcess(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	fanOut, err := gochannel.NewFanOut(openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), nil)
	require.NoError(t, err)
	fanOut.AddSubscription("orders.*")
	readers := []<-chan *message.Message{subscribeTo(t, fanOut, "orders.*"), subscribeTo(t, fanOut, "orders.*")}
	done := make(chan error, 1)
	go func() { done <- fanOut.Run(t.Context()) }()
	nextFrom(t, fanOut.Running())

	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{})
	for _, topic := range []string{"orders.uk", "orders.fr"} {
		require.NoError(t, pub.Publish(topic, laneMessage("1", "k", "")))
		for _, messages := range readers {
			got := nextFrom(t, messages)
			assert.Equal(t, message.Metadata{lanemill.MetadataKey: "k", lanemill.MetadataTopic: topic}, got.Metadata)
			got.Ack()
		}
		awaitTopic(t, b.Client(), topic, "the confirm", func(s lanemq.TopicStatus) bool { return s.Groups["g"].Backlog == 0 })
	}
	require.NoError(t, fanOut.Close())
	require.NoError(t, nextFrom(t, done))
}

func TestAPoisonedMessageIsRequeuedToItsRealTopicAndReplacesNoRetainedOne(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub, sub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{}), openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{})
	require.NoError(t, pub.Publish("prices.uk", retainedMessage("old", "tea"), retainedMessage("new", "tea")))
	poison, err := middleware.PoisonQueue(pub, "poison")
	require.NoError(t, err)

	seen := make(chan string, 3)
	runRouterWith(t, func(router *message.Router) {
		router.AddConsumerHandler("handler", "prices.*", sub, func(msg *message.Message) error {
			retries := msg.Metadata.Get(requeuer.RetriesKey)
			seen <- fmt.Sprintf("%s%s %s %s", msg.UUID, retries, msg.Metadata.Get(lanemill.MetadataTopic), msg.Metadata.Get(lanemill.MetadataKey))
			if msg.UUID == "old" && retries == "" {
				return errOnPurpose
			}
			return nil
		}).AddMiddleware(poison)
		_, err := requeuer.NewRequeuer(requeuer.Config{
			Router: router, Subscriber: sub, SubscribeTopic: "poison*", Publisher: pub,
			GeneratePublishTopic: func(p requeuer.GeneratePublishTopicParams) (string, error) {
				assert.Equal(t, errOnPurpose.Error(), p.Message.Metadata.Get(middleware.ReasonForPoisonedKey))
				return p.Message.Metadata.Get(middleware.PoisonedTopicKey), nil
			},
		}, watermill.NopLogger{})
		require.NoError(t, err)
	})
	for _, want := range []string{"old prices.uk tea", "new prices.uk tea", "old1 prices.uk tea"} {
		assert.Equal(t, want, nextFrom(t, seen))
	}
	var retained []string
	require.NoError(t, b.Client().Retained(t.Context(), "*", lanemq.Filter{}, func(d *lanemq.Delivery) { retained = append(retained, d.Topic+" "+d.ID) }))
	assert.Equal(t, []string{"prices.uk new"}, retained)
}
