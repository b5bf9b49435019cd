package lanemill_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
)

func TestBatchesSucceedInPart(t *testing.T) {
	for name, failThird := range map[string]func(context.Context, []*message.Message) error{
		"Partial": func(context.Context, []*message.Message) error { return lanemq.Partial(2, errDeclined) },
		"Nack": func(_ context.Context, messages []*message.Message) error {
			lanemill.Nack(messages[2], errDeclined)
			clear(messages)
			return nil
		},
		"HandlerTimeout": func(_ context.Context, messages []*message.Message) error {
			<-messages[2].Context().Done()
			return lanemq.Partial(2, errDeclined)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for _, id := range []string{"1", "2", "3", "4", "5"} {
				r.publish(laneMessage(id, "uk", "a"))
			}
			sub := openSubscriber(t, r.addr, lanemill.SubscriberConfig{
				BatchSize: 4, MaxAttempts: 1, OnLimit: lanemq.Dead, HandlerTimeout: 500 * time.Millisecond,
			})
			batches, ended := make(chan string, 8), make(chan error, 1)
			go func() {
				ended <- sub.RunBatches(t.Context(), "orders", func(ctx context.Context, messages []*message.Message) error {
					ids := ""
					for _, msg := range messages {
						ids += msg.UUID
						assert.Equal(t, msg.UUID, deliveryOf(t, msg).ID)
						assert.Equal(t, "a", msg.Metadata.Get(lanemill.MetadataSubKey))
					}
					if batches <- ids; ids == "1234" {
						return failThird(ctx, messages)
					}
					return nil
				})
			}()
			assert.Equal(t, "1234", nextFrom(t, batches))
			assert.Equal(t, "45", nextFrom(t, batches))
			dead := awaitDead(t, r.client)
			assert.Len(t, dead, 1)
			assert.Contains(t, dead["3"].LastError, "declined")

			require.NoError(t, sub.Close())
			require.NoError(t, nextFrom(t, ended))
			assert.ErrorIs(t, sub.RunBatches(t.Context(), "orders", failThird), lanemq.ErrClosed)
			assert.ErrorIs(t, sub.RunBatches(t.Context(), "orders", nil), lanemq.ErrInvalid)
		})
	}
}
