package txn_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/txn"
)

func TestCheckBackWaitsForAnOpenTransaction(t *testing.T) {
	for _, commits := range []bool{true, false} {
		t.Run(fmt.Sprint("commits=", commits), func(t *testing.T) {
			t.Parallel() // Each sits out a check's whole wait.
			sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
				b, answers := brokertest.Start(t, asksAtOnce), watchVerdicts()
				got := receive(t, b, topic)
				var open sqltest.Tx
				s := start(t, b.Client(), d, txn.Config{
					OnCheckBack: answers.hook,
					AfterPrepare: func(ctx context.Context, _ uuid.UUID) error {
						awaitBlockedCheck(t, d, got, answers)
						assert.Empty(t, got.payloads)
						if commits {
							return nil
						}
						// Behind Run's back, so that only the check-back can decide.
						return open.Rollback(ctx)
					},
					AfterCommit: loseCommit,
				})
				err := s.run(t.Context(), place("1").then(func(_ context.Context, tx sqltest.Tx, _ *txn.Messages) error {
					open = tx
					return nil
				}))

				if commits {
					require.NoError(t, err)
					assert.Equal(t, lanemq.VerdictCommit, answers.decided(t))
					got.exactly("1")
					assert.Equal(t, 1, d.Int(countOrders))
				} else {
					require.Error(t, err)
					assert.Equal(t, lanemq.VerdictRollback, answers.decided(t))
					got.exactly()
					assert.Zero(t, d.Int(countOrders))
				}
			})
		})
	}
}

// awaitBlockedCheck returns once a check-back has met the open transaction.
func awaitBlockedCheck(t *testing.T, d *sqltest.Database, got received, answers verdicts) {
	t.Helper()
	// The first check runs out of time, which shows that its wait is bounded.
	assert.Equal(t, lanemq.VerdictUnknown, sqltest.Next(t, answers))
	assert.EqualValues(t, 1, got.status().InDoubt)
	if d.Driver != sqltest.SQLite {
		d.Await(1, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")
	}
}

func TestLostCommitKeepsDatabaseOrderWhileOtherKeysFlow(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, asksAtOnce)
		got := receive(t, b, topic)
		first := startUnhelpful(t, b, d)
		d.Exec("INSERT INTO orders (id, version) VALUES ('k', 0), ('other', 100)")
		require.NoError(t, first.run(t.Context(), advance("k")))
		require.NoError(t, first.close())

		second := start(t, b.Client(), d, txn.Config{Group: "cannot-answer-for-the-first"})
		require.NoError(t, second.run(t.Context(), advance("k")))
		require.NoError(t, second.run(t.Context(), advance("other")))
		require.NoError(t, second.close())
		assert.Equal(t, "101", got.next())
		assert.EqualValues(t, 1, got.status().Undecided)

		start(t, b.Client(), d, txn.Config{})
		got.exactly("1", "2")
	})
}

// startUnhelpful returns a service that loses its commits, and answers every
// check-back with "unknown".
func startUnhelpful(t *testing.T, b *brokertest.Broker, d *sqltest.Database) service {
	t.Helper()
	return start(t, b.Client(), d, txn.Config{
		AfterCommit: loseCommit,
		OnCheckBack: func(lanemq.Check, lanemq.Verdict) { panic("which counts as unknown") },
	})
}

const doomedFlag = "-doomed-producer"

func doomedArgs() []string {
	if len(os.Args) > 1 && os.Args[1] == doomedFlag {
		return os.Args[2:]
	}
	return nil
}

// runDoomedProducer is a process that kills itself in the middle of Run.
func runDoomedProducer() {
	args := doomedArgs()
	addr, driver, url, when := args[0], args[1], args[2], args[3]
	ctx, cancel := context.WithTimeout(context.Background(), sqltest.Patience)
	die := func(context.Context, uuid.UUID) error {
		self, _ := os.FindProcess(os.Getpid())
		_ = self.Kill()
		<-ctx.Done()
		return ctx.Err()
	}
	cfg := txn.Config{AfterCommit: die, OnCheckBack: func(lanemq.Check, lanemq.Verdict) { <-ctx.Done() }}
	if when == "before" {
		cfg.AfterPrepare = die
	}
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{addr}})
	if err != nil {
		log.Fatal(err)
	}
	d, err := sqltest.Connect(ctx, driver, url, 2)
	if err != nil {
		log.Fatal(err)
	}
	s, err := newService(ctx, client, d, cfg)
	if err == nil {
		err = s.run(ctx, place(when))
	}
	cancel()
	log.Fatal("still alive: ", err)
}

func TestKilledProducerLeavesHalvesInDoubtUntilOneReturns(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, asksAtOnce)
		got := receive(t, b, topic)
		d.Exec(createOrders)
		for _, when := range []string{"after", "before"} {
			output, err := exec.CommandContext(t.Context(), os.Args[0], doomedFlag, b.Addr(), d.Driver, d.URL, when).CombinedOutput()
			require.ErrorContains(t, err, "killed", "%s", output)
		}
		sqltest.Until(t, "two halves in doubt", func() bool { return got.status().InDoubt == 2 })
		assert.Never(t, func() bool { return len(got.payloads) > 0 }, 10*asksAtOnce.MaxCheckInterval, asksAtOnce.CheckAfter)
		b.Restart()
		assert.EqualValues(t, 2, got.status().Undecided)

		start(t, b.Client(), d, txn.Config{}) // idle
		got.exactly("after")
		assert.Equal(t, 1, d.Int(countOrders))
	})
}

func TestCheckerOnAnotherDatabaseAnswersUnknown(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, answers := brokertest.Start(t, asksAtOnce), watchVerdicts()
		got := receive(t, b, topic)
		first := startUnhelpful(t, b, d)
		require.NoError(t, first.run(t.Context(), place("1")))
		require.NoError(t, first.close())

		other := sqltest.New(t, d.Driver)
		stranger := start(t, b.Client(), other, txn.Config{OnCheckBack: answers.hook})
		for range 5 {
			require.Equal(t, lanemq.VerdictUnknown, sqltest.Next(t, answers))
		}
		assert.Zero(t, other.Int(countMarks))
		assert.EqualValues(t, 1, got.status().InDoubt)
		require.NoError(t, stranger.close())

		start(t, b.Client(), d, txn.Config{})
		got.exactly("1")
	})
}

func TestCloneWithANewIDAnswersForNoOldHalf(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, answers := brokertest.Start(t, asksAtOnce), watchVerdicts()
		first := startUnhelpful(t, b, d)
		require.NoError(t, first.run(t.Context(), place("1")))

		// The statements of the manual.
		if d.Driver == sqltest.SQLite {
			d.Exec("UPDATE lanemq_database_id SET id = lower(hex(randomblob(16))); DELETE FROM lanemq_txn_markers;")
		} else {
			d.Exec("UPDATE lanemq.database_id SET id = gen_random_uuid(); DELETE FROM lanemq.txn_markers;")
		}
		assert.ErrorContains(t, first.run(t.Context(), place("2")), "not in the producer's database")
		require.NoError(t, first.close())

		clone := start(t, b.Client(), d, txn.Config{OnCheckBack: answers.hook})
		assert.Equal(t, lanemq.VerdictUnknown, sqltest.Next(t, answers))
		assert.NoError(t, clone.run(t.Context(), place("2")))
	})
}

func TestCheckerIgnoresAStricterDefaultIsolation(t *testing.T) {
	sqltest.EachPostgres(t, func(t *testing.T, d *sqltest.Database) {
		b, answers := brokertest.Start(t, asksAtOnce), watchVerdicts()
		s := start(t, b.Client(), d.With("default_transaction_isolation", "serializable"), txn.Config{
			AfterCommit: loseCommit, OnCheckBack: answers.hook,
		})
		d.Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''wrong level''; END';
			CREATE TRIGGER level BEFORE UPDATE ON {txn_markers} FOR EACH ROW
			WHEN (current_setting('transaction_isolation') <> 'read committed') EXECUTE FUNCTION refuse()`)
		require.NoError(t, s.run(t.Context(), place("1")))
		assert.Equal(t, lanemq.VerdictCommit, answers.decided(t))
	})
}

func TestUnknownCommitIsLeftToTheCheckBack(t *testing.T) {
	for _, arrives := range []bool{true, false} {
		t.Run(fmt.Sprint("arrives=", arrives), func(t *testing.T) {
			sqltest.EachPostgres(t, func(t *testing.T, d *sqltest.Database) {
				b := brokertest.Start(t, asksAtOnce)
				got := receive(t, b, topic)
				proxied, link := d.Proxied()
				s := start(t, b.Client(), proxied, txn.Config{AfterPrepare: func(context.Context, uuid.UUID) error {
					if arrives {
						link.DropReplies()
					} else {
						link.Refuse()
					}
					return nil
				}})
				result := inBackground(t, func() error { return s.run(t.Context(), place("1")) })
				if arrives {
					d.Await(1, countOrders)
					link.Refuse()
				}
				err := sqltest.Next(t, result)
				require.ErrorIs(t, err, txn.ErrCommitUnknown)
				require.NotErrorIs(t, err, txn.ErrRolledBack)
				require.NoError(t, s.close())
				require.EqualValues(t, 1, got.status().Undecided)

				start(t, b.Client(), d, txn.Config{})
				if arrives {
					got.exactly("1")
				} else {
					got.exactly()
				}
			})
		})
	}
}
