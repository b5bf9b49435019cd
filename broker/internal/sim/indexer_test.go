package sim

import (
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/wire"
)

var (
	idsRefilled = newEvent("the dedup store is filled from stored pages")
	idsCleared  = newEvent("a primary clears the dedup store")
	idsBehind   = newEvent("a lookup finds the dedup store too far behind")
)

// indexer is a primary's dealings with the dedup store.
type indexer struct {
	// mark is the store's, unless unsure.
	mark             window.Mark
	unsure, indexing bool
}

// index takes the next step towards a level dedup store.
func (p *primary) index(pages *partition.Pages) {
	w := p.w
	call := func(do func() window.Mark) {
		w.callIDs(&p.process, func() func() {
			mark := do()
			return func() {
				p.mark = mark
				p.index(nil)
			}
		}, func() {
			p.unsure = true
			p.index(nil)
		})
	}
	p.do(func() {
		if p.unsure {
			p.unsure = false
			call(func() window.Mark { return w.ids.mark })
			return
		}
		step, err := p.state.PlanIndexing(p.mark, pages)
		p.state.DropIndexed(p.state.Indexed())
		switch {
		case err != nil:
			p.fail(err)
		case step.Read != nil:
			w.saw(idsRefilled)
			p.later(func() {
				step.Read.Chunks = w.store.readChunks(step.Read.Prefix)
				p.later(func() { p.index(step.Read) })
			})
		case step.Add != nil:
			call(func() window.Mark { return w.addIDs(step.Add) })
		case step.Clear:
			p.state.Prove()
			p.whenDurable(func() {
				w.saw(idsCleared)
				call(func() window.Mark {
					w.ids.dedupState = dedupState{}
					return window.Mark{}
				})
			})
		case step.ExpireBefore != 0:
			w.after(w.upTo(100*ms), nil, func() { w.expireIDs(step.ExpireBefore) })
			p.later(func() { p.index(nil) })
		default:
			p.indexing = false
		}
	})
}

// lookUp fills l in. After so many tries it leaves a store that is behind to the partition.
func (p *primary) lookUp(l *partition.Lookup, tries int, done func()) {
	w := p.w
	w.callIDs(&p.process, func() func() {
		mark, found := w.ids.lookUp(l.IDs)
		return func() {
			l.Mark, l.Found = mark, found
			near := p.state.Near(mark)
			if !near {
				w.saw(idsBehind)
				p.do(func() { p.unsure = true })
			}
			if near || tries == 0 {
				done()
			} else {
				w.after(w.upTo(20*ms), &p.process, func() { p.lookUp(l, tries-1, done) })
			}
		}
	}, func() {
		l.Err, p.unsure = wire.Unavailablef("the dedup store does not answer"), true
		done()
	})
}
