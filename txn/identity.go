package txn

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

// identityAge is how long an answer about the broker's ID is reused, so that
// transactions do not each pay a second round trip.
const identityAge = time.Second

var errBrokerChanged = fmt.Errorf("%w: another broker has taken the address", lanemq.ErrUnavailable)

// brokerIdentity knows which broker is behind the client. A marker records it,
// because "not found" from any other broker says nothing about the halves.
type brokerIdentity struct {
	admin *lanemq.Admin
	last  atomic.Pointer[sighting]
}

type sighting struct {
	id    uuid.UUID
	asked time.Time
}

func (b *brokerIdentity) fresh(ctx context.Context) (uuid.UUID, error) {
	asked := time.Now()
	id, err := b.admin.BrokerID(ctx)
	if err != nil {
		return uuid.Nil, fmt.Errorf("identifying the broker: %w", err)
	}
	b.last.Store(&sighting{id, asked})
	return id, nil
}

func (b *brokerIdentity) recent(ctx context.Context) (uuid.UUID, error) {
	if last := b.last.Load(); last != nil && time.Since(last.asked) < identityAge {
		return last.id, nil
	}
	return b.fresh(ctx)
}

// confirm fails if the broker is no longer id. A Prepare rides out a restart,
// and the broker that comes back may be another.
func (b *brokerIdentity) confirm(ctx context.Context, id uuid.UUID) error {
	now, err := b.recent(ctx)
	if err == nil && now != id {
		return errBrokerChanged
	}
	return err
}
