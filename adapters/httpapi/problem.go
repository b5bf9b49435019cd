package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/lanemq/lanemq"
)

const (
	// minPause is for Retry-After, where the broker names none.
	minPause = time.Second
	// maxDetailBytes keeps a caller's input from coming back at any length.
	maxDetailBytes = 2 << 10
)

// kind is a class of problems. Its code never changes.
type kind struct {
	status int
	code   string
}

var (
	invalid         = kind{http.StatusBadRequest, "invalid"}
	unauthenticated = kind{http.StatusUnauthorized, "unauthenticated"}
	forbidden       = kind{http.StatusForbidden, "forbidden"}
	noRoute         = kind{http.StatusNotFound, "no-route"}
	wrongMethod     = kind{http.StatusMethodNotAllowed, "wrong-method"}
	slowRequest     = kind{http.StatusRequestTimeout, "slow-request"}
	partlyStored    = kind{http.StatusConflict, "partly-stored"}
	tooLarge        = kind{http.StatusRequestEntityTooLarge, "too-large"}
	unsupported     = kind{http.StatusUnsupportedMediaType, "unsupported"}
	full            = kind{http.StatusTooManyRequests, "full"}
	internal        = kind{http.StatusInternalServerError, "internal"}
	unavailable     = kind{http.StatusServiceUnavailable, "unavailable"}
	unknownOutcome  = kind{http.StatusGatewayTimeout, "unknown-outcome"}
)

// kinds is in order: an error that matches several is of the first.
var kinds = []struct {
	err error
	kind
}{
	{lanemq.ErrUnknownOutcome, unknownOutcome},
	{lanemq.ErrUnauthenticated, unauthenticated},
	{lanemq.ErrDenied, kind{http.StatusForbidden, "denied"}},
	{lanemq.ErrInvalid, invalid},
	{lanemq.ErrTooLarge, tooLarge},
	{lanemq.ErrFull, full},
	{lanemq.ErrUnavailable, unavailable},
	{lanemq.ErrClosed, unavailable},
	{lanemq.ErrNotFound, kind{http.StatusNotFound, "not-found"}},
	{lanemq.ErrExists, kind{http.StatusConflict, "exists"}},
	{lanemq.ErrDecided, kind{http.StatusConflict, "decided"}},
	{lanemq.ErrDuplicate, kind{http.StatusConflict, "duplicate"}},
	{lanemq.ErrKeyPaused, kind{http.StatusConflict, "behind-refused"}},
	{lanemq.ErrLeaseLost, kind{http.StatusGone, "lease-lost"}},
	{lanemq.ErrCorrupt, kind{http.StatusInternalServerError, "corrupt"}},
}

// problem is an error as RFC 9457 has it. Its type is the default, about:blank.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
	// Acks is for a publish of many, and Handle for a prepare.
	Acks   []ack  `json:"acks,omitempty"`
	Handle string `json:"handle,omitempty"`

	// pause is what the broker has asked for, if anything.
	pause time.Duration
}

func (p *problem) Error() string { return p.Detail }

func problemf(k kind, format string, args ...any) *problem {
	detail := fmt.Sprintf(format, args...)
	return &problem{Title: http.StatusText(k.status), Status: k.status, Code: k.code, Detail: detail[:min(len(detail), maxDetailBytes)]}
}

func toProblem(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	for _, known := range kinds {
		if errors.Is(err, known.err) {
			p := problemf(known.kind, "%s", strings.Replace(err.Error(), known.err.Error()+": ", "", 1))
			p.pause = lanemq.RetryDelay(err)
			return p
		}
	}
	if errors.Is(err, context.Canceled) {
		return problemf(unavailable, "the node is draining")
	}
	return problemf(internal, "%v", err)
}

// refuse answers a request whose body has not been read to its end.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	// Or the server would wait for the rest before it answers.
	if r.ContentLength != 0 && r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
	writeProblem(w, r, err)
}

func writeProblem(w http.ResponseWriter, r *http.Request, err error) {
	p := toProblem(err)
	if p.Status == full.status || p.Status == unavailable.status || p.pause > 0 {
		seconds := (max(p.pause, minPause) + time.Second - 1) / time.Second
		w.Header().Set("Retry-After", strconv.Itoa(int(seconds)))
	}
	if p.Status == unauthenticated.status {
		w.Header().Set("WWW-Authenticate", challenge(r))
	}
	a, _ := asJSON(p) // it has only text and numbers
	a.contentType = "application/problem+json"
	_ = write(w, p.Status, a) // nobody is left to tell
}
