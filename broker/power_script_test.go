package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

// diskNode is a single node on a file system of the test's choosing, and a client of it.
type diskNode struct {
	node     *Node
	client   *lanemq.Client
	producer *lanemq.Producer
}

func startOnDisk(ctx context.Context, files vfs.FS) (*diskNode, error) {
	cfg, err := Config{Dir: "srv/data", Listen: "127.0.0.1:0", CheckAfter: time.Hour}.checked()
	if err != nil {
		return nil, err
	}
	n, folder := &diskNode{}, &sources{}
	folder.addFolder(cfg, files, nil)
	if n.node, err = start(ctx, cfg, folder); err != nil {
		return nil, err
	}
	if n.client, err = lanemq.NewClient(lanemq.Config{Addrs: []string{n.node.Addr()}, Timeout: patience}); err != nil {
		return nil, errors.Join(err, n.node.Close())
	}
	if n.producer, err = n.client.NewProducer(lanemq.ProducerConfig{Group: "shop"}); err != nil {
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

func (n *diskNode) close() error { return errors.Join(n.client.Close(), n.node.Close()) }

// consume returns a group's messages up to the first that is last, and confirms them.
func (n *diskNode) consume(ctx context.Context, group string, last func(*lanemq.Delivery) bool) (got []lanemq.Message, _ error) {
	done := make(chan struct{})
	cfg := lanemq.ConsumerConfig{Topic: "orders", Group: group, Concurrency: 1, Lease: time.Minute}
	consumer, err := n.client.Consume(ctx, cfg, func(_ context.Context, d *lanemq.Delivery) error {
		if got = append(got, d.Message); last(d) {
			close(done)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	select {
	case <-done:
	case <-consumer.Done():
	case <-time.After(patience):
		err = errors.New("the last message did not come")
	}
	err = errors.Join(err, consumer.Close())
	return got, err
}

// diskScript is one client's calls, one after another, and what each should leave.
// Its messages share a lane. It names a step by its number, from 1; 0 is none.
type diskScript struct {
	steps    []func(context.Context) error
	messages []*scriptedMessage
	halves   []*scriptedHalf
	// The steps that change the catalog, and the one that makes the group.
	madeOrders, madeGroup, madeScratch, deletedScratch, configured int

	files vfs.FS
	*diskNode
	// The steps up to acked have succeeded, and the one after may be under way.
	acked atomic.Int64
}

type scriptedMessage struct {
	lanemq.Message
	sent, confirmed int
	half            *scriptedHalf
}

type scriptedHalf struct {
	tx                *lanemq.Transaction
	prepared, decided int
	rollback          bool
}

func (s *diskScript) add(step func(context.Context) error) int {
	s.steps = append(s.steps, step)
	return len(s.steps)
}

func (s *diskScript) start() {
	s.add(func(ctx context.Context) (err error) {
		s.diskNode, err = startOnDisk(ctx, s.files)
		return err
	})
}

func (s *diskScript) stop() {
	s.add(func(context.Context) error {
		defer func() { s.diskNode = nil }()
		return s.close()
	})
}

// note makes the messages of the next step.
func (s *diskScript) note(count, size int, dedup bool, half *scriptedHalf) (messages []lanemq.Message) {
	for range count {
		id := fmt.Sprint(len(s.messages))
		m := lanemq.Message{Topic: "orders", Key: "A", ID: id, Payload: []byte(strings.Repeat(id, size/len(id)))}
		if dedup {
			m.DedupID = id
		}
		s.messages, messages = append(s.messages, &scriptedMessage{Message: m, sent: len(s.steps) + 1, half: half}), append(messages, m)
	}
	return messages
}

func (s *diskScript) publish(count, size int, dedup bool) {
	messages := s.note(count, size, dedup, nil)
	s.add(func(ctx context.Context) error {
		acks, err := s.producer.Publish(ctx, messages...)
		if slices.ContainsFunc(acks, func(ack lanemq.Ack) bool { return ack.Duplicate }) {
			return errors.New("a new message was taken for a duplicate")
		}
		return err
	})
}

func (s *diskScript) prepare(dedup bool) *scriptedHalf {
	h := &scriptedHalf{}
	messages := s.note(2, 100, dedup, h)
	s.halves = append(s.halves, h)
	h.prepared = s.add(func(ctx context.Context) (err error) {
		if h.tx, err = s.producer.NewTransaction(ctx, messages...); err != nil {
			return err
		}
		return s.producer.Prepare(ctx, h.tx)
	})
	return h
}

func (h *scriptedHalf) decide(ctx context.Context, producer *lanemq.Producer, rollback bool) error {
	if rollback {
		return producer.Rollback(ctx, h.tx)
	}
	return producer.Commit(ctx, h.tx)
}

func (s *diskScript) decide(h *scriptedHalf, rollback bool) {
	h.rollback, h.decided = rollback, s.add(func(ctx context.Context) error { return h.decide(ctx, s.producer, rollback) })
}

// confirm has the group handle all that it owes.
func (s *diskScript) confirm() {
	var want []string
	for _, m := range s.messages {
		if m.confirmed == 0 && (m.half == nil || !m.half.rollback) {
			m.confirmed, want = len(s.steps)+1, append(want, m.ID)
		}
	}
	s.add(func(ctx context.Context) error {
		got, err := s.consume(ctx, "g", func(d *lanemq.Delivery) bool { return d.ID == want[len(want)-1] })
		if err == nil && !slices.EqualFunc(got, want, func(m lanemq.Message, id string) bool { return m.ID == id }) {
			return fmt.Errorf("the group got %d messages for %v", len(got), want)
		}
		return err
	})
}

func newDiskScript() *diskScript {
	s := &diskScript{}
	s.start()
	s.madeOrders = s.add(func(ctx context.Context) error {
		// So small that there is a checkpoint every 4 KiB, and retention soon deletes.
		return s.client.Admin().CreateTopic(ctx, "orders", lanemq.TopicConfig{Settings: lanemq.Settings{RetentionBytes: 32 << 10}})
	})
	s.madeGroup = s.add(func(ctx context.Context) error {
		return s.client.Admin().Group("orders", "g").Create(ctx, lanemq.GroupConfig{})
	})
	s.publish(2, 100, false)
	s.publish(2, 3000, true)
	committed, rolledBack := s.prepare(true), s.prepare(true)
	s.decide(rolledBack, true)
	s.decide(committed, false)
	s.confirm()
	s.madeScratch = s.add(func(ctx context.Context) error {
		return s.client.Admin().CreateTopic(ctx, "scratch", lanemq.TopicConfig{})
	})
	s.publish(1, 40<<10, false) // more than a block of Pebble's log
	spanning := s.prepare(false)
	s.stop()
	s.start()
	s.configured = s.add(func(ctx context.Context) error {
		return s.client.Admin().ConfigureDomain(ctx, "shop", lanemq.Settings{TTL: time.Hour})
	})
	s.decide(spanning, false)
	s.deletedScratch = s.add(func(ctx context.Context) error { return s.client.Admin().DeleteTopic(ctx, "scratch") })
	s.confirm()
	s.prepare(true)
	s.publish(260, 8, true) // more than a page of the dedup log
	s.stop()
	return s
}

// run stops at the first error, and leaves no node running.
func (s *diskScript) run(ctx context.Context, files vfs.FS, afterStep func()) (err error) {
	s.files = files
	for _, step := range s.steps {
		if err = step(ctx); err != nil {
			if s.diskNode != nil {
				_ = s.close() // err says what matters.
			}
			return fmt.Errorf("step %d: %w", s.acked.Load()+1, err)
		}
		s.acked.Add(1)
		afterStep()
	}
	return nil
}

// diskCheck is a node on what the script has left. The steps up to acked must have
// taken effect, and those after begun cannot have.
type diskCheck struct {
	*diskNode
	t            *testing.T
	script       *diskScript
	acked, begun int
}

func (c *diskCheck) must(step int) bool { return step != 0 && step <= c.acked }
func (c *diskCheck) may(step int) bool  { return step != 0 && step <= c.begun }

// expect judges whether something is there that one step makes and another ends.
func (c *diskCheck) expect(there bool, made, ended int, what string) {
	if there {
		require.True(c.t, c.may(made) && !c.must(ended), "%s is there", what)
	} else {
		require.True(c.t, !c.must(made) || c.may(ended), "%s is lost", what)
	}
}

// check returns how many of the script's messages retention has deleted.
func (s *diskScript) check(t *testing.T, files vfs.FS, acked, begun int) (deleted int) {
	n, err := startOnDisk(t.Context(), files)
	require.NoError(t, err)
	defer func() { require.NoError(t, n.close()) }()
	c := &diskCheck{diskNode: n, t: t, script: s, acked: acked, begun: begun}
	c.checkCatalog()
	return c.checkMessages(c.checkHalves())
}

func (c *diskCheck) checkCatalog() {
	ctx, admin, s := c.t.Context(), c.client.Admin(), c.script
	topics, err := admin.Topics(ctx)
	require.NoError(c.t, err)
	has := func(name string) bool {
		return slices.ContainsFunc(topics, func(t lanemq.TopicInfo) bool { return t.Name == name })
	}
	c.expect(has("orders"), s.madeOrders, 0, "topic orders")
	c.expect(has("scratch"), s.madeScratch, s.deletedScratch, "topic scratch")
	domains, err := admin.Domains(ctx)
	require.NoError(c.t, err)
	c.expect(slices.Contains(domains, "shop"), s.configured, 0, "the domain")
	// It keeps retention from deleting any more.
	require.NoError(c.t, admin.Group("orders", "audit").Create(ctx, lanemq.GroupConfig{}))
}

// checkHalves decides the rest as the script would, and returns those that are committed.
func (c *diskCheck) checkHalves() map[*scriptedHalf]bool {
	ctx, committed := c.t.Context(), map[*scriptedHalf]bool{}
	page, err := c.client.Admin().Halves(ctx, lanemq.HalvesQuery{Topic: "orders"})
	require.NoError(c.t, err)
	for _, h := range c.script.halves {
		if !c.may(h.prepared) || h.tx == nil {
			continue
		}
		undecided := slices.ContainsFunc(page.Halves, func(u lanemq.UndecidedHalf) bool { return u.Transaction == h.tx.ID })
		c.expect(undecided, h.prepared, h.decided, fmt.Sprint("the undecided half of step ", h.prepared))
		if undecided {
			require.NoError(c.t, h.decide(ctx, c.producer, h.rollback))
		} else if c.must(h.prepared) {
			require.ErrorIs(c.t, h.decide(ctx, c.producer, !h.rollback), lanemq.ErrDecided)
		}
		committed[h] = (undecided || c.must(h.prepared)) && !h.rollback
	}
	return committed
}

// checkMessages publishes each dedup ID again, and then reads the whole topic.
func (c *diskCheck) checkMessages(committed map[*scriptedHalf]bool) (deleted int) {
	t, ctx := c.t, c.t.Context()
	var again []lanemq.Message
	for _, m := range c.script.messages {
		if m.DedupID != "" && c.may(m.sent) {
			again = append(again, lanemq.Message{Topic: "orders", Key: "A", ID: "again " + m.ID, DedupID: m.DedupID})
		}
	}
	again = append(again, lanemq.Message{Topic: "orders", Key: "A", ID: "end", DedupID: "end"})
	acks, err := c.producer.Publish(ctx, again...)
	require.NoError(t, err)
	duplicate, added := map[string]bool{}, []string(nil)
	for i, ack := range acks {
		if duplicate[again[i].DedupID] = ack.Duplicate; !ack.Duplicate {
			added = append(added, again[i].ID)
		}
	}
	require.False(t, duplicate["end"])
	got, err := c.consume(ctx, "audit", func(d *lanemq.Delivery) bool { return d.ID == "end" })
	require.NoError(t, err)

	leastOwed, mostOwed := len(added), len(added)
	for _, m := range c.script.messages {
		there := len(got) > 0 && got[0].ID == m.ID
		if there {
			require.Equal(t, m.Payload, got[0].Payload)
			got = got[1:]
			if !c.may(m.confirmed) {
				leastOwed++
			}
			if !c.must(m.confirmed) {
				mostOwed++
			}
		}
		stored := there || c.may(m.confirmed)
		if stored && !there {
			deleted++
		}
		if m.half != nil {
			require.Equal(t, committed[m.half], stored, "whether message %s of a half is delivered", m.ID)
		} else {
			c.expect(stored, m.sent, 0, "message "+m.ID)
		}
		require.Equal(t, stored && m.DedupID != "", duplicate[m.ID], "whether a copy of message %s is a duplicate", m.ID)
	}
	var rest []string
	for _, m := range got {
		rest = append(rest, m.ID)
	}
	require.Equal(t, added, rest, "what follows the script's messages")

	status, err := c.client.Admin().Topic(ctx, "orders")
	require.NoError(t, err)
	group, exists := status.Groups["g"]
	if c.expect(exists, c.script.madeGroup, 0, "the group"); exists {
		require.GreaterOrEqual(t, int(group.Backlog), leastOwed, "the backlog lacks an unconfirmed message")
		require.LessOrEqual(t, int(group.Backlog), mostOwed, "the backlog has a confirmed message")
	}
	return deleted
}
