package console

import (
	"net/http"
	"slices"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

const (
	halvesShown = 50
	// maxDecided is how many of a transaction's halves its confirmation lists.
	maxDecided = 1000
)

type halvesPage struct {
	Topic, Transaction string
	Halves             []lanemq.UndecidedHalf
	Next               string
	Gaps               gaps
}

func (req *request) halves(query lanemq.HalvesQuery) (halvesPage, error) {
	query.Topic = req.query.Get("topic")
	found, err := req.admin.Halves(req.ctx, query)
	page := halvesPage{Topic: query.Topic, Halves: found.Halves, Next: found.Next, Gaps: gapsOf(found.Unsearched)}
	if query.Transaction != uuid.Nil {
		page.Transaction = query.Transaction.String()
	}
	return page, err
}

func showHalves(req *request) (err error) {
	query := lanemq.HalvesQuery{Limit: halvesShown, Cursor: req.query.Get("cursor")}
	if req.query.Has("transaction") {
		if query.Transaction, err = req.transaction(); err != nil {
			return err
		}
	}
	page, err := req.halves(query)
	if err != nil {
		return err
	}
	return show(req, "halves", page)
}

func (req *request) transaction() (uuid.UUID, error) {
	text := req.query.Get("transaction")
	id, err := uuid.Parse(text)
	if err != nil || id == uuid.Nil {
		return id, refuse(http.StatusBadRequest, "%.64q is not a transaction; expected a UUID.", text)
	}
	return id, nil
}

// decision reads which transaction to decide, and how: "commit" or "rollback".
func (req *request) decision() (id uuid.UUID, outcome string, err error) {
	if outcome = req.query.Get("outcome"); outcome != "commit" && outcome != "rollback" {
		return id, "", refuse(http.StatusBadRequest, "%.64q is not an outcome; expected commit or rollback.", outcome)
	}
	id, err = req.transaction()
	return id, outcome, err
}

type decidePage struct {
	halvesPage
	Outcome string
	// Topics are those of the halves. SeesAll means that no topic is hidden from the user.
	Topics  []string
	SeesAll bool
}

func askToDecide(req *request) error {
	id, outcome, err := req.decision()
	if err != nil {
		return err
	}
	page := decidePage{Outcome: outcome}
	if page.halvesPage, err = req.halves(lanemq.HalvesQuery{Transaction: id, Limit: maxDecided}); err != nil {
		return err
	}
	for _, half := range page.Halves {
		page.Topics = append(page.Topics, half.Topic)
	}
	slices.Sort(page.Topics)
	page.Topics = slices.Compact(page.Topics)
	page.SeesAll = slices.ContainsFunc(req.user.Grants, func(g lanemq.Grant) bool { return g.Domain == "*" && g.Topics == "*" })
	return show(req, "decide", page)
}

func decide(req *request) error {
	id, outcome, err := req.decision()
	if err != nil {
		return err
	}
	if req.r.PostForm.Get("confirmed") != outcome {
		return refuse(http.StatusBadRequest, "Nothing was decided: the box on the confirmation page was not ticked.")
	}
	do := req.admin.RollbackHalves
	if outcome == "commit" {
		do = req.admin.CommitHalves
	}
	topic := req.query.Get("topic")
	n, err := do(req.ctx, topic, id)
	return req.finish(outcome, n, err, link("/halves", "topic", topic))
}
