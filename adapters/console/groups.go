package console

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	// sectionsShown is how many groups one page lists, with fewRows each. One group alone has manyRows.
	sectionsShown = 20
	fewRows       = 10
	manyRows      = 100
	// deadPayloadBytes is how much of each dead message is shown.
	deadPayloadBytes = 512
	// slowRun is how long a consumer may have a lane before that counts as blocking it.
	slowRun = 5 * time.Second
)

func groupOf(topic string, status lanemq.TopicStatus, name string) (group, error) {
	state, ok := status.Groups[name]
	if !ok {
		return group{}, fmt.Errorf("%w: topic %s has no group %.255q", lanemq.ErrNotFound, topic, name)
	}
	return group{topic, name, state}, nil
}

// section is one group's part of a page.
type section struct {
	Group group
	lanemq.LanesReport
	Dead []deadMessage
	// Full means that the group may have more than the rows that are shown.
	Full bool
}

// lane is a blocked lane, with what its buttons need.
type lane struct {
	lanemq.BlockedLane
	Group group
}

type deadMessage struct {
	lanemq.DeadMessage
	PayloadSize int
}

type sectionsPage struct {
	survey
	Sections []section
	// More counts the groups that were not looked at.
	More int
}

// showSections has fill ask about each wanted group, and leaves out those for which it finds nothing.
func (req *request) showSections(name string, wanted func(group) bool, fill func(ctx context.Context, s *section, rows int) (found bool, _ error)) error {
	s, err := req.survey()
	if err != nil {
		return err
	}
	page, rows := sectionsPage{survey: s}, fewRows
	if s.Group != "" {
		rows, wanted = manyRows, func(group) bool { return true }
	}
	var groups []group
	groups, page.More = s.choose(sectionsShown, wanted)
	sections, found := make([]section, len(groups)), make([]bool, len(groups))
	errs := req.askEach(len(groups), func(ctx context.Context, i int) (err error) {
		sections[i].Group = groups[i]
		found[i], err = fill(ctx, &sections[i], rows)
		return err
	})
	for i, g := range groups {
		if errs[i] != nil && s.Group != "" {
			return errs[i]
		}
		if page.Gaps.add("group "+g.Name+" of topic "+g.Topic, errs[i]); errs[i] == nil && found[i] {
			page.Sections = append(page.Sections, sections[i])
		}
	}
	return show(req, name, page)
}

// fillLanes asks for more than it shows, because in a busy group most are just running.
func (req *request) fillLanes(ctx context.Context, s *section, rows int) (err error) {
	s.LanesReport, err = req.admin.Group(s.Group.Topic, s.Group.Name).Lanes(ctx, lanemq.LanesQuery{Limit: 2 * manyRows})
	s.Blocked = slices.DeleteFunc(s.Blocked, func(l lanemq.BlockedLane) bool {
		return l.Reason == lanemq.BlockedHolder && req.now().Sub(l.Since) < slowRun
	})
	s.Full = len(s.Blocked) > rows
	s.Blocked, s.ByBacklog, s.ByRate = first(s.Blocked, rows), first(s.ByBacklog, rows), first(s.ByRate, rows)
	return err
}

func first[T any](all []T, n int) []T { return all[:min(len(all), n)] }

func showLanes(req *request) error {
	return req.showSections("lanes", func(g group) bool { return g.Backlog > 0 }, func(ctx context.Context, s *section, rows int) (bool, error) {
		err := req.fillLanes(ctx, s, rows)
		return len(s.Blocked) > 0 || s.Group.Unattended() || s.Group.Paused, err
	})
}

func showKeys(req *request) error {
	busy := func(g group) bool { return g.Backlog > 0 || g.Consumers > 0 || g.Confirmed > 0 }
	return req.showSections("keys", busy, func(ctx context.Context, s *section, rows int) (bool, error) {
		err := req.fillLanes(ctx, s, rows)
		return len(s.ByBacklog)+len(s.ByRate) > 0, err
	})
}

func showDead(req *request) error {
	return req.showSections("dead", func(g group) bool { return g.Dead > 0 }, func(ctx context.Context, s *section, rows int) (bool, error) {
		for m, err := range req.admin.Group(s.Group.Topic, s.Group.Name).Dead(ctx) {
			if err != nil {
				return false, err
			}
			if s.Full = len(s.Dead) == rows; s.Full {
				break
			}
			size := len(m.Payload)
			m.Payload, m.Metadata = bytes.Clone(m.Payload[:min(size, deadPayloadBytes)]), nil
			s.Dead = append(s.Dead, deadMessage{m, size})
		}
		return len(s.Dead) > 0, nil
	})
}

type groupPage struct {
	section
	PausedKeys []string
	MorePaused int
}

func showGroup(req *request) error {
	name := req.query.Get("topic")
	status, err := req.admin.Topic(req.ctx, name)
	if err != nil {
		return err
	}
	var page groupPage
	if page.Group, err = groupOf(name, status, req.query.Get("group")); err != nil {
		return err
	}
	if err := req.fillLanes(req.ctx, &page.section, fewRows); err != nil {
		return err
	}
	if page.Group.PausedKeys > 0 {
		keys, err := req.group().PausedKeys(req.ctx)
		if err != nil {
			return err
		}
		page.PausedKeys, page.MorePaused = first(keys, manyRows), max(len(keys)-manyRows, 0)
	}
	return show(req, "group", page)
}
