package console

import (
	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

// troubledShown is how many groups the overview calls attention to.
const troubledShown = 20

type overviewPage struct {
	survey
	Sum          lanemq.GroupStatus
	InDoubt      uint64
	Troubled     []group
	MoreTroubled int
}

func showOverview(req *request) error {
	s, err := req.survey()
	if err != nil {
		return err
	}
	page := overviewPage{survey: s}
	for _, t := range s.Topics {
		page.Sum, page.InDoubt = plus(page.Sum, t.Sum), page.InDoubt+t.InDoubt
	}
	page.Troubled, page.MoreTroubled = s.choose(troubledShown, group.Troubled)
	return show(req, "overview", page)
}

// choose returns the most pressing groups that are wanted, and counts the rest of those.
func (s survey) choose(limit int, wanted func(group) bool) (chosen []group, more int) {
	for _, g := range s.groups {
		switch {
		case !wanted(g):
		case len(chosen) < limit:
			chosen = append(chosen, g)
		default:
			more++
		}
	}
	return chosen, more
}

type topicPage struct {
	topic
	Info lanemq.TopicInfo
}

func showTopic(req *request) error {
	info, err := req.admin.TopicInfo(req.ctx, req.query.Get("topic"))
	if err != nil {
		return err
	}
	status, err := req.admin.Topic(req.ctx, info.Name)
	if err != nil {
		return err
	}
	return show(req, "topic", topicPage{newTopic(info.Name, status), info})
}

func showCluster(req *request) error {
	status, err := req.admin.Cluster(req.ctx)
	if err != nil {
		return err
	}
	return show(req, "cluster", status)
}

// shortID is enough of an ID to tell nodes or stores apart. The end, because the start may be a time.
func shortID(id uuid.UUID) string {
	if id == uuid.Nil {
		return "none"
	}
	text := id.String()
	return text[len(text)-8:]
}
