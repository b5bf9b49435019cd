package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
)

const (
	fleetDevices = 10_000
	// fleetPrefix starts the MQTT topics that a fleet subscribes to.
	fleetPrefix = "devices/"
)

// mqttNode is a Pebble node that serves MQTT, wired as lanemq serve does it.
var mqttNode = system{name: "lanemq-mqtt", serve: serveMQTT, modes: mqttModes}

// mqttSystems are for the MQTT studies alone.
var mqttSystems = append([]system{mqttNode}, mosquittos...)

var mqttLoads = []struct {
	name string
	throughput
}{
	{"single", singleLoad},
	{"batch", batchLoad},
}

// serveMQTT returns the address for MQTT, a space, and the node's own.
func serveMQTT(ctx context.Context, at site) (addrs string, stop func() error, err error) {
	addr, stopNode, err := serveLaneMQ(ctx, at)
	if err != nil {
		return "", nil, err
	}
	c, err := lanemq.NewClient(lanemq.Config{Addrs: []string{addr}})
	if err != nil {
		return "", nil, errors.Join(err, stopNode())
	}
	server, err := mqtt.Start(ctx, mqtt.Config{Client: c, Listen: "127.0.0.1:0"})
	if err != nil {
		return "", nil, errors.Join(err, c.Close(), stopNode())
	}
	return server.Addr() + " " + addr, func() error { return errors.Join(server.Close(), c.Close(), stopNode()) }, nil
}

// A fleet's devices have the ledger's keys after those of a load.
func fleetSetup(devices int, what string) setup {
	return setup{name: count(float64(devices)) + " " + what, system: mqttNode, keys: throughputKeys + devices}
}

// connectFleet gives each device a subscription at QoS 1. Every other one has a wildcard.
func (t *trial) connectFleet(ctx context.Context) error {
	connects, ctx := errgroup.WithContext(ctx)
	connects.SetLimit(workers)
	for key := throughputKeys; key < t.keys && ctx.Err() == nil; key++ {
		name := t.ledger.keys[key].name
		filter := fleetPrefix + name + []string{"/orders", "/+"}[key%2]
		connects.Go(func() error {
			return t.client.(*mqttClient).listen(ctx, name, filter, func(payload []byte) error {
				if got, _, _ := readPayload(payload); int(got) != key {
					t.ledger.fail(fmt.Errorf("%s got a message that it has not subscribed to", name))
				}
				return t.record(payload)
			})
		})
	}
	return connects.Wait()
}

// reachFleet sends each device a message, and so proves that all are subscribed.
func (t *trial) reachFleet(ctx context.Context) error {
	for from := throughputKeys; from < t.keys; from += batchLoad.perCall {
		events := make([]event, min(batchLoad.perCall, t.keys-from))
		for i := range events {
			events[i] = t.ledger.newEvent(from + i)
			events[i].key += "/orders"
		}
		if err := t.client.(*mqttClient).publishUnder(fleetPrefix, events); err != nil {
			return err
		}
	}
	return t.ledger.drain(ctx)
}

// mqttDevices measures the memory of a node with a fleet.
func mqttDevices(ctx context.Context, n *notebook) error {
	return n.try(ctx, fleetSetup(n.scaled(fleetDevices), "devices"), func(ctx context.Context, t *trial) error {
		start := time.Now()
		if err := t.connectFleet(ctx); err != nil {
			return err
		}
		n.note(t.name+", seconds to connect and subscribe", time.Since(start).Seconds(), fine, "")
		if err := n.notePeak(t, "once subscribed", ""); err != nil {
			return err
		}
		start = time.Now()
		if err := t.reachFleet(ctx); err != nil {
			return err
		}
		n.note(t.name+", seconds for a message to each", time.Since(start).Seconds(), fine, "")
		return n.notePeak(t, "after a message to each", "at most 1,024")
	})
}

// unheard is a client with no subscriber. An event counts as handled at its ack.
type unheard struct {
	client
	handle func([]byte) error
}

func (c *unheard) consume(_ context.Context, handle func([]byte) error) error {
	c.handle = handle
	return nil
}

func (c *unheard) publish(ctx context.Context, events []event) error {
	err := c.client.publish(ctx, events)
	for i := 0; i < len(events) && err == nil; i++ {
		err = c.handle(events[i].payload)
	}
	return err
}

// mqttUnmatched compares the publish rate with and without a fleet that wants none of it.
func mqttUnmatched(ctx context.Context, n *notebook) error {
	plain := map[string]float64{}
	for _, devices := range []int{0, n.scaled(fleetDevices)} {
		err := n.try(ctx, fleetSetup(devices, "subscriptions"), func(ctx context.Context, t *trial) error {
			if err := t.connectFleet(ctx); err != nil {
				return err
			}
			for _, load := range mqttLoads {
				rate, err := load.run(ctx, &unheard{client: t.client}, t.ledger, n.timing)
				if err != nil {
					return err
				}
				n.note(t.name+", "+load.name+", acked a second", rate, count, "")
				if devices == 0 {
					plain[load.name] = rate
				} else {
					n.note(t.name+", "+load.name+", ratio to none", rate/plain[load.name], times, "at least 0.5×")
				}
			}
			if err := t.reachFleet(ctx); err != nil {
				return err
			}
			_, addr, _ := strings.Cut(t.node.addr, " ")
			return expectStored(ctx, addr, mqtt.DefaultTopic, t.ledger.made())
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// mqttRate compares the rate from publishers to one subscriber with Mosquitto's best.
func mqttRate(ctx context.Context, n *notebook) error {
	for _, load := range mqttLoads {
		var own, best float64
		for _, s := range mqttSystems {
			durable := "fsync before PUBACK"
			if s.isPeer() {
				durable = "memory only"
			}
			with := setup{name: fmt.Sprintf("%s, %v, %s", load.name, s, durable), system: s, keys: throughputKeys}
			var rate float64
			err := n.try(ctx, with, func(ctx context.Context, t *trial) (err error) {
				rate, err = load.run(ctx, t.client, t.ledger, n.timing)
				return err
			})
			if err != nil {
				return err
			}
			if n.note(with.name+", received a second", rate, count, ""); s.isPeer() {
				best = max(best, rate)
			} else {
				own = rate
			}
		}
		n.note(load.name+", ratio to the better Mosquitto", own/best, times, "")
	}
	return nil
}
