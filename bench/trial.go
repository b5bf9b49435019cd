package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"unicode"

	"github.com/lanemq/lanemq"
)

// setup is what a trial starts with.
type setup struct {
	// name starts the names of its figures.
	name   string
	system system
	keys   int
	// dedup is the URL of a Redis, or empty for the node's own store.
	dedup string
	// nested means that it runs within another trial, which has this process's one profile.
	nested bool
}

// trial is one run of a study: a new store and broker, a client, and a ledger.
type trial struct {
	setup
	site    site
	profile string
	node    *brokerProcess // nil while it is down
	client  client         // nil while there is none
	ledger  *ledger
}

// try runs a trial. Afterwards every event that its ledger made must be handled.
func (n *notebook) try(ctx context.Context, s setup, run func(context.Context, *trial) error) (err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	at, remove, err := n.newSite(ctx, s.system)
	if err != nil {
		return err
	}
	at.Dedup = s.dedup
	t := &trial{setup: s, site: at, profile: n.profilePath(s, "broker"), ledger: newLedger(s.keys, fail)}
	if err = t.start(ctx); err == nil {
		runtime.GC() // the last trial's garbage is not this one's cost
		err = profiled(n.profilePath(s, "client"), func() error { return run(ctx, t) })
	}
	if err == nil {
		err = t.ledger.drain(ctx)
	}
	closeErr := errors.Join(t.end((*brokerProcess).stop), remove())
	// A violation is the cause of whatever else went wrong.
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	if err = errors.Join(err, closeErr); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return nil
}

func (n *notebook) profilePath(s setup, process string) string {
	if n.profiles == "" || s.nested && process == "client" {
		return ""
	}
	words := strings.FieldsFunc(s.name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return filepath.Join(n.profiles, fmt.Sprintf("%s-%s-%d-%s.prof", n.study, strings.Join(words, "-"), n.round, process))
}

// start gives a peer a partition for each worker, since the studies' handlers wait.
func (t *trial) start(ctx context.Context) (err error) {
	if t.node, err = startBroker(t.system, t.site, t.profile); err != nil {
		return err
	}
	t.client, err = t.system.modes(workload{handlersWait: true})[0].connect(ctx, t.node.addr)
	return err
}

// end closes the client, and then ends the broker in the given way.
func (t *trial) end(how func(*brokerProcess) error) (err error) {
	if t.client != nil {
		err = t.client.close()
	}
	if t.node != nil {
		err = errors.Join(err, how(t.node))
	}
	t.client, t.node = nil, nil
	return err
}

// record is an empty handler.
func (t *trial) record(payload []byte) error {
	t.ledger.record(payload)
	return nil
}

// batchRate measures the batch workload in a trial of its own.
func (n *notebook) batchRate(ctx context.Context, s system) (rate float64, err error) {
	name := s.name + ", plain batch"
	err = n.try(ctx, setup{name: name, system: s, keys: throughputKeys}, func(ctx context.Context, t *trial) (err error) {
		rate, err = batchLoad.run(ctx, t.client, t.ledger, n.timing)
		return err
	})
	if err == nil {
		n.note(name+", handled a second", rate, count, "")
	}
	return rate, err
}

// The rest is only for trials of LaneMQ.

func (t *trial) adapter() *laneMQClient { return t.client.(*laneMQClient) }

// createGroup makes the group, and leaves it without a consumer.
func (t *trial) createGroup() error { return t.adapter().sub.SubscribeInitialize(laneMQTopic) }

// connected lends use a client of LaneMQ's own API.
func (t *trial) connected(use func(*lanemq.Client) error) error { return connected(t.node.addr, use) }

func connected(addr string, use func(*lanemq.Client) error) error {
	c, err := lanemq.NewClient(lanemq.Config{Addrs: []string{addr}})
	if err != nil {
		return err
	}
	return errors.Join(use(c), c.Close())
}

// expectStored checks that the topic has stored exactly so many messages.
func (t *trial) expectStored(ctx context.Context, want int64) error {
	return expectStored(ctx, t.node.addr, laneMQTopic, want)
}

func expectStored(ctx context.Context, addr, topic string, want int64) error {
	return connected(addr, func(c *lanemq.Client) error {
		status, err := c.Admin().Topic(ctx, topic)
		if err != nil || int64(status.Stored) == want {
			return err
		}
		violation := errLost
		if int64(status.Stored) > want {
			violation = errRepeated
		}
		return fmt.Errorf("the topic has stored %d messages, not %d: some are %w", status.Stored, want, violation)
	})
}

// notePeak notes the most memory that the node's process has had so far.
func (n *notebook) notePeak(t *trial, when, target string) error {
	peak, err := peakMiB(t.node.cmd.Process.Pid)
	if err == nil {
		n.note(t.name+", node's peak MiB "+when, peak, count, target)
	}
	return err
}
