package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
)

// device is a connection of MQTT 3.1.1. It uses Paho's codec without its client,
// whose goroutines would take more of the cores than the broker does.
type device struct {
	conn net.Conn
	in   *bufio.Reader
	out  *bufio.Writer
}

// dialDevice starts a persistent session.
func dialDevice(ctx context.Context, addr, id string) (*device, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	d := &device{conn, bufio.NewReader(conn), bufio.NewWriter(conn)}
	hello := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
	hello.ProtocolName, hello.ProtocolVersion, hello.ClientIdentifier, hello.Keepalive = "MQTT", 4, id, 3600
	ack, err := ask[*packets.ConnackPacket](d, hello)
	if err == nil {
		err = packets.ConnErrors[ack.ReturnCode]
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("connecting %s: %w", id, err), conn.Close())
	}
	return d, nil
}

// ask sends packets, and returns the first answer.
func ask[P packets.ControlPacket](d *device, questions ...packets.ControlPacket) (answer P, err error) {
	err = d.conn.SetDeadline(time.Now().Add(patience))
	for _, p := range questions {
		err = errors.Join(err, p.Write(d.out))
	}
	if err = errors.Join(err, d.out.Flush()); err != nil {
		return answer, err
	}
	return expect[P](d)
}

func expect[P packets.ControlPacket](d *device) (want P, err error) {
	got, err := packets.ReadPacket(d.in)
	if err != nil {
		return want, err
	}
	want, ok := got.(P)
	if !ok {
		return want, fmt.Errorf("expected a %T, got %v", want, got)
	}
	return want, nil
}

func (d *device) subscribe(filter string) error {
	p := packets.NewControlPacket(packets.Subscribe).(*packets.SubscribePacket)
	p.MessageID, p.Topics, p.Qoss = 1, []string{filter}, []byte{1}
	ack, err := ask[*packets.SubackPacket](d, p)
	if err == nil && string(ack.ReturnCodes) != "\x01" {
		err = fmt.Errorf("the subscription to %s got %v, not QoS 1", filter, ack.ReturnCodes)
	}
	return errors.Join(err, d.conn.SetDeadline(time.Time{}))
}

// publish sends the events at QoS 1, and then waits for their PUBACKs.
func (d *device) publish(prefix string, events []event) error {
	all := make([]packets.ControlPacket, len(events))
	for i, e := range events {
		p := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
		p.Qos, p.MessageID, p.TopicName, p.Payload = 1, uint16(i+1), prefix+e.key, e.payload
		all[i] = p
	}
	_, err := ask[*packets.PubackPacket](d, all...)
	for i := 1; i < len(events) && err == nil; i++ {
		_, err = expect[*packets.PubackPacket](d)
	}
	return err
}

// receive acknowledges each message after handle. It returns nil once d is closed.
func (d *device) receive(handle func([]byte) error) error {
	ack := packets.NewControlPacket(packets.Puback).(*packets.PubackPacket)
	for {
		p, err := expect[*packets.PublishPacket](d)
		if err == nil && p.Qos != 1 {
			err = fmt.Errorf("a message came at QoS %d", p.Qos)
		}
		if err == nil {
			ack.MessageID = p.MessageID
			err = errors.Join(handle(p.Payload), ack.Write(d.out))
		}
		if err == nil && d.in.Buffered() == 0 {
			err = d.out.Flush()
		}
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// loadPrefix starts the MQTT topics of a load. The key is the rest.
const loadPrefix = "load/"

// mqttClient has a connection for each publisher, and any number of subscribers.
type mqttClient struct {
	addr string
	idle chan *device

	readers sync.WaitGroup
	mu      sync.Mutex
	devices []*device
	failure error // the first of a reader
}

func mqttModes(workload) []mode { return []mode{{connect: connectMQTT}} }

// connectMQTT uses the first of the addresses.
func connectMQTT(ctx context.Context, addrs string) (client, error) {
	c := &mqttClient{idle: make(chan *device, workers)}
	c.addr, _, _ = strings.Cut(addrs, " ")
	for i := range workers {
		d, err := c.dial(ctx, "publisher-"+strconv.Itoa(i))
		if err != nil {
			return nil, errors.Join(err, c.close())
		}
		c.idle <- d
	}
	return c, nil
}

func (c *mqttClient) dial(ctx context.Context, id string) (*device, error) {
	d, err := dialDevice(ctx, c.addr, id)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.devices = append(c.devices, d)
	}
	return d, err
}

func (c *mqttClient) publish(_ context.Context, events []event) error {
	return c.publishUnder(loadPrefix, events)
}

func (c *mqttClient) publishUnder(prefix string, events []event) error {
	d := <-c.idle
	defer func() { c.idle <- d }()
	return d.publish(prefix, events)
}

func (c *mqttClient) consume(ctx context.Context, handle func([]byte) error) error {
	return c.listen(ctx, "subscriber", loadPrefix+"#", handle)
}

// listen connects one more device, with one subscription.
func (c *mqttClient) listen(ctx context.Context, id, filter string, handle func([]byte) error) error {
	d, err := c.dial(ctx, id)
	if err == nil {
		err = d.subscribe(filter)
	}
	if err != nil {
		return err
	}
	c.readers.Go(func() {
		err := d.receive(handle)
		c.mu.Lock()
		defer c.mu.Unlock()
		if err != nil && c.failure == nil {
			c.failure = fmt.Errorf("%s: %w", id, err)
		}
	})
	return nil
}

func (c *mqttClient) close() (err error) {
	for _, d := range c.devices {
		err = errors.Join(err, d.conn.Close())
	}
	c.readers.Wait()
	return errors.Join(err, c.failure)
}
