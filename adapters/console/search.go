package console

import (
	"errors"
	"fmt"
	"strings"

	"github.com/lanemq/lanemq"
)

const (
	tracedShown        = 20
	tracedPayloadBytes = 4 << 10
)

type searchPage struct {
	lanemq.TracePage
	Term, Topic string
	// Trimmed is the term without the spaces around it, if it has any.
	Trimmed string
	Gaps    gaps
}

func showSearch(req *request) (err error) {
	page := searchPage{Term: req.query.Get("q"), Topic: req.query.Get("topic")}
	if page.Term != "" {
		page.TracePage, err = req.admin.Trace(req.ctx, lanemq.TraceQuery{
			Term: page.Term, Topic: page.Topic, Cursor: req.query.Get("cursor"), Limit: tracedShown, PayloadBytes: tracedPayloadBytes,
		})
		if err != nil {
			return err
		}
	}
	if trimmed := strings.TrimSpace(page.Term); trimmed != page.Term {
		page.Trimmed = trimmed
	}
	page.Gaps = gapsOf(page.Unsearched)
	return show(req, "search", page)
}

// gaps is what a page leaves out. Without it, an empty page would say that all is well.
type gaps struct {
	// Denied means that the user lacks the right to some of it.
	Denied bool
	// Failed counts the parts that could not be asked, and First tells of one.
	Failed int
	First  string
}

func (g *gaps) add(part string, err error) {
	switch {
	case err == nil, errors.Is(err, lanemq.ErrNotFound): // it has just been deleted
	case errors.Is(err, lanemq.ErrDenied):
		g.Denied = true
	default:
		if g.Failed++; g.Failed == 1 {
			g.First = part + ": " + cause(err)
		}
	}
}

// Any reports whether something is left out.
func (g gaps) Any() bool { return g.Denied || g.Failed > 0 }

func gapsOf(unsearched []lanemq.Unsearched) (g gaps) {
	for _, u := range unsearched {
		g.add(fmt.Sprintf("topic %s, partition %d", u.Topic, u.Index), u.Err)
	}
	return g
}

// describeEvent words a step of a message's life, less its error.
func describeEvent(m lanemq.TracedMessage, e lanemq.TraceEvent) string {
	at := func(offset uint64) string {
		return showLocation(lanemq.Location{Partition: m.Partition, Offset: offset})
	}
	text := string(e.Kind)
	switch e.Kind {
	case lanemq.EventPrepared, lanemq.EventStored:
		if e.Kind == lanemq.EventPrepared {
			text += " by producer group " + m.ProducerGroup
		}
		if !m.DueAt.IsZero() {
			text += ", and delayed until " + moment(m.DueAt)
		}
	case lanemq.EventCommitted, lanemq.EventRolledBack:
		text += " by " + e.DecidedBy
	case lanemq.EventFellDue, lanemq.EventRedriven:
		if e.From == m.Offset {
			return text + ", and goes on at " + at(e.To)
		}
		text += ", from " + at(e.From)
	case lanemq.EventFailed:
		text = fmt.Sprintf("attempt %d failed", e.Attempt)
	case lanemq.EventDead:
		text = "set aside as dead"
	case lanemq.EventRetried, lanemq.EventSkipped, lanemq.EventDropped:
		text += " by operator"
	case lanemq.EventPassed:
		text = "passed over by a seek"
	case lanemq.EventReplayed:
		text = "put back by a seek"
	case lanemq.EventFiltered:
		text = "skipped by the filter"
	}
	return text
}
