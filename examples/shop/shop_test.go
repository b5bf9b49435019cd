package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// testPatience is for a loaded machine.
const testPatience = 2 * time.Minute

func TestMain(m *testing.M) { testenv.Main(m) }

func onBothDatabases(t *testing.T, test func(*testing.T, config)) {
	t.Run("SQLite", func(t *testing.T) { test(t, config{patience: testPatience}) })
	t.Run("PostgreSQL", func(t *testing.T) { test(t, config{patience: testPatience, postgresURL: testenv.Postgres(t)}) })
}

// bothWays runs test on both databases, by half messages and by the outbox.
func bothWays(t *testing.T, test func(*testing.T, config)) {
	for _, way := range []string{"txn", "outbox"} {
		t.Run(way, func(t *testing.T) {
			onBothDatabases(t, func(t *testing.T, cfg config) {
				require.NoError(t, cfg.setVia(way))
				test(t, cfg)
			})
		})
	}
}

// requireReport runs the shop, and checks what it prints and that it leaves no file.
func requireReport(t *testing.T, cfg config, want totals) {
	t.Helper()
	// A name that needs escaping in SQLite's URL.
	temp := filepath.Join(t.TempDir(), "a b?#%")
	require.NoError(t, os.Mkdir(temp, 0o700))
	t.Setenv("TMPDIR", temp)

	var out strings.Builder
	require.NoError(t, run(t.Context(), cfg, &out), out.String())
	t.Log(out.String())
	for row, n := range map[string]int64{
		"orders": want.orders, "markets": want.markets, "lines": want.lines, "units": want.units, "value in pence": want.pence,
	} {
		require.Regexp(t, fmt.Sprintf(`(?m)^%s( +%d){3}$`, row, n), out.String())
	}
	require.Regexp(t, `(?m)^order violations +0 +0$`, out.String())
	var paid, cancelled int64
	_, payments, _ := strings.Cut(out.String(), "Orders paid: ")
	_, err := fmt.Sscanf(payments, "%d. Cancelled as unpaid after 1s: %d.", &paid, &cancelled)
	require.NoError(t, err)
	require.Equal(t, want.orders, paid+cancelled)
	// More, if a loaded machine makes a payment late.
	require.GreaterOrEqual(t, cancelled, (want.orders+unpaidEvery-1)/unpaidEvery)
	require.Regexp(t, `Faults survived:\n( +[1-9]\d* .*\n){4}`, out.String())
	if cfg.outbox {
		require.Regexp(t, `broker outages, with up to [1-9]\d* events waiting`, out.String())
	}
	require.Contains(t, out.String(), "\nOK")

	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestGeneratedOrders(t *testing.T) {
	var want totals
	markets := map[string]int64{}
	for _, order := range generateOrders(generatedOrders) {
		want.orders++
		markets[order.Market]++
		for _, line := range order.Lines {
			want.lines++
			want.units += line.Quantity
			want.pence += line.Quantity * line.Pence
		}
	}
	want.markets = int64(len(markets))
	require.Greater(t, markets["United Kingdom"], want.orders/2, "one market is hot")
	bothWays(t, func(t *testing.T, cfg config) { requireReport(t, cfg, want) })
}

func TestRunsShareADatabaseAndABrokerAndTouchNothingElse(t *testing.T) {
	cfg := config{
		patience:    testPatience,
		postgresURL: testenv.Postgres(t),
		brokerAddr:  brokertest.Start(t, broker.Config{CheckAfter: 200 * time.Millisecond}).Addr(),
		ordersFile: writeFile(t, `{"order":"1","line":1,"market":"Éire","sku":"a","quantity":3000000,"pence":2500}
			{"order":"1","line":2,"market":"Éire","sku":"b","quantity":-1,"pence":7}`),
	}
	db, err := sql.Open("pgx", cfg.postgresURL)
	require.NoError(t, err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), `CREATE TABLE orders AS SELECT 'mine' AS id`)
	require.NoError(t, err)

	for _, cfg.outbox = range []bool{false, false, true, true} {
		requireReport(t, cfg, totals{orders: 1, markets: 1, lines: 2, units: 2_999_999, pence: 7_499_999_993})
	}

	var tables, rows string
	require.NoError(t, db.QueryRowContext(t.Context(), `SELECT
		(SELECT string_agg(tablename, ',') FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')),
		(SELECT string_agg(id, ',') FROM orders)`).Scan(&tables, &rows))
	require.Equal(t, "orders", tables)
	require.Equal(t, "mine", rows)
}

func TestAnOutageCutsTheRelayOffFromACluster(t *testing.T) {
	cluster := brokertest.Start(t, broker.Config{Stores: []string{testenv.Postgres(t)}})
	s := open(t, config{patience: testPatience, brokerAddr: cluster.Addr(), outbox: true})
	orders := generateOrders(2)
	require.NoError(t, s.trade(t.Context(), orders[:1]))

	// By now the relay has a stream, and knows all that it can learn.
	s.faults.outage.chances.Store(0)
	s.faults.mostWaiting.Store(0)
	require.NoError(t, s.trade(t.Context(), orders[1:]))
	require.EqualValues(t, len(orders[1].Lines)+3, s.faults.mostWaiting.Load())
}

func open(t *testing.T, cfg config) *shop {
	t.Helper()
	s, err := openShop(context.WithoutCancel(t.Context()), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.close()) })
	return s
}

// deliver calls a handler as the broker never should.
func deliver[Event any](t *testing.T, db *sql.DB, handle func(context.Context, *sql.Tx, *Event) error, event Event) {
	t.Helper()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer tx.Rollback()
	require.NoError(t, handle(t.Context(), tx, &event))
	require.NoError(t, tx.Commit())
}

func TestHandlersSeeEventsOutOfOrder(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, cfg config) {
		s := open(t, cfg)
		read := func() *report {
			r, err := readReport(t.Context(), s, time.Second)
			require.NoError(t, err)
			require.ErrorContains(t, r.conclude(io.Discard), "out of order")
			return r
		}
		deliver(t, s.dbs.billing, sendInvoice, OrderClosed{})
		deliver(t, s.dbs.billing, openInvoice, OrderPlaced{})
		require.EqualValues(t, 1, read().billing.violations)

		const closed = 0
		for i, positions := range [][]int{{2, 1, 3, closed}, {1, 3, 2, closed}, {1, 2, closed, 3}, {closed, 1, 2, 3}} {
			lane := Lane{Market: "m", Order: fmt.Sprint(positions)}
			for _, position := range positions {
				if position == closed {
					deliver(t, s.dbs.stock, shipOrder, OrderClosed{Lane: lane, Lines: 3})
				} else {
					deliver(t, s.dbs.stock, pickLine, LineOrdered{Lane: lane, Position: position})
				}
			}
			require.EqualValues(t, i+1, read().stock.violations, positions)
		}
	})
}

func TestTheVerdictFailsWhenTheTablesDisagree(t *testing.T) {
	s := open(t, config{patience: testPatience})
	orders := generateOrders(3)
	require.NoError(t, s.trade(t.Context(), orders))
	read := func() *report {
		r, err := readReport(t.Context(), s, time.Second)
		require.NoError(t, err)
		return r
	}
	require.NoError(t, read().conclude(io.Discard))

	unsettled := read()
	unsettled.faults.settledByCheckBack--
	require.ErrorContains(t, unsettled.conclude(io.Discard), "check-back")

	// The first order is never paid for. Each change adds a fault that is checked sooner.
	for _, fault := range [][2]string{
		{"status = 'unpaid'", "was not cancelled"}, {"status = 'paid'", "disagree with the payments"}, {"cancelled_at = pay_by - 1", "before its payment was due"},
	} {
		_, err := s.dbs.orders.ExecContext(t.Context(), "UPDATE orders SET "+fault[0]+" WHERE id = $1", orders[0].ID)
		require.NoError(t, err)
		require.ErrorContains(t, read().conclude(io.Discard), fault[1])
	}

	deliver(t, s.dbs.billing, openInvoice, newOrderPlaced(orders[0]))
	require.ErrorContains(t, read().conclude(io.Discard), "billing disagrees")

	deliver(t, s.dbs.stock, pickLine, LineOrdered{Lane: Lane{Order: orders[0].ID}, Position: 1})
	require.ErrorContains(t, read().conclude(io.Discard), "stock disagrees")
}

func TestAPaymentCountsOnlyBeforeTheCancellation(t *testing.T) {
	s := open(t, config{patience: testPatience})
	_, err := s.dbs.orders.ExecContext(t.Context(), `INSERT INTO orders (id, market, lines, units, pence, details, pay_by)
		VALUES ('prompt', '', 0, 0, 0, '', 0), ('late', '', 0, 0, 0, '', 0)`)
	require.NoError(t, err)
	pay := func(order string) bool {
		inTime, err := s.orders.pay(t.Context(), order)
		require.NoError(t, err)
		return inTime
	}
	require.True(t, pay("prompt"))
	for _, order := range []string{"prompt", "late", "late"} {
		require.NoError(t, cancelIfUnpaid(s.dbs.orders).Handle(t.Context(), &PaymentDue{Lane{Order: order}}))
	}
	require.False(t, pay("late"))
	r, err := readReport(t.Context(), s, time.Second)
	require.NoError(t, err)
	require.Equal(t, payments{paid: 1, cancelled: 1}, r.payments)
}

func TestAStuckRunSaysWhy(t *testing.T) {
	s := open(t, config{patience: testPatience})
	_, err := s.dbs.billing.ExecContext(t.Context(), `DROP TABLE invoices`)
	require.NoError(t, err)
	for _, order := range generateOrders(2) {
		require.NoError(t, s.placeWithRetries(t.Context(), order))
	}
	require.Eventually(t, func() bool { return s.handlers.lastFailure.Load() != nil }, testPatience, 5*time.Millisecond)

	s.patience = 300 * time.Millisecond
	err = s.trade(t.Context(), nil)
	require.ErrorContains(t, err, "no progress for 300ms")
	require.ErrorContains(t, err, "no such table: invoices")
}

func TestWrongAddressesAreNamed(t *testing.T) {
	gone := proxy.Start(t, brokertest.Start(t, broker.Config{}).Addr())
	gone.Refuse()
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)

	require.ErrorContains(t, new(config).setVia("inbox"), "txn or outbox")
	err := run(t.Context(), config{patience: 200 * time.Millisecond, brokerAddr: gone.Addr()}, io.Discard)
	require.ErrorContains(t, err, "no broker answers at "+gone.Addr())
	err = run(t.Context(), config{patience: testPatience, postgresURL: "postgres://" + gone.Addr() + "/shop"}, io.Discard)
	require.ErrorContains(t, err, "--db")

	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	require.Empty(t, left)
}
