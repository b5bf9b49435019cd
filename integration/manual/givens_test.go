package manual_test

// imports are the packages that a snippet may name.
var imports = []string{
	"context", "crypto/tls", "database/sql", "errors", "log", "testing", "time",

	"github.com/ThreeDotsLabs/watermill",
	"github.com/ThreeDotsLabs/watermill/components/cqrs",
	"github.com/ThreeDotsLabs/watermill/components/delay",
	"github.com/ThreeDotsLabs/watermill/message",
	"github.com/ThreeDotsLabs/watermill/message/router/middleware",
	"github.com/jackc/pgx/v5",
	"github.com/jackc/pgx/v5/pgxpool",
	"github.com/prometheus/client_golang/prometheus",
	"go.opentelemetry.io/otel",
	"gorm.io/gorm",

	"github.com/lanemq/lanemq",
	"github.com/lanemq/lanemq/adapters/lanecontainer",
	"github.com/lanemq/lanemq/adapters/lanemill",
	"github.com/lanemq/lanemq/adapters/lanetest",
	"github.com/lanemq/lanemq/adapters/mqtt",
	"github.com/lanemq/lanemq/broker",
	"github.com/lanemq/lanemq/dedup",
	"github.com/lanemq/lanemq/internal/testenv",
	"github.com/lanemq/lanemq/outbox",
	"github.com/lanemq/lanemq/outbox/outboxmetrics",
	"github.com/lanemq/lanemq/txn",
}

// givens is what any snippet may take for granted.
const givens = `
var (
	ctx                  context.Context
	err                  error
	addrs                []string
	id, seller, order    string
	body, event, payload []byte

	client   *lanemq.Client
	admin    *lanemq.Admin
	producer *lanemq.Producer
	handle   lanemq.Handler
	pool     *pgxpool.Pool
	tx       pgx.Tx
	inbox    *dedup.Inbox[pgx.Tx]
	box      *outbox.Outbox[pgx.Tx]

	logger        watermill.LoggerAdapter
	msg           *message.Message
	router        *message.Router
	poisonQueue   message.HandlerMiddleware
	retry         middleware.Retry
	bus, eventBus *cqrs.EventBus
)

type (
	OrderPlaced struct{ ID string }
	PaymentDue  struct{ Order string }
)

func must[T any](value T, err error) T { return value }
func check(error)                      {}
`

// pageGivens adds to those, or hides them, as a list of parameters.
var pageGivens = map[string]string{
	"docs/access.md": "root string",
	"docs/client.md": `cfg lanemq.ConsumerConfig, bill func(context.Context, []byte) error,
		billAll func(context.Context, []*lanemq.Delivery) error`,
	"docs/guard.md": `guard *dedup.Guard, charge lanemq.Handler, provider interface {
		Charge(context.Context, string, []byte) error
		ChargeForReceipt(context.Context, string, string) ([]byte, error)
	}`,
	"docs/inbox.md":        "producer *txn.Producer[pgx.Tx], subscriber message.Subscriber",
	"docs/metrics.md":      "registry *prometheus.Registry",
	"docs/mqtt.md":         "config []byte",
	"docs/outbox.md":       "db *gorm.DB, sqlBox *outbox.Outbox[*sql.Tx], order struct{ ID, Seller string }, keyOf lanemill.KeyFunc, kafkaPublisher message.Publisher",
	"docs/routing.md":      "cache interface{ Set(string, []byte) }",
	"docs/transactions.md": "producer *txn.Producer[pgx.Tx], key lanemill.KeyFunc, config cqrs.EventBusConfig",
	"docs/watermill.md": `pub *lanemill.Publisher, sub *lanemill.Subscriber, handle message.NoPublishHandlerFunc,
		audit func(string, []byte) error, book func(context.Context, *message.Message) error`,
}
