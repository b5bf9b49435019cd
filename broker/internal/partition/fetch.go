package partition

// maxFetched is how many messages one Fetch asks for.
const maxFetched = 4096

// Fetch asks for stored messages, for work that needs more than their keys:
// delayed and dead messages join their lanes as copies, and a filter looks at a
// backlog's metadata.
type Fetch struct {
	Offsets []uint64

	use func(messages [][]byte)
}

// fetches has the groups that may need one, in turn order.
type fetches struct {
	waiting []*group
	// busy lasts until a Fetch's effects are durable, so that it cannot outrun the store.
	busy bool
	// groupsTurn keeps the groups and the delays from starving each other.
	groupsTurn bool
}

func (p *Partition) wantFetch(g *group) {
	if !g.wantsFetch {
		g.wantsFetch, p.fetches.waiting = true, append(p.fetches.waiting, g)
	}
}

// NextFetch returns nil, or a Fetch that the caller must answer with Fetched.
func (p *Partition) NextFetch() (f *Fetch) {
	q := &p.fetches
	for !q.busy && (len(q.waiting) > 0 || p.delays.isDue(p.now)) {
		if q.groupsTurn = len(q.waiting) > 0 && (!q.groupsTurn || !p.delays.isDue(p.now)); !q.groupsTurn {
			f = p.fetchDue()
		} else {
			g := q.waiting[0]
			q.waiting[0], q.waiting = nil, q.waiting[1:]
			f = p.fetchFor(g)
		}
		q.busy = f != nil
	}
	return f
}

func (p *Partition) fetchFor(g *group) (f *Fetch) {
	if g.wantsFetch = false; g.deleted {
		return nil
	}
	if f = p.fetchRedriven(g); f == nil {
		f = p.fetchUnsifted(g)
	}
	if f != nil {
		p.wantFetch(g)
	}
	return f
}

// Fetched takes the messages at the first so many of a Fetch's offsets. The
// others are asked for again if they are still needed.
func (p *Partition) Fetched(f *Fetch, messages [][]byte) {
	f.use(messages)
	p.whenDurable(func() { p.fetches.busy = false })
}
