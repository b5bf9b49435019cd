//go:build unix

package integration

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"
)

// gate is a proxy that holds a device's exchange at one packet, and later takes
// the device to another node. It reads only what both versions of MQTT share.
type gate struct {
	t        *testing.T
	listener net.Listener
	// holdAt is the type of the first packet that does not pass, or 0.
	holdAt byte
	// next gets closed once second is set.
	next   chan struct{}
	second string

	mu      sync.Mutex
	packets []passage
}

// passage is a packet that has reached a gate.
type passage struct {
	kind      byte
	duplicate bool
	// id is set for a PUBLISH above QoS 0.
	id uint16
	// returned means that it is not of the first connection.
	returned bool
}

// startGate leads the first connection to first. Later ones wait for moveTo.
func startGate(t *testing.T, first string, holdAt byte) *gate {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	g := &gate{t: t, listener: listener, holdAt: holdAt, next: make(chan struct{})}
	ctx, stop := context.WithCancel(context.Background())
	var links sync.WaitGroup
	links.Go(func() {
		for returned := false; ; returned = true {
			device, err := listener.Accept()
			if err != nil {
				return
			}
			links.Go(func() { g.link(ctx, device, first, returned) })
		}
	})
	t.Cleanup(func() {
		stop()
		listener.Close()
		links.Wait()
	})
	return g
}

func (g *gate) addr() string { return g.listener.Addr().String() }

func (g *gate) moveTo(addr string) {
	g.second = addr
	close(g.next)
}

func (g *gate) link(ctx context.Context, device net.Conn, addr string, returned bool) {
	defer device.Close()
	if returned {
		select {
		case <-g.next:
			addr = g.second
		case <-ctx.Done():
			return
		}
	}
	node, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	hangUp := func() {
		device.Close()
		node.Close()
	}
	defer context.AfterFunc(ctx, hangUp)()
	var pumps sync.WaitGroup
	for _, way := range [][2]net.Conn{{node, device}, {device, node}} {
		pumps.Go(func() {
			defer hangUp()
			g.pump(way[0], bufio.NewReader(way[1]), returned)
		})
	}
	pumps.Wait()
}

func (g *gate) pump(to io.Writer, from *bufio.Reader, returned bool) {
	for held := false; ; {
		header, err := from.ReadByte()
		if err != nil {
			return
		}
		size, err := binary.ReadUvarint(from)
		if err != nil {
			return
		}
		body := make([]byte, size)
		if _, err := io.ReadFull(from, body); err != nil {
			return
		}
		p := passage{kind: header >> 4, returned: returned}
		if p.kind == v5.PUBLISH && header&0b110 != 0 {
			p.duplicate, p.id = header&0b1000 != 0, binary.BigEndian.Uint16(body[2+binary.BigEndian.Uint16(body):])
		}
		g.mu.Lock()
		g.packets = append(g.packets, p)
		g.mu.Unlock()
		if held = held || !returned && p.kind == g.holdAt; held {
			continue
		}
		if _, err := to.Write(append(binary.AppendUvarint([]byte{header}, size), body...)); err != nil {
			return
		}
	}
}

// seen returns the packets of one type, of the first connection or of the later ones.
func (g *gate) seen(kind byte, returned bool) []passage {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.packets), func(p passage) bool { return p.kind != kind || p.returned != returned })
}

func (g *gate) await(who string, kind byte, returned bool) {
	g.t.Helper()
	eventually(g.t, who+" is at "+packetNames[kind], func() bool { return len(g.seen(kind, returned)) > 0 })
}

var packetNames = map[byte]string{
	v5.CONNACK: "CONNACK", v5.SUBACK: "SUBACK", v5.PUBLISH: "PUBLISH", v5.PUBREC: "PUBREC", v5.PUBREL: "PUBREL", v5.PUBCOMP: "PUBCOMP",
}
