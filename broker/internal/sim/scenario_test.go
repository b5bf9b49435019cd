package sim

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// drainLimit is how long a world without faults may take to finish its work.
	drainLimit = time.Minute
	hotKey     = "eu-hot"
)

var (
	drainedAround = newEvent("all else drains around stuck messages")
	probed        = newEvent("a cold key passes a hot key's backlog")
)

// plan is what a seed fixes for its whole run.
type plan struct {
	config partition.Config
	quota  int // of messages, or 0
	// rates has each fault's, by event.
	rates []float64
	// duration is that of the faults. The others are the longest usual times.
	duration, slowness, fsync, takeover, handling time.Duration
	// bulk sends enough dedup IDs to fill pages, which then leave memory.
	bulk          bool
	keys, subKeys []string
	// dedupIDs counts those given out, by key.
	dedupIDs map[string]int
	// cold is the probe's, once that has begun.
	cold *order
}

// simulate runs one seed. It returns how often each event occurred, and what went wrong, if anything.
func simulate(seed uint64, trace io.Writer) (counts []int, failure string) {
	w := &world{
		Rand: rand.New(rand.NewPCG(seed, 0)), trace: trace, counts: make([]int, len(eventNames)), faulty: true,
		store:  journalStore{chunks: map[string][]byte{}},
		db:     database{locks: map[string][]*transaction{}, markers: map[uuid.UUID]wire.Verdict{}, committed: map[string]*transaction{}},
		ledger: ledger{published: map[string]*message{}, transactions: map[uuid.UUID]*transaction{}, groups: map[uint32]*group{}},
	}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			counts, failure = w.counts, string(cause)
		default:
			counts, failure = w.counts, fmt.Sprintf("panic at %.6f: %v\n%s", w.now.Seconds(), cause, debug.Stack())
		}
	}()
	w.makePlan()
	w.makeGroups()
	w.play()
	return w.counts, ""
}

func (w *world) makePlan() {
	w.duration, w.takeover = pick(w, time.Second, 2*time.Second, 3*time.Second), pick(w, 5*ms, 50*ms, 300*ms)
	w.slowness, w.fsync, w.handling = pick(w, ms, 4*ms, 20*ms), pick(w, ms, 10*ms, 50*ms), pick(w, ms, 20*ms, 100*ms)
	w.dedupIDs = map[string]int{}
	w.keys = []string{"eu-1", "us-1", "eu-2", "", "us-2", "eu-3"}[:1+w.IntN(6)]
	w.subKeys = pick(w, []string{""}, []string{"", "a", "b"}, []string{"", "a", "a", "b", "b", "c", "d"})
	enabled, scale := pick(w, 0.2, 0.5, 0.9), pick(w, 0.5, 1, 1.5)
	for range eventNames {
		rate := 0.0
		if w.chance(enabled) {
			rate = scale * pick(w, 0.01, 0.02, 0.04)
		}
		w.rates = append(w.rates, rate)
	}
	w.config = partition.Config{
		Routing: wire.Routing{Partitions: 1},
		Settings: partition.Settings{
			DedupWindow: pick(w, 400*ms, 2*time.Second, 24*time.Hour), TTL: pick(w, 0, 0, 0, 0, 0, 700*ms),
			Retention: pick(w, 400*ms, 2*time.Second, 72*time.Hour), RetentionBytes: pick[int64](w, 8<<10, 1<<30, 1<<30),
			MaxGroups: 10, MaxUndecided: pick(w, 4, 1000, 1000),
		},
		MaxBacklog: 1 << 20, SegmentMessages: pick(w, 5, 20, 1000), CheckAfter: pick(w, 30*ms, 200*ms), MaxCheckInterval: 500 * ms,
		NodeIsFull: func() bool { return false }, NodeIsPressed: func() bool { return false }, Jitter: w.Float64,
		Quotas: func(own partition.Usage) []partition.Quota {
			return []partition.Quota{{Of: "the topic", Limit: partition.Usage{Messages: int64(w.quota)}, Used: own}}
		},
	}
	switch w.IntN(12) {
	case 0, 4:
		w.bulk, w.handling = true, ms
	case 1, 2:
		w.config.HasQuota, w.quota = true, 15
	case 3:
		w.config.MaxBacklog = 15
	}
	// A group past its limit on a backlog is not promised to see its newest keys.
	w.stuck = w.config.MaxBacklog > 15 && w.chance(0.6)
}

// makeGroups declares the first. The others are made by their consumers, at any time.
func (w *world) makeGroups() {
	for i := range 1 + w.IntN(3) {
		policy := &wire.FailurePolicy{MinBackoffMs: 30, MaxBackoffMs: 300}
		if w.chance(0.4) {
			policy.MaxAttempts, policy.OnLimit = 1+w.Int32N(3), pick(w, wire.FailurePolicy_ON_LIMIT_DEAD, wire.FailurePolicy_ON_LIMIT_HOLD)
		}
		g := &group{
			name: "g" + strconv.Itoa(i), late: i > 0, config: &wire.GroupConfig{Strict: w.chance(0.2), FailurePolicy: policy},
			inbox: map[string]bool{}, effects: map[*order]int{}, keys: map[string][]*entry{},
		}
		if g.late && w.chance(0.4) {
			g.config.Filter = &wire.Filter{KeyPattern: "eu-*"}
		}
		if !g.late {
			w.config.Groups = []*wire.DeclaredGroup{{Name: g.name, Config: g.config}}
		}
		w.groups = append(w.groups, g)
		for range 1 + w.IntN(3) {
			w.after(w.upTo(w.duration), nil, func() { w.startConsumer(g) })
		}
		if w.bulk {
			break
		}
	}
}

// play has four acts: faults; none, but some messages stuck; nothing stuck; and a hot key.
func (w *world) play() {
	w.elect()
	for range 1 + w.IntN(3) {
		w.producers = append(w.producers, w.newProducer())
	}
	for range 15 + w.IntN(25) {
		w.pending++
		w.after(time.Duration(w.Int64N(int64(w.duration))), nil, w.trade)
	}
	w.scheduleMishaps()
	w.after(w.duration, nil, func() { w.faulty = false })
	for w.faulty {
		w.pass(100 * ms)
	}
	w.logf("the faults stop")
	if w.stuck {
		w.drain(unblocked)
		if len(w.unstick) > 0 {
			w.saw(drainedAround)
		}
		w.stuck = false
		for _, release := range w.unstick {
			release()
		}
	}
	w.drain(drains)
	w.probe()
	w.checkEffects()
	// What was counted must also be what a restart finds.
	w.checkStatus(w.status())
	w.owner.end()
	w.checkStatus(w.status())
}

// trade publishes a few orders, or sends them in a transaction.
func (w *world) trade() {
	w.pending--
	pr, n := pick(w, w.producers...), 1+w.IntN(3)
	if w.chance(0.3) {
		first := w.newOrder(pick(w, w.keys...))
		orders, row := []*order{first}, first.key
		for range n - 1 {
			orders = append(orders, w.freshOrder(pick(w, first.key, pick(w, w.keys...))))
		}
		if w.stuck && first.dedupID == "" && w.chance(0.1) {
			for _, o := range orders {
				o.trouble, o.dedupID, row = staysOpen, "", ""
			}
		}
		pr.begin(row, orders)
		return
	}
	if w.bulk {
		n *= 15
	}
	for range n {
		pr.enqueue(w.newOrder(pick(w, w.keys...)), nil)
	}
	pr.flush()
}

// newOrder may be a copy of an earlier one, however old, if that has a dedup ID.
func (w *world) newOrder(key string) *order {
	if n := len(w.orders); n > 0 && w.chance(0.3) {
		if o := w.orders[pick(w, w.IntN(n), max(n-1-w.IntN(4), 0))]; o.dedupID != "" {
			return o
		}
	}
	return w.freshOrder(key)
}

func (w *world) freshOrder(key string) *order {
	o := &order{key: key, tries: 2}
	if key != "" {
		o.subKey = pick(w, w.subKeys...)
	}
	if w.bulk || w.chance(0.5) {
		// Different keys share dedup IDs, and must not be taken for copies.
		w.dedupIDs[key]++
		o.dedupID = strconv.Itoa(w.dedupIDs[key])
	}
	if w.chance(0.1) {
		o.delay = pick(w, 20*ms, 300*ms, time.Second)
	}
	if w.stuck && !w.bulk && w.chance(0.04) {
		o.trouble = pick(w, fails, hangs)
	}
	w.orders = append(w.orders, o)
	return o
}

// drain waits until nothing is unfinished, while an operator lets held and dead messages go on.
func (w *world) drain(promise guarantee) {
	for start, round := w.now, 0; ; round++ {
		what := w.unfinished()
		if what == nil {
			return
		}
		if w.now-start > drainLimit {
			w.violate(promise, "after %v without faults, %s", drainLimit, what())
		}
		for _, g := range w.groups {
			if round%4 == 0 {
				w.resolve(g, wire.Resolve_ACTION_REDRIVE)
			}
			// Without a limit, retries must come by themselves.
			if round%4 == 0 && g.config.GetFailurePolicy().GetMaxAttempts() > 0 {
				w.resolve(g, wire.Resolve_ACTION_RETRY)
			}
		}
		w.pass(50 * ms)
	}
}

// probe sends a hot key's sub-keys and then a cold key; see checkFair. The cold one
// has a dedup ID, so it also shows that the dedup store has recovered.
func (w *world) probe() {
	pr := w.producers[0]
	for i := range 6 {
		o := &order{key: hotKey, subKey: strconv.Itoa(i)}
		w.orders = append(w.orders, o)
		pr.enqueue(o, nil)
	}
	w.cold = &order{key: "eu-cold", dedupID: "cold", tries: math.MaxInt}
	w.orders = append(w.orders, w.cold)
	pr.enqueue(w.cold, nil)
	pr.flush()
	w.drain(drains)
	if w.groups[0].passed < 0 {
		w.saw(probed)
	}
}

func (w *world) status() (status *wire.PartitionStatus) {
	for start := w.now; ; w.pass(10 * ms) {
		if w.command(func(p *primary) { status = p.state.Status() }); status != nil {
			return status
		}
		if w.now-start > drainLimit {
			w.violate(drains, "the partition has no primary")
		}
	}
}
