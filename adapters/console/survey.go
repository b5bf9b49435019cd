package console

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
)

const (
	// maxSurveyed is how many topics one page asks about, and maxAsked how many at once.
	maxSurveyed = 100
	maxAsked    = 8
	// maxGroups is how many of a topic's groups a page keeps, the most pressing first.
	maxGroups = 200
)

// topic is a topic's state, with its groups in order. Only Name is set unless Known.
type topic struct {
	Name  string
	Known bool
	lanemq.TopicStatus
	Listed []group
	// GroupCount and Sum are of all its groups, listed or not.
	GroupCount int
	Sum        lanemq.GroupStatus
}

type group struct {
	Topic, Name string
	lanemq.GroupStatus
}

func newTopic(name string, status lanemq.TopicStatus) topic {
	t := topic{Name: name, Known: true, TopicStatus: status, GroupCount: len(status.Groups) + status.UnlistedGroups}
	for _, groupName := range slices.Sorted(maps.Keys(status.Groups)) {
		g := group{name, groupName, status.Groups[groupName]}
		t.Listed, t.Sum = append(t.Listed, g), plus(t.Sum, g.GroupStatus)
	}
	slices.SortStableFunc(t.Listed, byUrgency)
	t.Listed, t.Groups = slices.Clone(first(t.Listed, maxGroups)), nil
	return t
}

func plus(a, b lanemq.GroupStatus) lanemq.GroupStatus {
	return lanemq.GroupStatus{
		Backlog: a.Backlog + b.Backlog, Oldest: max(a.Oldest, b.Oldest), ReadyLanes: a.ReadyLanes + b.ReadyLanes,
		Confirmed: a.Confirmed + b.Confirmed, FailedAttempts: a.FailedAttempts + b.FailedAttempts,
		Failing: a.Failing + b.Failing, Held: a.Held + b.Held, Dead: a.Dead + b.Dead, Consumers: a.Consumers + b.Consumers,
	}
}

func byUrgency(a, b group) int {
	return cmp.Or(cmp.Compare(b.Held, a.Held), cmp.Compare(b.Failing, a.Failing), cmp.Compare(b.Dead, a.Dead), cmp.Compare(b.Oldest, a.Oldest))
}

// Unattended means that messages wait and no consumer is connected.
func (g group) Unattended() bool { return g.Backlog > 0 && g.Consumers == 0 }

// Troubled means that an operator may be needed.
func (g group) Troubled() bool {
	return g.Failing > 0 || g.Dead > 0 || g.Paused || g.PausedKeys > 0 || g.Unattended()
}

// Retrying counts the failing messages that are not held.
func (g group) Retrying() uint64 { return g.Failing - min(g.Held, g.Failing) }

// Link is the address of a page or an action for the group.
func (g group) Link(path string, pairs ...string) string {
	return link(path, append([]string{"topic", g.Topic, "group", g.Name}, pairs...)...)
}

// KeyLink keeps an empty key, which stands for the keyless messages and not for the whole group.
func (g group) KeyLink(path, key string) string {
	if key == "" {
		return g.Link(path) + "&key="
	}
	return g.Link(path, "key", key)
}

// survey is the state of the topics that a request asks for: the one in "topic", or a
// page of those whose names have "match".
type survey struct {
	Path, Topic, Group, Match string
	Topics                    []topic
	// Total counts the topics that match, and Next is the address of the next page of them.
	Total int
	Next  string
	Gaps  gaps

	groups []group
}

// Partial means that other pages have more topics.
func (s survey) Partial() bool { return len(s.Topics) < s.Total }

// Unlisted counts the groups that maxGroups has left out.
func (s survey) Unlisted() (n int) {
	for _, t := range s.Topics {
		n += t.GroupCount - len(t.Listed)
	}
	return n
}

func (req *request) survey() (survey, error) {
	s := survey{Path: req.r.URL.Path, Topic: req.query.Get("topic"), Group: req.query.Get("group"), Match: req.query.Get("match")}
	if s.Topic != "" || s.Group != "" {
		err := req.surveyOne(&s)
		return s, err
	}
	all, err := req.admin.Topics(req.ctx)
	if err != nil {
		return s, err
	}
	var names []string
	for _, info := range all {
		if strings.Contains(strings.ToLower(info.Name), strings.ToLower(s.Match)) {
			if s.Total++; info.Name > req.query.Get("after") {
				names = append(names, info.Name)
			}
		}
	}
	if slices.Sort(names); len(names) > maxSurveyed {
		names = names[:maxSurveyed]
		s.Next = link(s.Path, "match", s.Match, "after", names[maxSurveyed-1])
	}
	s.Topics = make([]topic, len(names))
	errs := req.askEach(len(names), func(ctx context.Context, i int) error {
		status, err := req.admin.Topic(ctx, names[i])
		if s.Topics[i].Name = names[i]; err == nil {
			s.Topics[i] = newTopic(names[i], status)
		}
		return err
	})
	for i, t := range s.Topics {
		s.Gaps.add("topic "+t.Name, errs[i])
		s.groups = append(s.groups, t.Listed...)
	}
	slices.SortStableFunc(s.groups, byUrgency)
	return s, nil
}

func (req *request) surveyOne(s *survey) error {
	status, err := req.admin.Topic(req.ctx, s.Topic)
	if err != nil {
		return err
	}
	s.Topics, s.Total = []topic{newTopic(s.Topic, status)}, 1
	if s.groups = s.Topics[0].Listed; s.Group == "" {
		return nil
	}
	g, err := groupOf(s.Topic, status, s.Group)
	s.groups = []group{g}
	return err
}

// askEach makes n calls, and returns each one's error. Each has a third of the
// page's time, so that a partition that is down leaves some for the others.
func (req *request) askEach(n int, ask func(ctx context.Context, i int) error) []error {
	errs := make([]error, n)
	var asking errgroup.Group
	asking.SetLimit(maxAsked)
	for i := range n {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(req.ctx, req.timeout/3)
			defer cancel()
			errs[i] = ask(ctx, i)
			return nil
		})
	}
	_ = asking.Wait()
	return errs
}
