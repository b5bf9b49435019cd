package console

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/lanemq/lanemq"
)

const noticeCookie = "lanemq_notice"

func redrive(req *request) error { return req.resolve("redrive", (*lanemq.Group).Redrive) }
func retry(req *request) error   { return req.resolve("retry", (*lanemq.Group).Retry) }
func skip(req *request) error    { return req.resolve("skip", (*lanemq.Group).Skip) }

// resolve acts on the failed message that "at" names, or on "all".
func (req *request) resolve(action string, do func(*lanemq.Group, context.Context, lanemq.Selection) (int, error)) error {
	selection := lanemq.Selection{All: true}
	if at := req.query.Get("at"); at != "all" {
		location, ok := parseLocation(at)
		if !ok {
			return refuse(http.StatusBadRequest, "%.64q names no message; expected PARTITION:OFFSET, or all.", at)
		}
		selection = lanemq.Selection{At: []lanemq.Location{location}}
	}
	n, err := do(req.group(), req.ctx, selection)
	return req.finish(action, n, err, req.back())
}

func pause(req *request) error {
	return req.setPaused("pause", (*lanemq.Group).Pause, (*lanemq.Group).PauseKey)
}

func resume(req *request) error {
	return req.setPaused("resume", (*lanemq.Group).Resume, (*lanemq.Group).ResumeKey)
}

func (req *request) setPaused(action string, whole func(*lanemq.Group, context.Context) error, key func(*lanemq.Group, context.Context, string) error) error {
	if req.query.Has("key") {
		return req.finish(action+"-key", 1, key(req.group(), req.ctx, req.query.Get("key")), req.back())
	}
	return req.finish(action, 1, whole(req.group(), req.ctx), req.back())
}

func (req *request) group() *lanemq.Group {
	return req.admin.Group(req.query.Get("topic"), req.query.Get("group"))
}

// back is the page that had the button, or else the group's.
func (req *request) back() string {
	return req.ownPage(req.r.Referer(), link("/group", "topic", req.query.Get("topic"), "group", req.query.Get("group")))
}

// finish logs an action, and leads to a page that tells of it. A failed one is
// logged too, because it may have taken effect in some partitions.
func (req *request) finish(action string, n int, err error, to string) error {
	log := req.log.With("action", action, "user", req.user.Name, "from", req.r.RemoteAddr)
	for _, name := range []string{"topic", "group", "key", "at", "transaction"} {
		if req.query.Has(name) {
			log = log.With(name, fmt.Sprintf("%.1024s", req.query.Get(name)))
		}
	}
	if err != nil {
		log.Warn("console action failed", "error", err)
		return err
	}
	log.Info("console action", "count", n)
	req.setCookie(noticeCookie, action+"."+strconv.Itoa(n))
	req.redirect(to)
	return nil
}

// notice tells what the last action did. Idle means that it found nothing to do.
type notice struct {
	Text string
	Idle bool
}

// takeNotice words the cookie that finish has left. That holds no text, so nobody can plant any.
func (req *request) takeNotice() notice {
	action, count, _ := strings.Cut(req.cookie(noticeCookie), ".")
	n, err := strconv.ParseUint(count, 10, 64)
	if err != nil {
		return notice{}
	}
	req.setCookie(noticeCookie, "")
	either := func(done, idle string) notice {
		if n == 0 {
			return notice{idle, true}
		}
		return notice{Text: done}
	}
	messages, partitions := counted(n, "message"), counted(n, "partition")
	return map[string]notice{
		"redrive":    either("Redrove "+messages+".", "Nothing was redriven: no such message is dead any more."),
		"retry":      either("Retrying "+messages+" now.", "Nothing was retried: no such message waits after a failure any more."),
		"skip":       either("Skipped "+messages+", now among the dead.", "Nothing was skipped: no such message waits after a failure any more."),
		"commit":     either("Committed the transaction in "+partitions+".", "The transaction had been committed already."),
		"rollback":   either("Rolled the transaction back in "+partitions+".", "The transaction had been rolled back already."),
		"pause":      {Text: "Paused the group. Handlers that are running will finish."},
		"resume":     {Text: "Resumed the group. Keys that were paused stay so."},
		"pause-key":  {Text: "Paused the key, with its sub-keys."},
		"resume-key": {Text: "Resumed the key."},
	}[action]
}

func showLocation(at lanemq.Location) string { return fmt.Sprintf("%d:%d", at.Partition, at.Offset) }

func parseLocation(text string) (at lanemq.Location, ok bool) {
	_, err := fmt.Sscanf(text, "%d:%d", &at.Partition, &at.Offset)
	return at, err == nil && at.Partition >= 0 && showLocation(at) == text
}
