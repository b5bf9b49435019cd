package broker

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker/internal/cluster"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/pebbledb/crashtest"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
	"github.com/lanemq/lanemq/broker/internal/window"
	pebblewindow "github.com/lanemq/lanemq/broker/internal/window/pebble"
	"github.com/lanemq/lanemq/internal/testenv"
)

const patience = 60 * time.Second

func TestMain(m *testing.M) { testenv.Main(m) }

func openStore(t *testing.T, files vfs.FS, dir string) store.Store {
	s, err := pebble.Open(files, dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return s
}

// fixture is a node on a store of the test's choosing, and a client of it.
type fixture struct {
	t        *testing.T
	node     *Node
	client   *lanemq.Client
	producer *lanemq.Producer
}

func startOn(t *testing.T, s store.Store) *fixture { return startWith(t, s, Config{}) }

func startWith(t *testing.T, s store.Store, cfg Config) *fixture {
	cfg.Dir, cfg.Listen = "unused", "127.0.0.1:0"
	cfg, err := cfg.checked()
	require.NoError(t, err)
	f := &fixture{t: t}
	ids, err := pebblewindow.Open(vfs.NewMem(), windowDir, cfg.Logger)
	require.NoError(t, err)
	f.node, err = start(t.Context(), cfg, &sources{windows: []window.Store{ids}, list: []cluster.Source{{
		Open: func(context.Context) (store.Store, error) { return s, nil }, Window: func() window.Store { return ids },
	}}})
	require.NoError(t, err)
	f.client, err = lanemq.NewClient(lanemq.Config{Addrs: []string{f.node.Addr()}, Timeout: patience})
	require.NoError(t, err)
	f.producer, err = f.client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	t.Cleanup(f.close)
	return f
}

func (f *fixture) close() {
	_ = f.client.Close() // a test that cares has closed its consumers
	assert.NoError(f.t, f.node.Close())
}

func numbered(topic string, from, to int) (messages []lanemq.Message, ids []string) {
	for i := from; i < to; i++ {
		ids = append(ids, fmt.Sprint(i))
		messages = append(messages, lanemq.Message{Topic: topic, Key: "A", ID: fmt.Sprint(i), Payload: []byte(rand.Text())})
	}
	return messages, ids
}

func (f *fixture) publish(topic string, from, to int) []string {
	messages, ids := numbered(topic, from, to)
	for part := range slices.Chunk(messages, 1000) {
		_, err := f.producer.Publish(f.t.Context(), part...)
		require.NoError(f.t, err)
	}
	return ids
}

// drain returns the IDs that a group gets until it owes nothing or is refused.
func (f *fixture) drain(topic, group string) (ids []string, err error) {
	cfg := lanemq.ConsumerConfig{Topic: topic, Group: group, Concurrency: 1, Lease: time.Minute}
	consumer, err := f.client.Consume(f.t.Context(), cfg, func(_ context.Context, d *lanemq.Delivery) error {
		ids = append(ids, d.ID)
		return nil
	})
	if err != nil {
		return nil, err
	}
	require.Eventually(f.t, func() bool {
		var status lanemq.TopicStatus
		status, err = f.client.Admin().Topic(f.t.Context(), topic)
		return err != nil || status.Groups[group].Backlog == 0
	}, patience, 2*time.Millisecond)
	err = errors.Join(err, consumer.Close())
	return ids, err
}

func (f *fixture) mustDrain(topic, group string) []string {
	ids, err := f.drain(topic, group)
	require.NoError(f.t, err)
	return ids
}

func TestEveryAckedMessageSurvivesLosingAllUnsyncedBytes(t *testing.T) {
	files := crashtest.NewDisk()
	f := startOn(t, openStore(t, files, "data/node"))
	const rounds, each = 8, 2500
	var acked atomic.Int64
	var load sync.WaitGroup
	defer load.Wait()
	reached := make(chan struct{}, rounds)
	load.Go(func() {
		defer close(reached)
		messages, _ := numbered("orders", 0, rounds*each)
		for part := range slices.Chunk(messages, 50) {
			if _, err := f.producer.Publish(t.Context(), part...); !assert.NoError(t, err) {
				return
			}
			if acked.Add(50)%each == 0 {
				reached <- struct{}{}
			}
		}
	})

	// Each copy is taken while the load goes on.
	crashes := map[*vfs.MemFS]int{}
	for range reached {
		before := int(acked.Load())
		crashes[files.CrashClone(vfs.CrashCloneCfg{})] = before
	}
	require.Len(t, crashes, rounds)
	for crashed, before := range crashes {
		survivor := startOn(t, openStore(t, crashed, "data/node"))
		got := survivor.mustDrain("orders", "g")
		require.GreaterOrEqual(t, len(got), before)
		_, want := numbered("orders", 0, len(got))
		require.Equal(t, want, got)
		survivor.close()
	}
}

// faulty passes calls to a real store, counts what is read, and lets a test
// stand between the node and a write.
type faulty struct {
	store.Store
	read       atomic.Int64
	indexBytes atomic.Int64 // a part of read
	indexes    atomic.Int64
	nextWrite  atomic.Pointer[func(write func() ([]bool, error)) ([]bool, error)]
}

func (s *faulty) Write(ctx context.Context, writes []store.Write) ([]bool, error) {
	write := func() ([]bool, error) { return s.Store.Write(context.WithoutCancel(ctx), writes) }
	if fault := s.nextWrite.Swap(nil); fault != nil {
		return (*fault)(write)
	}
	return write()
}

func (s *faulty) ReadBatches(ctx context.Context, partition uint64, from store.Position, maxBytes int) ([][]byte, error) {
	batches, err := s.Store.ReadBatches(ctx, partition, from, maxBytes)
	s.read.Add(int64(len(bytes.Join(batches, nil))))
	return batches, err
}

func (s *faulty) ReadChunks(ctx context.Context, id uint64, prefix string) ([]store.Chunk, error) {
	chunks, err := s.Store.ReadChunks(ctx, id, prefix)
	size := int64((&store.Write{Chunks: chunks}).Bytes())
	s.read.Add(size)
	if prefix != partition.StatePrefix {
		s.indexBytes.Add(size)
		s.indexes.Add(int64(len(chunks)))
	}
	return chunks, err
}

func TestAWriteWithAnUnknownOutcomeIsStoredOnce(t *testing.T) {
	s := &faulty{Store: openStore(t, vfs.NewMem(), "data")}
	f := startOn(t, s)
	lost := errors.New("the connection was lost")
	var late func() ([]bool, error)
	want := f.publish("orders", 0, 1)
	for _, fault := range []func(func() ([]bool, error)) ([]bool, error){
		func(func() ([]bool, error)) ([]bool, error) { return nil, lost },
		func(write func() ([]bool, error)) ([]bool, error) {
			_, err := write()
			return nil, errors.Join(err, lost)
		},
		func(write func() ([]bool, error)) ([]bool, error) {
			late = write
			return nil, lost
		},
	} {
		s.nextWrite.Store(&fault)
		want = append(want, f.publish("orders", len(want), len(want)+3)...)
		require.Nil(t, s.nextWrite.Load(), "the fault struck")
	}
	fenced, err := late()
	require.NoError(t, err)
	assert.Equal(t, []bool{true}, fenced, "a write that arrives after the reload")
	assert.Equal(t, want, f.mustDrain("orders", "g"))
}

func TestARestartReadsTheCheckpointAndNotTheJournal(t *testing.T) {
	files := crashtest.NewDisk()
	f := startOn(t, openStore(t, files, "data"))
	const segments = 8
	f.publish("orders", 0, segments*segmentMessages)
	f.mustDrain("orders", "g")
	// Enough for a checkpoint that has the confirms, and a tail to replay.
	backlog := f.publish("orders", 0, segmentMessages+2000)
	status, err := f.client.Admin().Topic(t.Context(), "orders")
	require.NoError(t, err)

	s := &faulty{Store: openStore(t, files.CrashClone(vfs.CrashCloneCfg{}), "data")}
	survivor := startOn(t, s)
	assert.Less(t, s.read.Load()-s.indexBytes.Load(), int64(status.JournalBytes/segments), "the state and the tail")
	assert.EqualValues(t, 1, s.indexes.Load(), "one closed segment has a backlog")
	assert.Equal(t, backlog, survivor.mustDrain("orders", "g"))
}
