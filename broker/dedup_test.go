package broker_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/output"
)

func TestAnIDThatMetAFullQuotaIsStoredOnceWhenRetried(t *testing.T) {
	eachIndex(t, everyIndex, func(t *testing.T, cfg broker.Config) {
		cfg.MaxBacklog = someIDs
		u := connect(t, brokertest.Start(t, cfg).Addr())
		u.requireNew(withIDs("a", someIDs))
		_, err := u.Publish(t.Context(), withIDs("b", someIDs)...)
		require.ErrorIs(t, err, lanemq.ErrFull)
		u.requireHolds(withIDs("a", someIDs))

		u.requireNew(withIDs("b", someIDs))
		u.requireDuplicates(withIDs("b", someIDs), someIDs)
		u.requireHolds(withIDs("b", someIDs))
	})
}

func TestAnIDThatMetAFullDiskIsStoredOnceWhenRetried(t *testing.T) {
	eachIndex(t, clusterIndexes, func(t *testing.T, cfg broker.Config) {
		u := connect(t, brokertest.Start(t, cfg).Addr())
		u.requireNew(withIDs("a", someIDs))
		// A sequence is not rolled back with the write.
		runSQL(t, cfg.Stores[0], `
			CREATE SEQUENCE public.writes;
			CREATE FUNCTION public.no_space() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
				IF nextval('public.writes') <= 2 THEN RAISE disk_full; END IF;
				RETURN NEW;
			END $$;
			CREATE TRIGGER no_space BEFORE INSERT ON lanemq_broker.batches FOR EACH ROW EXECUTE FUNCTION public.no_space()`)
		u.requireNew(withIDs("b", someIDs))
		require.Greater(t, countSQL(t, cfg.Stores[0], "SELECT last_value FROM public.writes"), 2, "the fault struck")
		u.requireDuplicates(withIDs("b", someIDs), someIDs)
		u.requireHolds(withIDs("a", someIDs), withIDs("b", someIDs))
	})
}

func TestAnIDThatMetADeposedPrimaryIsStoredOnceWhenRetried(t *testing.T) {
	eachIndex(t, clusterIndexes, func(t *testing.T, cfg broker.Config) {
		old := cfg
		store, link := behindProxy(t, cfg.Stores[0])
		old.Stores, old.NodeLease = []string{store}, 2*time.Second
		first := connect(t, startNode(t, old).Addr())
		first.requireNew(withIDs("a", someIDs))
		second := connect(t, startNode(t, cfg).Addr())
		second.awaitShares(1, 0)

		link.Freeze()
		defer link.Restore()
		hasty, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		_, err := first.Publish(hasty, withIDs("b", someIDs)...)
		require.Error(t, err)
		second.awaitShares(1)
		link.Restore()

		// Its client may still resend the call that it gave up on.
		second.publishAll(withIDs("b", someIDs))
		first.requireDuplicates(withIDs("a", someIDs), 0)
		first.requireDuplicates(withIDs("b", someIDs), someIDs)
		second.requireHolds(withIDs("a", someIDs), withIDs("b", someIDs))
	})
}

func TestChangingTheDedupStoreAtARestartLosesNoID(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]broker.Config{"folder": {Dir: t.TempDir()}, "cluster": on(testenv.Postgres(t))} {
		redis, postgres := testenv.Redis(t), testenv.Postgres(t)
		// Each is met empty, and then again when it is behind.
		for turn, dedup := range []string{"", redis, postgres, "", redis, postgres} {
			t.Run(fmt.Sprint(name, turn), func(t *testing.T) {
				cfg.Dedup = dedup
				u := connect(t, brokertest.Start(t, cfg).Addr())
				for earlier := range turn {
					u.requireDuplicates(withIDs(fmt.Sprint(earlier), someIDs), earlier*someIDs)
				}
				u.requireNew(withIDs(fmt.Sprint(turn), someIDs))
			})
		}
	}
}

func TestIDsOutliveTheRetentionOfTheirPayloads(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Stores: []string{testenv.Postgres(t)}, Dedup: testenv.Redis(t), Retention: 100 * time.Millisecond}
	b := brokertest.Start(t, cfg)
	u := connect(t, b.Addr())
	u.requireNew(withIDs("a", someIDs))
	u.requireHolds(withIDs("a", someIDs))
	await(t, "every batch is deleted", func() bool {
		return countSQL(t, cfg.Stores[0], "SELECT count(*) FROM lanemq_broker.batches") == 0
	})
	b.Stop()
	testenv.RedisDo(t, cfg.Dedup, "FLUSHALL")
	b.Restart()
	u.requireDuplicates(withIDs("a", someIDs), 0)
}

func TestADedupStoreFromAnotherHistoryIsRebuilt(t *testing.T) {
	eachIndex(t, folderIndexes, func(t *testing.T, cfg broker.Config) {
		cfg.Dir, cfg.Stores = t.TempDir(), nil
		session := func(cfg broker.Config, use func(user)) {
			b := brokertest.Start(t, cfg)
			defer b.Stop()
			use(connect(t, b.Addr()))
		}
		backup := t.TempDir()
		session(cfg, func(u user) { u.requireNew(withIDs("kept", someIDs)) })
		copyJournals(t, backup, cfg.Dir)
		session(cfg, func(u user) { u.requireNew(withIDs("lost", someIDs)) })

		// The dedup store is now ahead of the journal.
		copyJournals(t, cfg.Dir, backup)
		session(cfg, func(u user) {
			u.requireNew(withIDs("lost", someIDs))
			u.requireDuplicates(withIDs("kept", someIDs), 0)
		})

		// And now it has as many IDs as the journal, but other ones.
		copyJournals(t, cfg.Dir, backup)
		session(broker.Config{Dir: cfg.Dir, Dedup: testenv.Postgres(t)}, func(u user) { u.requireNew(withIDs("other", someIDs)) })
		session(cfg, func(u user) {
			u.requireDuplicates(withIDs("other", someIDs), someIDs)
			u.requireNew(withIDs("lost", someIDs))
			u.requireHolds(withIDs("kept", someIDs), withIDs("other", someIDs), withIDs("lost", someIDs))
		})
	})
}

// copyJournals replaces a node's files, and leaves its dedup folder as it is.
func copyJournals(t *testing.T, to, from string) {
	journals := func(dir string) (entries []fs.DirEntry) {
		for _, entry := range must(os.ReadDir(dir)) {
			if entry.Name() != "dedup" {
				entries = append(entries, entry)
			}
		}
		return entries
	}
	for _, entry := range journals(to) {
		require.NoError(t, os.Remove(filepath.Join(to, entry.Name())))
	}
	for _, entry := range journals(from) {
		require.NoError(t, os.WriteFile(filepath.Join(to, entry.Name()), must(os.ReadFile(filepath.Join(from, entry.Name()))), 0o600))
	}
}

func TestExpiredIDsFreeTheirSpaceAndAreAcceptedAgain(t *testing.T) {
	eachIndex(t, everyIndex, func(t *testing.T, cfg broker.Config) {
		b := brokertest.Start(t, cfg)
		u := connect(t, b.Addr())
		u.requireNew(withIDs("a", someIDs))
		awaitIndexed(t, b, cfg, someIDs)
		u.setWindow(time.Second)
		b.Restart() // or the next upkeep would be a minute away
		awaitIndexed(t, b, cfg, 0)

		u.setWindow(time.Hour)
		u.requireNew(withIDs("a", someIDs))
		u.requireDuplicates(withIDs("a", someIDs), someIDs)
	})
}

func TestABusyPartitionFreesItsExpiredIDs(t *testing.T) {
	eachIndex(t, clusterIndexes, func(t *testing.T, cfg broker.Config) {
		b := brokertest.Start(t, cfg)
		u := connect(t, b.Addr())
		u.requireNew(withIDs("old", 5000))
		awaitIndexed(t, b, cfg, 5000)
		u.setWindow(2 * time.Second)
		b.Restart() // or the next upkeep would be a minute away
		round := 0
		await(t, "the old IDs have gone", func() bool {
			round++
			u.requireNew(withIDs(fmt.Sprint(round), 1))
			return indexed(t, b, cfg) <= round
		})
	})
}

func TestDeletingATopicFreesItsIDs(t *testing.T) {
	eachIndex(t, everyIndex, func(t *testing.T, cfg broker.Config) {
		b := brokertest.Start(t, cfg)
		u := connect(t, b.Addr())
		u.requireNew(withIDs("a", someIDs))
		awaitIndexed(t, b, cfg, someIDs)
		require.NoError(t, u.Admin().DeleteTopic(t.Context(), topic))
		awaitIndexed(t, b, cfg, 0)
		connect(t, b.Addr()).requireNew(withIDs("a", someIDs))
	})
}

func TestAnUnusableDedupStoreIsRefusedAtStartWithoutItsPassword(t *testing.T) {
	t.Parallel()
	evicting := testenv.Redis(t)
	testenv.RedisDo(t, evicting, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	host := hostOf(evicting)
	for dedup, reason := range map[string]string{
		evicting:                                     "set its maxmemory-policy to noeviction",
		"redis://:hunter2@" + host:                   "WRONGPASS",
		"redis://:hunter2@" + host + "/first":        "the database must be a number",
		"redis://:hunter2/x@" + host:                 "write @ as %40",
		"memcached://:hunter2@" + host:               "must be a Redis or PostgreSQL URL",
		host:                                         "must be a Redis or PostgreSQL URL",
		"postgres://u:hunter2@" + host + "x/db":      "the PostgreSQL URL is not valid",
		withPassword(testenv.Postgres(t), "hunter2"): "password authentication failed",
		// The form of some Redis clients, which PostgreSQL's parser would take.
		host + ",password=hunter2 host=127.0.0.1 port=" + portOf(evicting): "must be a Redis or PostgreSQL URL",
	} {
		log := new(output.Buffer)
		node, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Dedup: dedup, Logger: log.Logger()})
		if err == nil {
			require.NoError(t, node.Close())
		}
		assert.ErrorContains(t, err, "Config.Dedup: ", dedup)
		assert.ErrorContains(t, err, reason, dedup)
		for _, password := range []string{"hunter2", passwordOf(evicting)} {
			assert.NotContains(t, fmt.Sprint(err, log), password)
		}
	}
}
