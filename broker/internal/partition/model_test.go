package partition_test

import (
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// sent is a message, and what its producer knows of it.
type sent struct {
	id, key, subKey string
	red             bool // in its metadata
	delay           time.Duration
	sentAt          int64
	transaction     []byte
	commit          bool // what its database did
	places          int
}

func (s *sent) counts() bool { return s.transaction == nil || s.commit }

func (s *sent) encode() []byte {
	var metadata map[string]string
	if s.red {
		metadata = map[string]string{"colour": "red"}
	}
	message := wire.AppendMessage(nil, s.id, s.key, s.subKey, metadata, nil)
	if s.delay > 0 {
		return wire.AppendDue(message, &wire.Due{AfterMs: uint64(s.delay.Milliseconds())})
	}
	return message
}

// place is a message at one offset of the disk.
type place struct {
	*sent
	waits, redriven bool
}

// team is a group, and what its handlers have done.
type team struct {
	name   string
	config *wire.GroupConfig
	// late means that it may have been made, or moved, after retention took messages.
	late    bool
	handled map[uint64]bool
	// blamed counts the nacks, and the deaths of workers that had it as a suspect.
	blamed map[uint64]int

	// The rest is what the disk says.
	dead, held, confirmed map[uint64]bool
	incarnation           uint32
	seeks                 int
}

const attemptLimit = 2

func newTeam(name string, late bool, config *wire.GroupConfig) *team {
	if config.GetFailurePolicy() == nil {
		config.FailurePolicy = &wire.FailurePolicy{}
	}
	config.FailurePolicy.MaxBackoffMs = 1000
	return &team{
		name: name, late: late, config: config, handled: map[uint64]bool{}, blamed: map[uint64]int{},
		dead: map[uint64]bool{}, held: map[uint64]bool{}, confirmed: map[uint64]bool{},
	}
}

func (g *team) limited() bool { return g.config.GetFailurePolicy().GetMaxAttempts() > 0 }

func (g *team) wants(p place) bool {
	if p.redriven {
		return g.limited()
	}
	return p.counts() && !p.waits && (p.red || g.config.GetFilter() == nil)
}

func (g *team) orders(a, b *sent) bool {
	return a.key != "" && a.key == b.key && (g.config.GetStrict() || a.subKey == b.subKey || a.subKey == "" || b.subKey == "")
}

// noteBatch learns from the disk where messages are, and what has become of them.
func (h *history) noteBatch(batch *journal.Batch) {
	records, err := batch.Records()
	require.NoError(h.t, err)
	// First, since a message may die and be redriven in one batch.
	for _, r := range records {
		if f := r.GetFail(); f != nil {
			h.noteFailure(f)
		}
	}
	for offset := batch.FirstOffset; offset < batch.NextOffset(); offset++ {
		view, _ := wire.ViewMessage(batch.Message(offset))
		n, _ := strconv.Atoi(string(view.ID))
		s, own := h.sent[n], 1
		if s.delay > 0 {
			own = 2
		}
		if s.places++; s.places > 1 {
			require.True(h.t, s.counts(), "message %s was rolled back", s.id)
			require.GreaterOrEqual(h.t, batch.Time, s.sentAt+int64(s.delay), "message %s is early", s.id)
		}
		if s.places > own {
			died := 0
			for offset := range h.limited.dead {
				if h.places[offset].sent == s {
					died++
				}
			}
			require.LessOrEqual(h.t, s.places-own, died, "message %s is stored once too often", s.id)
		}
		h.places = append(h.places, place{sent: s, waits: s.places < own, redriven: s.places > own})
		h.reach("due", s.places == 2 && own == 2)
		h.reach("redriven", s.places > own)
	}
	for _, r := range records {
		switch r := r.GetKind().(type) {
		case *journal.Record_PutGroup:
			h.noteGroup(r.PutGroup.GetGroup())
		case *journal.Record_Confirm:
			h.noteConfirm(r.Confirm)
		case *journal.Record_DeleteGroup:
			h.reach("deletion", true)
		}
	}
}

func (h *history) reach(what string, has bool) {
	if has {
		h.reached[what]++
	}
}

func (h *history) noteFailure(f *journal.Failure) {
	g, offset := h.byID[f.GetGroup()], f.GetOffset()
	require.LessOrEqual(h.t, int(f.GetAttempt()), g.blamed[offset], "message %d is blamed for another's fault", offset)
	if f.GetState() == journal.Failure_STATE_UNSPECIFIED && g.limited() {
		require.Less(h.t, int(f.GetAttempt()-f.GetForgiven()), attemptLimit, "message %d is retried past the limit", offset)
	}
	if f.GetState() == journal.Failure_STATE_DEAD {
		require.True(h.t, h.skipped || f.GetAttempt() >= attemptLimit, "message %d is dead too soon", offset)
		g.dead[offset] = true
	}
	g.held[offset] = f.GetState() == journal.Failure_STATE_HELD
	h.reach("held", g.held[offset])
	h.reach("dead", g.dead[offset])
	h.reach("blamed for a death", f.GetLost())
}

func (h *history) noteGroup(record *journal.Group) {
	g := h.teams[record.GetName()]
	if g == nil {
		return
	}
	h.reach("sift", record.GetSiftFrom() > 0)
	if h.byID[record.GetId()] = g; g.incarnation != record.GetIncarnation() {
		h.reach("seek", len(g.handled) > 0)
		g.incarnation, g.seeks = record.GetIncarnation(), g.seeks+1
		clear(g.handled)
		clear(g.confirmed)
	}
}

func (h *history) noteConfirm(confirm *journal.Confirm) {
	g, offset := h.byID[confirm.GetGroup()], uint64(0)
	for i := 0; g != nil && i < len(confirm.GetOffsetDeltas()); i++ {
		offset += uint64(confirm.GetOffsetDeltas()[i])
		require.True(h.t, g.handled[offset] || g.dead[offset] || !g.wants(h.places[offset]), "group %s confirms message %d unhandled", g.name, offset)
		g.confirmed[offset] = true
	}
}

// checkStart holds the messages that are about to be handled to every guarantee.
func (h *history) checkStart(w *worker) {
	g := w.team
	if w.seeks != g.seeks {
		return // the rest of a run from before a seek
	}
	for _, offset := range w.running() {
		p := h.places[offset]
		require.Equal(h.t, p.id, h.read(offset), "only what is durable is delivered")
		require.True(h.t, g.wants(p), "message %d is not for group %s", offset, g.name)
		require.False(h.t, g.dead[offset] || g.held[offset], "message %d is dead or held", offset)
		require.False(h.t, g.confirmed[offset], "message %d comes again after a durable confirm", offset)
		for n, other := range h.places[:offset] {
			earlier := uint64(n)
			if (!g.late || h.Retains(earlier)) && g.wants(other) && g.orders(other.sent, p.sent) {
				require.True(h.t, g.handled[earlier] || g.dead[earlier] || slices.Contains(w.running(), earlier),
					"message %d started in group %s before %d was handled", offset, g.name, earlier)
			}
		}
		for _, other := range h.workers {
			if other == w || other.team != g || other.run == nil {
				continue
			}
			for _, running := range other.running() {
				require.False(h.t, running == offset || g.orders(h.places[running].sent, p.sent), "messages %d and %d run at once", offset, running)
			}
		}
	}
}

// checkAllHandled is for when the faults have stopped, and everything has drained.
func (h *history) checkAllHandled() {
	for _, s := range h.sent {
		require.True(h.t, s.places > 0 && (s.delay == 0 || !s.counts() || s.places > 1), "message %s never joined its lane", s.id)
	}
	for _, w := range h.workers {
		g, once := w.team, map[*sent]bool{}
		for offset := range g.handled {
			once[h.places[offset].sent] = true
		}
		for offset, p := range h.places {
			if g.wants(p) && (!g.late || h.Retains(uint64(offset))) {
				require.True(h.t, once[p.sent], "group %s missed message %d", g.name, offset)
			}
		}
	}
	require.Zero(h.t, h.Status().GetDelayed())
	for _, group := range h.Status().GetGroups() {
		require.Zero(h.t, group.GetBacklog()+group.GetFailing()+group.GetDead()+group.GetDropped(), "%v", group)
	}
	require.Zero(h.t, h.Memory())
}
