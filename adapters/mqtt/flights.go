package mqtt

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	v5 "github.com/eclipse/paho.golang/packets"
)

const (
	// maxWindow is how many messages a device may have unacknowledged, unless it asks for fewer.
	maxWindow = 256
	// maxFlights bounds the session's record. Sending waits at it.
	maxFlights = 4096
	// maxLeftovers is how many flights of earlier connections wait for their messages.
	maxLeftovers = maxFlights / 2
)

// flights are the messages on their way to a device at QoS 1 or 2.
//
// The messages stay in their groups until the device has acknowledged them. The
// session's record only says which packet ID and stage each has, so the next
// connection knows a message again when its group delivers it again. At QoS 2
// each stage is durable before its packet is sent, and the flight is remembered
// until the message's confirm is. At QoS 1 no write is waited for.
type flights struct {
	mu      sync.Mutex
	changed sync.Cond
	// window is how many may be sent and unacknowledged, and used how many are.
	window, used int
	all          map[*flight]struct{}
	byID         map[uint16]*flight
	byPlace      map[place]*flight
	lastID       uint16
	lastSerial   uint64
	// turn is held while a run is sent, so that maxFlights cannot be filled with parts of runs.
	turn chan struct{}
}

// place is where a message is. It is zero for a retained one that is sent without a group.
type place struct {
	Group     string `json:"g,omitempty"`
	Topic     string `json:"t,omitempty"`
	Partition int    `json:"p,omitempty"`
	Offset    uint64 `json:"o,omitempty"`
}

type stage byte

const (
	published stage = iota // the device may have had the PUBLISH
	released               // it has sent PUBREC, and may have had the PUBREL
	finished               // its packet ID is free
)

type savedFlight struct {
	place
	ID    uint16 `json:"id"`
	QoS   byte   `json:"q"`
	Stage stage  `json:"s,omitempty"`
}

type flight struct {
	savedFlight
	serial uint64
	// sent means that it is in the window of this connection.
	sent bool
	// run has its message at index. It is nil until a group has delivered that.
	run   *run
	index int
}

func (t *flights) add(saved savedFlight) *flight {
	if t.all == nil {
		t.all, t.byID, t.byPlace = map[*flight]struct{}{}, map[uint16]*flight{}, map[place]*flight{}
	}
	t.lastSerial++
	f := &flight{savedFlight: saved, serial: t.lastSerial}
	if t.all[f] = struct{}{}; f.Stage != finished {
		t.byID[f.ID], t.lastID = f, f.ID
	}
	if f.Group != "" {
		t.byPlace[f.place] = f
	}
	return f
}

func (t *flights) forget(f *flight) {
	if delete(t.all, f); t.byPlace[f.place] == f {
		delete(t.byPlace, f.place)
	}
	t.changed.Broadcast()
}

func (t *flights) inOrder() []*flight {
	return slices.SortedFunc(maps.Keys(t.all), func(a, b *flight) int { return cmp.Compare(a.serial, b.serial) })
}

func (t *flights) saved() (saved []savedFlight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.inOrder() {
		saved = append(saved, f.savedFlight)
	}
	return saved
}

func (t *flights) restore(saved []savedFlight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all, t.byID, t.byPlace = nil, nil, nil
	for _, f := range saved {
		t.add(f)
	}
}

// resume returns the packet IDs whose PUBREL is to be sent again. Flights whose
// messages cannot come again are among them, so that the device frees their IDs.
func (t *flights) resume(subscriptions []subscription) (pubrels []uint16) {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := t.inOrder()
	for i, f := range all {
		if i < len(all)-maxLeftovers || f.Group == "" || !slices.ContainsFunc(subscriptions, func(s subscription) bool { return s.hasGroup(f.Group) }) {
			delete(t.byPlace, f.place)
			if f.place = (place{}); f.QoS == 2 && f.Stage != finished {
				f.Stage = released
			} else {
				t.finish(f)
			}
		}
		if f.Stage == released {
			pubrels = append(pubrels, f.ID)
		}
	}
	return pubrels
}

// wake has those in awaitRoom look at their contexts.
func (t *flights) wake() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed.Broadcast()
}

// known ties a message to the flight that it has had, if any, and says whether
// its PUBLISH is to be sent again.
func (t *flights) known(at place, r *run, index int) (f *flight, again bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f = t.byPlace[at]; f == nil {
		return nil, false
	}
	f.run, f.index, r.flights = r, index, append(r.flights, f)
	if f.Stage == finished {
		t.handle(r, index)
	}
	return f, f.Stage == published && !f.sent
}

// launch gives a PUBLISH room in the window and a packet ID: that of f, or of a
// new flight if f is nil. It reports false if there is no room.
func (t *flights) launch(p *v5.Publish, f *flight, at place, r *run, index int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.hasRoom() {
		return false
	}
	if f == nil {
		id := t.lastID + 1
		for id == 0 || t.byID[id] != nil {
			id++
		}
		if f = t.add(savedFlight{place: at, ID: id, QoS: p.QoS}); r != nil {
			f.run, f.index, r.flights = r, index, append(r.flights, f)
		}
	}
	if p.PacketID = f.ID; f.Stage == published {
		f.sent = true
		t.used++
	} else {
		p.PacketID = 0 // the device has answered the first meanwhile
	}
	return true
}

func (t *flights) hasRoom() bool { return t.used < t.window && len(t.all) < maxFlights }

// awaitRoom reports false once ctx has ended.
func (t *flights) awaitRoom(ctx context.Context) bool {
	defer context.AfterFunc(ctx, t.wake)()
	t.mu.Lock()
	defer t.mu.Unlock()
	for !t.hasRoom() && ctx.Err() == nil {
		t.changed.Wait()
	}
	return ctx.Err() == nil
}

// acknowledged ends a flight at its first answer: a PUBACK, or a PUBREC that refuses.
// An ID that is unknown may be from before a server died.
func (t *flights) acknowledged(id uint16, qos byte) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch f := t.byID[id]; {
	case f == nil:
	case f.QoS != qos:
		return violationf("the answer to packet %d is not that of QoS %d", id, f.QoS)
	default:
		t.finish(f)
	}
	return nil
}

func (c *conn) pubrec(p *v5.Pubrec) error {
	t := &c.flights
	if p.ReasonCode >= v5.PubrecUnspecifiedError {
		return t.acknowledged(p.PacketID, 2)
	}
	t.mu.Lock()
	f := t.byID[p.PacketID]
	if f != nil && f.QoS == 2 {
		f.Stage = released
	}
	t.mu.Unlock()
	switch {
	case f == nil:
		c.reply(reply{packet: &v5.Pubrel{PacketID: p.PacketID, ReasonCode: codePacketIDNotFound}})
	case f.QoS != 2:
		return violationf("packet %d has QoS 1, and got a PUBREC", p.PacketID)
	default:
		c.reply(reply{packet: &v5.Pubrel{PacketID: p.PacketID}, afterSave: true})
	}
	return nil
}

func (t *flights) completed(id uint16) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch f := t.byID[id]; {
	case f == nil:
	case f.Stage != released:
		return violationf("packet %d has had no PUBREL, and got a PUBCOMP", id)
	default:
		t.finish(f)
	}
	return nil
}

func (t *flights) finish(f *flight) {
	if t.byID[f.ID] == f {
		delete(t.byID, f.ID)
	}
	if f.sent {
		t.used--
	}
	f.Stage, f.sent = finished, false
	if f.run != nil {
		t.handle(f.run, f.index)
	}
	if f.QoS == 1 || f.Group == "" || f.run != nil && !f.run.source.remembers() {
		t.forget(f)
	}
	t.changed.Broadcast()
}

// forgetAll is for flights whose messages cannot come again. The lock is held.
func (t *flights) forgetAll(flights []*flight) {
	for _, f := range flights {
		t.forget(f)
	}
}

// orphan is for a subscription that has ended. Its flights end with their answers.
func (t *flights) orphan(sub subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for at, f := range t.byPlace {
		if sub.hasGroup(at.Group) {
			delete(t.byPlace, at)
			if f.place, f.run = (place{}), nil; f.Stage == finished {
				t.forget(f)
			}
		}
	}
}
